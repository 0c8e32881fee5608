"""The sentences, tables and number formats that the terminal and the report share."""

import math
from collections.abc import Iterator

from blendcast.replay.result import Result
from blendcast.replay.verdict import MIN_REPORTED_CHANGE, Conclusion, Estimate
from blendcast.tables.source import format_names
from blendcast.tables.table import Series, Table

TITLES = {"mean": "mean", "median": "median", "best_expert": "best expert", "best_mix": "best fixed mix"}
HINDSIGHT_BASELINES = ("best_expert", "best_mix")
_PREFERRED_COVERAGES = (0.5, 0.8, 0.9, 0.95)


def format_headline(result: Result) -> str:
    """Return one sentence with the conclusion of `result.verdict`."""
    verdict = result.verdict
    total = verdict.total
    comparison = f"{format_difference(total.ratio)} {result.loss} loss than the plain mean"
    match verdict.conclusion:
        case Conclusion.NO_SCORES:
            return "No round has both a prediction and an outcome, so there are no scores."
        case _ if not result.losses["mean"].any():
            return "The plain mean made no error, so there was nothing to gain."
        case Conclusion.NO_DIFFERENCE:
            return f"Blending made no difference: the same {result.loss} loss as the plain mean."
        case Conclusion.MIXED:
            return (
                f"The result is mixed: {comparison} in total, {format_difference(verdict.typical.ratio)} in "
                f"the typical stream, and less in {verdict.win_count:,} of {verdict.series_count:,}."
            )
        case Conclusion.INCONCLUSIVE if math.isnan(total.margin):
            return f"Blending gave {comparison}."
        case Conclusion.INCONCLUSIVE if verdict.typical.is_significant and verdict.typical.sign:
            return (
                f"Blending gave the typical stream {format_difference(verdict.typical.ratio)} {result.loss} "
                f"loss than the plain mean. In total it gave {format_difference(total.ratio)}, which could "
                "be noise."
            )
        case Conclusion.INCONCLUSIVE:
            return f"Blending gave {comparison}, which could be noise."
        case Conclusion.WORSE:
            return f"Blending did not help: {comparison}."
        case _ if result.get_total_ratio(result.main_rule, "median") > 1 + MIN_REPORTED_CHANGE:
            return f"Blending gave {comparison}, but the median did better still."
        case _:
            return f"Blending helped: {comparison}."


def format_evidence(result: Result) -> Iterator[str]:
    """Yield the figures behind the headline: the total, the typical series and the win count."""
    verdict = result.verdict
    if not result.losses["mean"].any():
        return
    yield f"Total loss: {_format_estimate(verdict.total)}."
    if verdict.series_count > 1:
        yield f"Typical stream: {_format_estimate(verdict.typical)}."
        has_horizons = any(series.horizon is not None for series in result.series)
        noun = "pairs of stream and horizon" if has_horizons else "streams"
        wins = f"{verdict.win_count:,} of {verdict.series_count:,} {noun}"
        ties = f", ties in {verdict.tie_count:,}" if verdict.tie_count else ""
        losses = f" and loses in {verdict.loss_count:,}" if verdict.loss_count else ""
        yield f"With {result.main_rule}, the blend beats the mean in {wins}{ties}{losses}."


def _format_estimate(estimate: Estimate) -> str:
    change = format_change(estimate.ratio - 1)
    if estimate.interval:
        low, high = (format_change(limit - 1) for limit in estimate.interval)
        return f"{change} (95% confidence interval {low} to {high})"
    if math.isnan(estimate.margin):
        return f"{change} (no confidence interval, which needs the blend of every scored round in memory)"
    return f"{change} (too few rounds for a confidence interval)"


def build_score_table(result: Result) -> tuple[list[str], list[list[str]]]:
    """Return a header, and a row for each rule and baseline. A column with no figure is left out."""
    scores = {name: result.get_scores(name) for name in result.losses}
    has_several_series = result.verdict.series_count > 1
    columns = [
        (f"{result.loss} loss", "loss", format_number),
        ("WIS", "weighted_interval_score", format_number),
        ("total" if has_several_series else "vs mean", "total_to_mean", format_ratio),
        *([("typical", "to_mean", format_ratio)] if has_several_series else []),
        ("a day late", "to_mean_a_day_late", format_ratio),
        ("WAPE", "wape", _format_percentage),
        ("MASE", "mase", format_ratio),
    ]
    coverages = list(scores[result.main_rule].get("coverage", ()))
    preferred = [nominal for nominal in coverages if float(nominal) in _PREFERRED_COVERAGES]
    columns += [(f"in {float(key):.0%}", key, _format_percentage) for key in preferred or coverages[-2:]]

    figures = {name: row | row.get("coverage", {}) for name, row in scores.items()}
    figures = {name: row for name, row in figures.items() if not math.isnan(row["loss"])}
    columns = [
        column
        for column in columns
        if not all(math.isnan(row.get(column[1], math.nan)) for row in figures.values())
    ]
    rows = [
        [TITLES.get(name, name) + "*" * (name in HINDSIGHT_BASELINES)]
        + [format_cell(row.get(key, math.nan)) for _, key, format_cell in columns]
        for name, row in figures.items()
    ]
    return ["", *(title for title, _, _ in columns)], rows


def format_score_legend(result: Result) -> str:
    """Return the footnote of the score table."""
    if result.verdict.series_count <= 1:
        return "* chosen in hindsight"
    return (
        "* chosen in hindsight, per stream. Total and typical are relative to the mean; "
        "in typical, every stream counts the same."
    )


def format_extent(result: Result) -> str:
    """Return the numbers of scored rounds and of streams, as a phrase."""
    stream_count = len({series.stream for series in result.series})
    round_count = int(result.rounds.sum())
    return f"{format_count(round_count, 'round')} scored in {format_count(stream_count, 'stream')}"


def describe_input(result: Result) -> Iterator[str]:
    """Yield lines that say how the input of `result` was read."""
    if result.table:
        yield from describe_columns(result.table)
        yield result.table.timing + " If not, give --delay." * result.table.timing_is_assumed
    elif result.counts:
        yield ", ".join(f"{key.replace('_', ' ')} {total:,}" for key, total in result.counts.items())


def describe_columns(table: Table) -> Iterator[str]:
    """Yield lines that state the role of each column of `table`."""
    roles = table.roles
    if roles.description:
        yield roles.description
    else:
        yield "Columns: " + ", ".join(
            role if role == name else f"{role} = {name}" for role, name in roles.columns.items()
        )
    yield f"Experts: {format_names(table.expert_names, 20)}"
    if roles.skipped:
        yield "Skipped: " + format_names([f"{name} ({reason})" for name, reason in roles.skipped.items()], 30)


def format_notes(result: Result) -> Iterator[str]:
    """Yield the notes of `result`, and then its rejections by reason."""
    yield from result.notes
    if result.rejected_outcome_count or result.excluded_prediction_count:
        yield (
            f"As outliers, {result.main_rule} rejected "
            f"{format_count(result.rejected_outcome_count, 'outcome')} and "
            f"excluded {format_count(result.excluded_prediction_count, 'prediction')}. "
            "The losses count every round; "
            "regret and its bound leave out those outcomes, and implausible predictions."
        )
    for reason, count in result.rejections.counts.most_common():
        first, *others = result.rejections.examples[reason]
        yield f"Rejected as {reason}: {count:,}. {first.location}: {first.message}"
        locations = dict.fromkeys(
            other.location.removeprefix(f"{result.name}, ")
            for other in others
            if other.location != first.location
        )
        if locations:
            yield f"  Then: {'; '.join(locations)}"


def format_series(series: Series) -> str:
    """Return the stream's name, with the horizon if `series` has one."""
    return series.stream if series.horizon is None else f"{series.stream} at horizon {series.horizon}"


def format_difference(ratio: float) -> str:
    """Return `ratio` as a phrase that can precede "loss", such as "12.5% less"."""
    if ratio >= 10:
        return f"{ratio:.3g} times more"
    return f"{abs(ratio - 1):.1%} {'more' if ratio > 1 else 'less'}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | None) -> str:
    """Return `value` with five significant digits, or a dash if it is unknown."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.5g}"


def format_ratio(value: float) -> str:
    """Return `value` with three decimals, or a dash if it is NaN."""
    if math.isnan(value):
        return "-"
    return f"{value:.3f}" if value < 1000 else f"{value:.2g}"


def format_change(value: float) -> str:
    """Return the relative change `value` as a signed percentage, or as a factor if it is large."""
    if math.isnan(value):
        return "-"
    return f"{value:+z.1%}" if value < 10 else f"{value + 1:.3g} times"


def _format_percentage(value: float) -> str:
    return f"{value:.1%}" if value < 1000 else format_ratio(value)
