"""`blendcast control`: mutes, unmutes or retires an expert, or resets or deletes a stream."""

import getpass
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, confirm

from blendcast.cli import options
from blendcast.cli.printing import print_lines, shell_command
from blendcast.cli.terminal import word_on_compiling
from blendcast.errors import BlendcastError, printable

if TYPE_CHECKING:
    from blendcast.engine import Control

_UNDONE_BY = {"mute": "unmute", "unmute": "mute"}


def control(
    action: Annotated[Literal["mute", "unmute", "retire", "reset", "delete"], Argument(help="What to do.")],
    stream: Annotated[str, Argument(help="Its exact name, or with --match a pattern such as 'load/*'.")],
    expert: Annotated[str | None, Argument(help="For mute, unmute and retire.")] = None,
    config: options.Config = None,
    bootstrap: options.Bootstrap = None,
    match: Annotated[bool, Option("--match", help="Act on every stream that matches.")] = False,
    note: Annotated[str | None, Option(metavar="TEXT", help="Why. It is kept in the log.")] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask before what cannot be undone.")] = False,
    unchecked: Annotated[bool, Option("--unchecked", help="Send it without looking at the stream.")] = False,
) -> None:
    """Steer a live stream or one of its experts. The event goes through the input topic."""
    import asyncio

    import msgspec

    from blendcast.admin import control
    from blendcast.engine import Control
    from blendcast.settings import load_settings

    def make_event(name: str) -> Control:
        event: Control = msgspec.convert({"type": action, "stream": name, "expert": expert}, Control)
        return event

    if (expert is None) != (action in ("reset", "delete")):
        raise BlendcastError(f"{action} takes a stream and {'an' if expert is None else 'no'} expert")
    if match and unchecked:
        raise BlendcastError("--match must look at the streams, so it cannot go with --unchecked")
    if any(os.fsencode(word).decode(errors="replace") != word for word in (stream, expert or "", note or "")):
        raise BlendcastError("names and notes must be UTF-8")
    kafka = load_settings(config, kafka={"bootstrap": bootstrap}).kafka
    with word_on_compiling():
        events = (
            [make_event(stream)]
            if unchecked
            else asyncio.run(control.plan_events(kafka, make_event, stream, is_pattern=match))
        )
    streams = f"stream {events[0].stream!r}" + f" and {len(events) - 1:,} more" * (len(events) > 1)
    what = f"{action} {streams}" if expert is None else f"{action} {expert!r} in {streams}"
    if action not in _UNDONE_BY and not yes:
        confirm(printable(f"This cannot be undone (--yes skips the question). Really {what}?"), abort=True)

    annotations = {"note": note} if note else {}
    with suppress(OSError, KeyError):  # a container's user may have no name
        annotations["by"] = getpass.getuser()
    if unchecked:
        asyncio.run(control.send_events(kafka, events, annotations))
        is_processed = False
    else:
        is_processed, rejection_messages = asyncio.run(control.deliver_events(kafka, events, annotations))
        if rejection_messages:
            raise BlendcastError(
                f"the service rejected {len(rejection_messages):,} of {len(events):,}, "
                f"such as {rejection_messages[0]}"
            )
    print_lines(
        [f"Done: {what}." if is_processed else f"Sent: {what}. It takes effect when a worker reads it."]
    )
    if action in _UNDONE_BY and expert is not None:
        flags = [
            *["--config", str(config)] * bool(config),
            *["--bootstrap", str(bootstrap)] * bool(bootstrap),
        ]
        words = ["blendcast", "control", _UNDONE_BY[action], *flags, *["--match"] * match]
        dashes = ["--"] if "-" in (stream[:1], expert[:1]) else []
        print_lines([f"To undo: {shell_command([*words, *dashes, stream, expert])}"])
