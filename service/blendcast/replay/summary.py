"""A result as plain text, for the terminal and for `repr`."""

import math
from collections.abc import Iterable, Iterator, Sequence

from blendcast.errors import printable
from blendcast.replay import formatting
from blendcast.replay.formatting import format_change, format_number, format_ratio
from blendcast.replay.result import Result

_MAX_EXPERT_COUNT = 15
_MAX_SERIES_COUNT = 10


def format_summary(result: Result, *, is_short: bool = False) -> str:
    """Return the text that `blendcast replay` prints. `is_short` omits the input, streams and experts."""
    sections: list[Iterable[str]] = [[f"{result.name}: {formatting.format_extent(result)}"]]
    if not is_short:
        sections = [[*sections[0], *_indent_lines(formatting.describe_input(result))]]
    sections.append([formatting.format_headline(result), *_indent_lines(formatting.format_evidence(result))])
    if result.rounds.any():
        score_table = _align_columns(*formatting.build_score_table(result))
        sections.append([*score_table, formatting.format_score_legend(result)])
        if not is_short:
            sections += [_format_series_table(result), _format_expert_table(result)]
    sections.append(formatting.format_notes(result))
    return "\n\n".join(filter(None, ("\n".join(map(printable, section)) for section in sections)))


def _indent_lines(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _format_series_table(result: Result) -> Iterator[str]:
    ranking = result.rank_series()
    ratios = result.get_ratios()
    rows = []
    for index in ranking[:_MAX_SERIES_COUNT].tolist():
        scorecard = result.scorecard(index)
        rows.append(
            [
                formatting.format_series(result.series[index]),
                f"{scorecard.rounds:,}",
                format_ratio(ratios[index]),
                format_number(scorecard.accepted.regret),
                format_number(scorecard.regret_bound),
                f"{scorecard.rejected_outcomes:,}",
                f"{sum(scorecard.excluded_predictions.values()):,}",
                format_number(scorecard.offset),
                result.best_experts.get(index, ""),
            ]
        )
    title = "worst streams" if len(ranking) > _MAX_SERIES_COUNT else "stream"
    return _align_columns(
        [title, "rounds", "vs mean", "regret", "bound", "rejected", "excluded", "offset", "best expert"], rows
    )


def _format_expert_table(result: Result) -> Iterator[str]:
    header = ["expert", "vs mean", "in best mix", *(["loss if dropped"] if result.dropped else [])]
    rows = [
        [
            expert,
            format_ratio(scores.get("to_mean", math.nan)),
            format_ratio(scores.get("mix_weight", math.nan)),
            format_change(scores.get("change_if_dropped", math.nan)),
        ][: len(header)]
        for expert, scores in result.get_expert_scores().items()
    ]
    if rows:
        yield from _align_columns(header, rows[:_MAX_EXPERT_COUNT])
    if len(rows) > _MAX_EXPERT_COUNT:
        yield f"and {len(rows) - _MAX_EXPERT_COUNT:,} more; --json lists them all"


def _align_columns(header: list[str], rows: Sequence[list[str]]) -> Iterator[str]:
    grid = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    for name, *figures in grid:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:], strict=True)])
