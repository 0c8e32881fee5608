"""The result of `replay`, with the methods for notebooks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from blendcast.api.arguments import File
from blendcast.api.frames import add_blend_columns, convert_like, replace_forecast_column
from blendcast.errors import BlendcastError
from blendcast.replay.formatting import format_series
from blendcast.replay.outputs import find_unused_columns
from blendcast.replay.result import BASELINES, History, Result
from blendcast.replay.summary import format_summary
from blendcast.replay.table_output import TableReader
lazy from blendcast.report import charts, figures, page

_SUMMARY_COLUMNS = ("loss", "total_to_mean", "to_mean", "wape", "mase", "mix_weight", "change_if_dropped")


@dataclass(kw_only=True, repr=False)
class ReplayResult(Result):
    """The scores of a replay. Frames are returned as pandas if the input was a pandas frame, else polars."""

    input_frame: Any
    """The frame that was replayed, or None for a file."""

    def __repr__(self) -> str:
        return format_summary(self, is_short=True)

    def _repr_html_(self) -> str:
        return page.render_summary(self)

    def to_frame(self) -> Any:
        """Return the input frame with a `blend` column, which is null in a row that has no blend."""
        if self.input_frame is None or not isinstance(self.round_reader, TableReader):
            raise BlendcastError(
                f"{self.name} is a file; replay a frame, or use blends() instead of to_frame()"
            )
        return add_blend_columns(self.input_frame, self.round_reader.table, self.round_reader.forecast_blends)

    def get_weights(self) -> Any:
        """Return a frame with the `weight` of each `expert` in each blend, under the input's key columns."""
        if self.input_frame is None or not isinstance(self.round_reader, TableReader):
            return self.round_reader.get_weights()
        weights = self.round_reader.get_forecast_weights()
        weights = weights.drop("revision", *find_unused_columns(weights))
        return replace_forecast_column(self.input_frame, self.round_reader.table, weights)

    def get_summary(self) -> Any:
        """Return a frame of scores, with a row for each rule, baseline and expert."""
        rows = [
            {"name": name, "kind": "baseline" if name in BASELINES else "rule", **self.get_scores(name)}
            for name in self.losses
        ]
        rows += [{"name": name, "kind": "expert", **row} for name, row in self.get_expert_scores().items()]
        columns = {key: [row[key] for row in rows] for key in ("name", "kind")}
        columns |= {key: [row.get(key, math.nan) for row in rows] for key in _SUMMARY_COLUMNS}
        return convert_like(pl.DataFrame(columns).fill_nan(None), self.input_frame)

    def plot_weights(self, stream: str | None = None, horizon: int | str | None = None) -> Any:
        """Return a Plotly figure of the weights by round, for the first series of `stream` and `horizon`."""
        return figures.plot_weights(self._get_history(self._find_series(stream, horizon)))

    def plot_loss(self, stream: str | None = None, horizon: int | str | None = None) -> Any:
        """Return a Plotly figure of cumulative loss minus the mean's, for `stream` and `horizon`."""
        index = self._find_series(stream, horizon)
        return figures.plot_loss(self, index, self._get_history(index))

    def to_html(self, path: File, streams: Sequence[str] = ()) -> None:
        """Write the report to `path`. `streams` holds names or patterns of the streams to chart."""
        page.write_report(self, path, [streams] if isinstance(streams, str) else streams)

    def _find_series(self, stream: str | None, horizon: int | str | None) -> int:
        for index, series in enumerate(self.series):
            matches_stream = stream is None or series.stream == str(stream)
            if matches_stream and (horizon is None or str(series.horizon) == str(horizon)):
                return index
        raise BlendcastError(
            f"no series has stream={stream!r} and horizon={horizon!r}; `series` lists them, "
            f"starting with {format_series(self.series[0])!r}"
        )

    def _get_history(self, index: int) -> History:
        return self.round_reader.get_histories([index], charts.MAX_CHART_ROUND_COUNT)[0]
