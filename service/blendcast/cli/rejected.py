"""`blendcast rejected`: rejected records, by reason."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from blendcast.cli import options
from blendcast.cli.printing import print_json, print_lines
from blendcast.errors import BlendcastError

if TYPE_CHECKING:
    from blendcast.admin.rejected import ReasonSummary

_SHOWN_CHARACTERS = 200


def rejected(
    config: options.Config = None,
    bootstrap: options.Bootstrap = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="ISO 8601 (UTC), or such as 2h for ago.")
    ] = None,
    stream: Annotated[
        list[str] | None, Option(metavar="NAME*", help="Only these streams. May be repeated.")
    ] = None,
    reason: Annotated[list[str] | None, Option(metavar="CODE", help="Only these. May be repeated.")] = None,
    limit: Annotated[int, Option(min=0, metavar="N", help="The most records to show for a reason.")] = 3,
    as_json: options.AsJson = False,
) -> None:
    """List rejected records by reason, with how to mend them."""
    import asyncio

    from blendcast.admin.rejected import summarize_rejections
    from blendcast.admin.timestamps import parse_timestamp
    from blendcast.engine import Reason
    from blendcast.settings import load_settings
    from blendcast.util.patterns import NameFilter

    try:
        reasons = {Reason(code.lower()) for code in reason or ()}
    except ValueError:
        raise BlendcastError(f"--reason takes one of {', '.join(Reason)}") from None
    kafka = load_settings(config, kafka={"bootstrap": bootstrap}).kafka
    start, streams = parse_timestamp(since, "--since"), NameFilter(stream or ())
    summaries = asyncio.run(
        summarize_rejections(kafka, since=start, streams=streams, reasons=reasons, examples=limit)
    )
    if as_json:
        print_json({"reasons": summaries})
    elif summaries:
        print_lines(line for summary in summaries for line in _format_summary(summary))
    else:
        print(f"{kafka.rejected_topic} holds no{' such' * bool(since or stream or reason)} records.")


def _format_summary(summary: ReasonSummary) -> Iterator[str]:
    streams = ", ".join(f"{name} ({count:,})" for name, count in summary.streams.items())
    yield f"{summary.reason}: {summary.count:,}" + (f", most in {streams}" if streams else "")
    for example in summary.latest:
        yield f"  {example.time}, partition {example.partition}, offset {example.offset}: {example.message}"
        rest = f"... ({example.length:,} bytes)" if len(example.text) > _SHOWN_CHARACTERS else ""
        yield f"    {example.text[:_SHOWN_CHARACTERS]}{rest}"
