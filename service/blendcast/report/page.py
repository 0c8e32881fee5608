"""Renders the report: text and tables from a template, and JSON data for the script that draws."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from blendcast.replay import formatting
from blendcast.replay.formatting import format_change, format_series
from blendcast.replay.result import BASELINES, Result
from blendcast.replay.verdict import TIE_TOLERANCE
from blendcast.report.charts import MAX_CHART_ROUND_COUNT, build_chart, select_series
from blendcast.tables.source import format_names
from blendcast.util.files import replace_atomically

_MAX_STREAM_LIST_BYTES = 1_500_000
_MIN_STREAM_ROW_BYTES = 30
_MAX_EXPERT_COUNT = 200
_MAX_NAMED_SERIES_COUNT = 5
_MAX_BIN_COUNT = 40

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("blendcast.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def write_report(result: Result, path: str | PathLike[str], streams: Sequence[str] = ()) -> None:
    """Write the report on `result` to `path`. `streams` holds names or patterns of the streams to chart."""
    page = _render_page(result, streams)
    with replace_atomically(Path(path)) as file:
        file.write(page.encode(errors="backslashreplace"))


def render_summary(result: Result) -> str:
    """Return the verdict and the score table of `result`, as an HTML fragment for notebooks."""
    return _TEMPLATES.get_template("summary.html").render(result=result, formatting=formatting)


def _render_page(result: Result, streams: Sequence[str]) -> str:
    indices = select_series(result, streams)
    histories = result.round_reader.get_histories(indices, MAX_CHART_ROUND_COUNT) if indices else []
    charts = [
        build_chart(result, index, history)
        for index, history in zip(indices, histories, strict=True)
        if history.rounds
    ]
    stream_rows = _build_stream_rows(result)
    data = {
        "rule": result.main_rule,
        "scores": _build_score_bars(result),
        "histogram": _build_histogram(result),
        "streams": stream_rows,
        "coverage": sorted(result.get_coverage().items()),
        "charts": charts,
    }
    assets = files(__package__)
    return _TEMPLATES.get_template("page.html").render(
        result=result,
        formatting=formatting,
        title=Path(result.name).name,
        caveats=list(_format_caveats(result)),
        changes={name: result.get_total_ratio(result.main_rule, name) - 1 for name in BASELINES},
        experts=list(result.get_expert_scores().items()),
        max_expert_count=_MAX_EXPERT_COUNT,
        scored_count=result.verdict.series_count,
        listed_count=len(stream_rows),
        chart_count=len(charts),
        patterns=format_names(streams),
        nan=math.nan,
        style=Markup(assets.joinpath("page.css").read_text("utf-8")),
        script=Markup(assets.joinpath("page.js").read_text("utf-8")),
        plotly=Markup(get_plotlyjs()),
        data=Markup(_encode_json(data).decode()),
    )


def _encode_json(data: object) -> bytes:
    """Escape `<`, so that no user's text can close the script element."""
    return msgspec.json.encode(data).replace(b"<", rb"\u003c")


def _format_caveats(result: Result) -> Iterator[str]:
    """Yield the sentences that qualify the verdict."""
    ratios = result.get_ratios()
    worse = [index for index in result.rank_series().tolist() if ratios[index] > 1 + TIE_TOLERANCE]
    if worse and result.verdict.series_count > 1:
        names = (
            f"{format_series(result.series[index])} ({format_change(ratios[index] - 1)})"
            for index in worse[:_MAX_NAMED_SERIES_COUNT]
        )
        opening = "It did worst in" if len(worse) > _MAX_NAMED_SERIES_COUNT else "It did not help in"
        yield f"{opening} {', '.join(names)}."
    if result.rounds.any() and result.table and result.table.timing_is_assumed:
        sentence = result.table.timing
        if not math.isnan(ratio := result.get_day_late_ratio(result.main_rule)):
            difference = formatting.format_difference(ratio)
            sentence += f" With outcomes a day late, the typical stream has {difference} loss than the mean."
        yield sentence
    if rejected_count := result.rejections.counts.total():
        values = formatting.format_count(rejected_count, "value")
        yield f"{values} could not be used. The end of this page says why."


def _build_score_bars(result: Result) -> list[dict[str, Any]]:
    kinds = dict.fromkeys(formatting.HINDSIGHT_BASELINES, "hindsight") | dict.fromkeys(result.runs, "rule")
    return [
        {
            "name": formatting.TITLES.get(name, name),
            "kind": kinds.get(name, "baseline"),
            "ratio": ratio,
            "loss": formatting.format_number(result.mean_loss(name)),
        }
        for name in result.losses
        if math.isfinite(ratio := result.get_total_ratio(name))
    ]


def _build_histogram(result: Result) -> dict[str, Any] | None:
    """Bin each series' change in loss, with a bin edge at 0. The outer bins include the extremes."""
    changes = result.get_ratios() - 1
    changes = changes[~np.isnan(changes)]
    if not len(changes):
        return None
    low, high = np.quantile(changes, [0.005, 0.995], method="nearest").clip(-1, 2)
    width = max(high - low, 0.01) / min(2 * math.sqrt(len(changes)), _MAX_BIN_COUNT)
    bins, counts = np.unique(np.ceil((changes.clip(low, high) - TIE_TOLERANCE) / width), return_counts=True)
    return {"width": float(width), "centers": ((bins - 0.5) * width).tolist(), "counts": counts.tolist()}


def _build_stream_rows(result: Result) -> list[list[Any]]:
    """Return the rows of the stream table, worst first, up to _MAX_STREAM_LIST_BYTES of JSON."""
    ranking = result.rank_series()[: _MAX_STREAM_LIST_BYTES // _MIN_STREAM_ROW_BYTES]
    ratios = np.column_stack([result.get_ratios(name)[ranking] for name in BASELINES[:3]]).round(4)
    rows = [
        [
            format_series(result.series[index]),
            int(result.rounds[index]),
            formatting.format_number(result.losses[result.main_rule][index] / result.rounds[index]),
            *series_ratios,
            result.best_experts.get(index, ""),
        ]
        for index, series_ratios in zip(ranking.tolist(), ratios.tolist(), strict=True)
    ]
    cumulative_bytes = list(accumulate(len(_encode_json(row)) for row in rows))
    return rows[: bisect_right(cumulative_bytes, _MAX_STREAM_LIST_BYTES)]
