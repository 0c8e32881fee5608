"""The `blendcast` command. Each module here imports what is heavy only once its command runs."""

import atexit
import gc
import signal
import sys
from importlib import import_module

import typer

from blendcast.errors import BlendcastError, printable

# Each is a function of that name, in the module given.
COMMANDS: dict[str, str] = {
    "demo": "demo",
    "serve": "serve",
    "send": "send",
    "record": "record",
    "replay": "replay",
    "inspect": "inspect",
    "doctor": "doctor",
    "rejected": "rejected",
    "control": "control",
    "repartition": "repartition",
    "schema": "schema",
}

app = typer.Typer(
    help="Live forecast aggregation: learns how much to trust each model, and publishes one blend.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, module in COMMANDS.items():
    app.command(name)(getattr(import_module(f"{__name__}.{module}"), name))


def main() -> None:
    # Collecting among numba's many objects, as they load and at exit, would take a third of a short run.
    gc.set_threshold(100_000, 50, 1000)
    atexit.register(gc.freeze)
    # SystemExit unwinds the stack, which removes the temporary files of unfinished outputs.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except BlendcastError as error:
        sys.exit("blendcast: " + "\n".join(map(printable, str(error).split("\n"))))
