"""The report's charts of weights and of loss, as Plotly figures for notebooks."""

from html import escape
from typing import Any

from plotly.graph_objects import Figure  # type: ignore[import-untyped]

from blendcast.replay.formatting import format_series
from blendcast.replay.result import History, Result
from blendcast.report.charts import build_axis, build_weight_curves, compute_excess_losses


def plot_weights(history: History) -> Figure:
    """Return a figure of each expert's weight in the rounds of `history`."""
    figure, positions = _create_figure(history, "Weights")
    curves = build_weight_curves(history)
    named_weights = curves["experts"]
    if curves["others"]:
        other_count, other_weights = curves["others"]
        named_weights.append([f"{other_count} more", other_weights])
    stack_group = "weights" if curves["areNonNegative"] else None
    for name, weights in named_weights:
        figure.add_scatter(x=positions, y=weights, name=_escape_text(name), stackgroup=stack_group)
    return figure.update_yaxes(tickformat=".0%")


def plot_loss(result: Result, index: int, history: History) -> Figure:
    """Return a figure of cumulative losses minus the mean's, for `history` of `result.series[index]`."""
    figure, positions = _create_figure(history, "Cumulative loss minus the mean's")
    best_expert = result.best_experts.get(index, "")
    names = {"blend": result.main_rule, "median": "median", "expert": f"best expert: {best_expert}"}
    scored_positions = [positions[round_index] for round_index in history.scorecards]
    for key, losses in compute_excess_losses(history, best_expert).items():
        figure.add_scatter(x=scored_positions, y=losses, name=_escape_text(names[key]))
    return figure


def _create_figure(history: History, title: str) -> tuple[Figure, list[Any]]:
    """Return an empty figure, and the x value of each round of `history`."""
    axis = build_axis(history.rounds)
    layout = {
        "title": f"{title}: {_escape_text(format_series(history.series))}",
        "xaxis": {"type": axis["type"]},
        "hovermode": "x unified",
    }
    positions = axis["values"] if axis["type"] == "linear" else list(map(_escape_text, history.rounds))
    return Figure(layout=layout), positions


def _escape_text(text: str) -> str:
    """Plotly interprets HTML tags in text."""
    return escape(text, quote=False)
