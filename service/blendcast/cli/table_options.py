"""The flags that say how to read a table, for every command that takes one."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from blendcast.cli.printing import shell_command
from blendcast.errors import BlendcastError
from blendcast.tables.options import TableError, TableOptions, build_arguments


def _define_text_flag(metavar: str, help: str) -> Any:
    return Annotated[str | None, Option(metavar=metavar, help=help, show_default=False)]


def _define_switch(declaration: str, help: str, value_type: Any = bool) -> Any:
    return Annotated[value_type, Option(declaration, help=help, show_default=False)]


_FLAGS = {
    "round": _define_text_flag("A,B", "The column, or columns, that label rounds."),
    "outcome": _define_text_flag("COLUMN", "The column of outcomes."),
    "stream_column": _define_text_flag("A,B", "The column, or columns, that name streams."),
    "horizon": _define_text_flag("COLUMN", "The column of horizons."),
    "quantile": _define_text_flag("COLUMN", "The column of quantile levels."),
    "issued": _define_text_flag("COLUMN", "The column that says when predictions were made."),
    "available": _define_text_flag("COLUMN", "The column that says when outcomes were known."),
    "expert_column": _define_text_flag("COLUMN", "In a long table, the column that names experts."),
    "value_column": _define_text_flag("COLUMN", "In a long table, the column of predictions."),
    "stream": _define_text_flag("NAME", "The stream's name, if the table has no stream column."),
    "experts": Annotated[list[str], Option(metavar="A,B*", help="Use only these experts.")],
    "ignore": Annotated[list[str], Option(metavar="A,B*", help="Exclude these columns or experts.")],
    "delay": _define_text_flag(
        "N|36h", "Outcomes are known this many rounds, or this long, after their round."
    ),
    "outcomes": _define_text_flag("FILE", "A second file that holds the outcomes."),
    "no_outcome": _define_switch("--no-outcome", "The table has only forecasts."),
    "derive_horizons": _define_switch(
        "--derive-horizons/--no-derive-horizons",
        "Whether each step after the issue time is a horizon.",
        bool | None,
    ),
    "blend_quantiles": _define_switch("--blend-quantiles", "Blend columns such as ETS-lo-90 as quantiles."),
    "date_format": _define_text_flag("FORMAT", "How dates are written, such as %d/%m/%Y."),
    "timezone": _define_text_flag("ZONE", "The zone of times without an offset, such as Europe/Berlin."),
    "decimal_comma": _define_switch(
        "--decimal-comma/--decimal-point", "Whether 1,234 is a fraction.", bool | None
    ),
    "encoding": Annotated[str, Option(metavar="NAME", help="The encoding of a CSV file.")],
    "skip_rows": Annotated[
        int, Option(min=0, metavar="N", help="Rows above the header.", show_default=False)
    ],
    "sheet": _define_text_flag("NAME", "The sheet of a workbook."),
    "target": _define_text_flag("NAME", "The target to read from a hub."),
    "target_data": _define_text_flag("PATH", "The file or directory with a hub's outcomes."),
    "horizon_unit": _define_text_flag("1w", "One step of the horizon, in a hub without target dates."),
}


def takes_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword parameter `table: TableOptions` of `command` with one flag for each option.

    The message of a `TableError` ends with the user's command, once for each suggested fix.
    """

    @wraps(command)
    def run_with_flags(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in _FLAGS}
        for name in ("experts", "ignore"):
            flags[name] = tuple(part for names in flags[name] or () for part in _split_names(names))
        try:
            command(**arguments, table=TableOptions(**flags))
        except TableError as error:
            commands = [
                shell_command(["blendcast", *sys.argv[1:], *build_arguments(fix)]) for fix in error.fixes
            ]
            suggestion = f" Try: {' or: '.join(commands)}" if commands else ""
            raise BlendcastError(error.problem + suggestion) from None

    parameters = [
        parameter for name, parameter in inspect.signature(command).parameters.items() if name != "table"
    ]
    for name, annotation in _FLAGS.items():
        default = getattr(TableOptions, name)
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    run_with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_with_flags


def _split_names(names: str) -> list[str]:
    """Split `names` at commas, except inside brackets, as in ARIMA(1,1,0)."""
    return [name.strip() for name in re.split(r",(?![^(\[]*[)\]])", names) if name.strip()]
