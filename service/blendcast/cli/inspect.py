"""`blendcast inspect`: weights, regret and open rounds of a live stream."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from blendcast.cli import options
from blendcast.cli.printing import columns, print_json, print_lines
from blendcast.cli.terminal import word_on_compiling
from blendcast.errors import BlendcastError

if TYPE_CHECKING:
    from blendcast.admin.inspection import Rounds, SeriesView, StreamSummary, StreamView


def inspect(
    stream: Annotated[str | None, Argument(help="Without it, the streams are listed, worst first.")] = None,
    config: options.Config = None,
    bootstrap: options.Bootstrap = None,
    match: Annotated[str | None, Option(metavar="NAME*", help="List only these streams.")] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The most rounds or streams to list.")] = 10,
    as_json: options.AsJson = False,
) -> None:
    """Show the weights, regret and open rounds of a live stream."""
    import asyncio

    from blendcast.admin import inspection
    from blendcast.settings import load_settings

    if stream is not None and match is not None:
        raise BlendcastError("give either a stream or --match")
    kafka = load_settings(config, kafka={"bootstrap": bootstrap}).kafka
    shown: object
    with word_on_compiling():
        if stream is None:
            summaries = asyncio.run(inspection.list_streams(kafka, match or "*"))
            shown, lines = (
                {"count": len(summaries), "streams": summaries[:limit]},
                _format_listing(summaries, limit),
            )
        else:
            shown = view = asyncio.run(inspection.inspect_stream(kafka, stream, limit))
            lines = _format_stream(view)
    if as_json:
        print_json(shown)
    else:
        print_lines(lines)


def _format_listing(summaries: list[StreamSummary], limit: int) -> Iterator[str]:
    more = f" These are the worst {limit:,}; --limit shows more." if len(summaries) > limit else ""
    yield f"Streams: {len(summaries):,}.{more}"
    header = "stream", "partition", "experts", "learned", "pending", "loss a round", "regret / loss"
    rows = [
        (
            item.stream,
            item.partition,
            item.experts,
            item.rounds,
            item.pending,
            item.loss,
            item.relative_regret,
        )
        for item in summaries[:limit]
    ]
    if rows:
        yield from columns(header, rows, "<>>>>>>")


def _format_stream(view: StreamView) -> Iterator[str]:
    yield f"{view.stream}: group {view.group}, rule {view.rule}, loss {view.loss}"
    yield f"As of {view.time}: partition {view.partition}, offset {view.offset}, lag {view.lag:,}"
    if view.muted:
        yield f"Muted: {', '.join(view.muted)}"
    if view.too_old_before:
        yield f"Rejected as too_old: rounds before {', '.join(map(str, view.too_old_before))}"
    if view.unmatched_outcomes:
        yield f"Outcomes that matched no prediction: {view.unmatched_outcomes:,}"
    for series in view.horizons:
        yield ""
        yield from _format_series(series)


def _format_series(series: SeriesView) -> Iterator[str]:
    horizon = "" if series.horizon is None else f"Horizon {series.horizon}. "
    bound = "" if series.regret_bound is None else f", with a bound of {series.regret_bound:,.5g}"
    yield f"{horizon}Rounds learned: {series.rounds:,}. Regret: {series.regret:,.5g}{bound}."
    if series.losses:
        losses = (f"{name.replace('_', ' ')} {loss:,.5g}" for name, loss in series.losses.items())
        yield f"Loss a round: {', '.join(losses)}."
    if series.offset is not None:
        excluded_counts = (
            f"{name} {item.excluded_predictions:,}"
            for name, item in series.experts.items()
            if item.excluded_predictions
        )
        yield (
            f"Offset: {series.offset:,.5g}. Rejected outcomes: {series.rejected_outcomes:,}. "
            f"Excluded predictions: {', '.join(excluded_counts) or 0}."
        )
    if series.coverage:
        shares = (f"{share:.1%} in the {nominal:.0%}" for nominal, share in series.coverage.items())
        yield f"Outcomes inside each interval: {', '.join(shares)}."
    rows = [
        (name, f"{item.weight:.3f}", item.regret, item.rounds, item.silent_rounds, item.status)
        for name, item in series.experts.items()
    ]
    yield from columns(("expert", "weight", "regret", "rounds", "silent for", "status"), rows, "<>>>><")
    yield _format_heading("Open rounds", series.open)
    if oldest := series.open.oldest:
        waits = [(str(item.round), item.deadline, ", ".join(item.missing)) for item in oldest]
        yield from columns(("round", "deadline", "waits for"), waits, "<<<")
    yield _format_heading("Rounds that await an outcome", series.awaiting_outcome)
    if oldest := series.awaiting_outcome.oldest:
        missed = [(str(item.round), item.opened, ", ".join(item.missing)) for item in oldest]
        yield from columns(("round", "first predicted", "missing"), missed, "<<<")


def _format_heading(title: str, rounds: Rounds) -> str:
    return f"{title}: {rounds.count:,}." + " The oldest:" * (rounds.count > len(rounds.oldest))
