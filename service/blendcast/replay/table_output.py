"""A table's blends and weights: the last revision of each forecast, under the table's own labels."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from blendcast.engine import Label, OutputBatch, compute_key
from blendcast.learning.jit import Ints
from blendcast.replay.output_frames import build_blend_frame, build_weight_frame
from blendcast.replay.outputs import find_unused_columns
from blendcast.replay.passes import iterate_outputs
from blendcast.replay.result import History
from blendcast.replay.session import Session
from blendcast.tables.table import NO_INDEX, Table
from blendcast.util.files import replace_atomically


class TableReader:
    """The `RoundReader` of `table`. In its frames, `forecast` is an index into `table.forecasts`."""

    def __init__(self, table: Table, session: Session) -> None:
        self.table = table
        self._session = session
        self._blend_frames: list[pl.DataFrame] = []

    def add_output(self, output: OutputBatch) -> None:
        """Keep the blends of `output`. If the main pass does this, `forecast_blends` needs no other."""
        self._blend_frames.append(self._build_frame(build_blend_frame, output))

    @cached_property
    def forecast_blends(self) -> pl.DataFrame:
        """The columns `forecast`, `quantile`, `revision` and `value`."""
        if not self._blend_frames:
            for output in iterate_outputs(self._session.source, self._session.create_engine()):
                self.add_output(output)
        frames = self._blend_frames
        self._blend_frames = []
        return _keep_last_revisions(frames)

    def get_forecast_weights(self) -> pl.DataFrame:
        """Return the columns `forecast`, `quantile`, `revision`, `expert` and `weight`."""
        outputs = iterate_outputs(self._session.source, self._session.create_engine())
        return _keep_last_revisions([self._build_frame(build_weight_frame, output) for output in outputs])

    def get_blends(self) -> pl.DataFrame:
        return self._replace_forecast_column(self.forecast_blends)

    def get_weights(self) -> pl.DataFrame:
        return self._replace_forecast_column(self.get_forecast_weights())

    def get_histories(self, series_indices: Sequence[int], max_round_count: int) -> list[History]:
        return self._session.get_histories(series_indices, max_round_count)

    def write_blend_events(self, path: Path) -> None:
        """Write the blends to `path` as JSON Lines, in the order of publication."""
        table = self.table
        last_revisions = np.full(len(table.forecasts.round_indices) + 1, -1)  # the extra one is for NO_INDEX
        last_revisions[self.forecast_blends["forecast"].to_numpy()] = self.forecast_blends[
            "revision"
        ].to_numpy()
        encoder = msgspec.json.Encoder()
        with replace_atomically(path) as file:
            for output in iterate_outputs(self._session.source, self._session.create_engine(), encode=True):
                forecasts = self._find_forecasts(output)
                rows = np.flatnonzero(output.blends["revision"] == last_revisions[forecasts])
                blends = output.decode_blends()
                labels = table.get_forecast_keys(forecasts[rows])["round"]
                file.write(
                    encoder.encode_lines(
                        msgspec.structs.replace(blends[row], round=label)
                        for row, label in zip(rows.tolist(), labels, strict=True)
                    )
                )

    def _build_frame(
        self, build_frame: Callable[[OutputBatch, pl.DataFrame], pl.DataFrame], output: OutputBatch
    ) -> pl.DataFrame:
        return build_frame(output, pl.DataFrame({"forecast": self._find_forecasts(output)}))

    def _find_forecasts(self, output: OutputBatch) -> Ints:
        """Return each blend's forecast, or NO_INDEX for a round of a loaded state that the table lacks."""
        forecasts = output.blends["tag"].astype(np.int64)
        for row in np.flatnonzero(forecasts < 0).tolist():
            blend = output.blends[row]
            horizon = None if blend["horizon"] < 0 else output.labels[blend["horizon"]]
            key = _build_key(output.stream_names[blend["stream"]], output.labels[blend["label"]], horizon)
            forecasts[row] = self._forecasts_by_key.get(key, NO_INDEX)
        return forecasts

    @cached_property
    def _forecasts_by_key(self) -> dict[tuple[str, int, int | None], int]:
        table = self.table
        forecasts = np.unique(table.predictions.forecast_indices)
        labels = table.round_labels.labels.gather(
            table.rounds.label_indices[table.forecasts.round_indices[forecasts]]
        )
        series = (table.series[index] for index in table.forecasts.series_indices[forecasts].tolist())
        return {
            _build_key(stream, label, horizon): forecast
            for forecast, label, (stream, horizon) in zip(forecasts.tolist(), labels, series, strict=True)
        }

    def _replace_forecast_column(self, frame: pl.DataFrame) -> pl.DataFrame:
        keys = self.table.get_forecast_keys(frame["forecast"].to_numpy())
        return keys.hstack(frame.drop("forecast", "revision", *find_unused_columns(frame)))


def _build_key(stream: str, label: Label, horizon: Label | None) -> tuple[str, int, int | None]:
    return stream, compute_key(label), None if horizon is None else compute_key(horizon)


def _keep_last_revisions(frames: list[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat(frames).filter(pl.col("forecast") != NO_INDEX)
    if (frame["revision"] > 0).any():
        frame = frame.filter(pl.col("revision") == pl.col("revision").max().over("forecast"))
    return frame.sort("forecast", maintain_order=True)
