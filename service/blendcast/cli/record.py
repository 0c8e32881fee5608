"""`blendcast record`: saves the input topic, with all that an exact replay needs."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from blendcast.cli import options
from blendcast.cli.terminal import progress_line, word_on_compiling
from blendcast.errors import printable


def record(
    out: Annotated[Path, Option(metavar="FILE", help="Such as day.jsonl, or day.jsonl.gz to compress it.")],
    config: options.Config = None,
    bootstrap: options.Bootstrap = None,
    stream: Annotated[
        list[str] | None, Option(metavar="NAME*", help="Only these streams. May be repeated.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="ISO 8601 (UTC), or such as 2h for ago.")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Up to just before this time.")] = None,
    partition: Annotated[int | None, Option(min=0, metavar="N", help="Only this partition.")] = None,
    from_offset: Annotated[int | None, Option(min=0, metavar="N", help="The first offset.")] = None,
    to_offset: Annotated[int | None, Option(min=0, metavar="N", help="Just past the last offset.")] = None,
    live: Annotated[bool, Option("--live", help="Start now, from the service's live state.")] = False,
    seconds: Annotated[float, Option(min=0, metavar="N", help="End this long from now.")] = 0.0,
    after: Annotated[Path | None, Option(metavar="FILE", help="Go on from this recording's end.")] = None,
    events_only: Annotated[
        bool, Option("--events-only", help="Quicker, without the state and blends that --verify needs.")
    ] = False,
) -> None:
    """Save the input topic for an exact replay."""
    import asyncio

    from blendcast.admin import recorder
    from blendcast.admin.timestamps import parse_timestamp
    from blendcast.settings import load_settings

    kafka = load_settings(config, kafka={"bootstrap": bootstrap}).kafka
    request = recorder.Request(
        out=out,
        streams=stream or (),
        partition=partition,
        since=parse_timestamp(since, "--since"),
        until=parse_timestamp(until, "--until"),
        from_offset=from_offset,
        to_offset=to_offset,
        live=live,
        seconds=seconds,
        after=after,
        events_only=events_only,
    )
    with word_on_compiling(), progress_line() as progress:
        spans, counts, unread = asyncio.run(recorder.record(kafka, request, progress))
    print(printable(f"Recorded {counts['events']:,} events and {counts['blends']:,} live blends in {out}."))
    if span := next((span for span in spans if span.unverifiable_reason and not events_only), None):
        warning = (
            f"It can be replayed but not verified: in partition {span.partition}, {span.unverifiable_reason}."
        )
        print(warning, file=sys.stderr)
    elif unread:
        print(f"No worker had read the last {unread:,} offsets, so they have no blends.", file=sys.stderr)
