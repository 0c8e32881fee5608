"""The normalized form of every table: five sets of columns that refer to each other by index.

    series (stream, horizon) <- Forecasts <- Predictions <- Values
                                    |
                                  Rounds <- Outcomes

Every set is sorted by stream, so the entries of a range of streams are one slice of it.
Nothing has an entry for each pair of stream and expert.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from blendcast.tables.dates import TimeKind
from blendcast.tables.hub_config import HubConfig
from blendcast.tables.labels import convert_to_text
from blendcast.tables.ordering import Floats, Integers, Mask, mark_run_starts, select_rows
from blendcast.tables.roles import Roles
from blendcast.tables.source import ROW_INDEX, Source

NO_INDEX = -1


class Series(NamedTuple):
    """The unit that has its own weights."""

    stream: str
    horizon: int | str | None


@dataclass(frozen=True)
class RoundLabels:
    """The distinct round labels of all streams."""

    kind: TimeKind
    keys: Integers
    """Ascending. The labels' values if `kind` is `INTEGER`, and microseconds since 1970 if it is dated."""
    raw_labels: pl.Series
    raw_spellings: pl.Series
    """These two may hold integers or times. There can be millions, so they become text only on demand."""

    @cached_property
    def labels(self) -> pl.Series:
        """The labels as text for events: dates are in ISO 8601."""
        return convert_to_text(self.raw_labels)

    @cached_property
    def spellings(self) -> pl.Series:
        """The labels as text for output: as the table spells them."""
        return convert_to_text(self.raw_spellings)


@dataclass(frozen=True)
class Rounds:
    """One entry for each round of each stream, sorted by stream and then in the stream's round order."""

    stream_indices: Integers
    label_indices: Integers
    """Into `Table.round_labels`."""
    last_issued: Integers
    """The latest `Predictions.issued` over all horizons. The minimum int64 if there is no prediction."""


@dataclass(frozen=True)
class Forecasts:
    """One entry for each predicted round of each series, sorted by both. Each has one final blend."""

    series_indices: Integers
    round_indices: Integers
    source_rows: Integers
    """A row of `Table.source` with this stream, round and horizon."""


@dataclass(frozen=True)
class Predictions:
    """One entry for each forecast and issue time, sorted by both. Each is one prediction event."""

    forecast_indices: Integers
    issued: Integers
    """Comparable with `Outcomes.available`. Microseconds since 1970 if `Table.has_timestamps`."""
    value_starts: Integers
    value_counts: Integers
    """With `value_starts`, this prediction's slice of `Values`. It holds at least one number."""
    source_rows: Integers


@dataclass(frozen=True)
class Values:
    """The values of all predictions. Those of one prediction are sorted by expert and level."""

    expert_indices: Integers
    levels: Floats | None
    """None in a table of point predictions."""
    values: Floats
    """NaN states that the expert sleeps. It occurs only in point predictions, for an expert that has
    given a number for an earlier round of the series."""


@dataclass(frozen=True)
class Outcomes:
    """One entry for each outcome event, sorted by round and time. Later entries of a round revise it."""

    round_indices: Integers
    available: Integers
    values: Floats
    source_rows: Integers


@dataclass(frozen=True, kw_only=True)
class Table:
    """Predictions and outcomes with their times. There may be no predictions, or no outcomes."""

    stream_names: list[str]
    expert_names: list[str]
    """Of all streams together, so there may be more than one stream may have."""
    horizons: list[int | str]
    """Empty if the table has none."""
    round_labels: RoundLabels
    series: list[Series]
    """Those that have a prediction, sorted by stream index and horizon index."""
    series_stream_indices: Integers
    series_horizon_indices: Integers
    """`NO_INDEX` if the table has no horizons."""

    rounds: Rounds
    forecasts: Forecasts
    predictions: Predictions
    values: Values
    outcomes: Outcomes

    source: Source
    """The input's rows. The expert columns of a wide table are dropped."""
    row_forecast_indices: Integers
    """For each row of `source`, the forecast with its stream, round and horizon, or `NO_INDEX`."""
    row_levels: Floats | None
    """For each row of `source`, the level in its quantile column, if the table has that column."""
    after_outcome_rows: Integers
    """One row of `source` for each prediction whose stated `issued` is after its round's stated `available`.
    These are in no other field and in no event. The caller reports them as `after_outcome` rejections."""

    roles: Roles
    has_timestamps: bool
    """Whether times are dates. If not, they only order events, and `wait` or `settle` has no clock."""
    timing: str
    """A sentence that states when outcomes count as known."""
    timing_is_assumed: bool
    metadata: dict[str, str]
    """To be stored with saved state, and passed back to `read_table` in `LoadedState.metadata`."""
    notes: list[str]
    hub_config: HubConfig | None = None
    """Set if the table was read from a hub."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def has_horizons(self) -> bool:
        return bool(self.horizons)

    @property
    def has_quantiles(self) -> bool:
        return self.values.levels is not None

    @property
    def event_count(self) -> int:
        return len(self.predictions.issued) + len(self.outcomes.values)

    def get_round_outcomes(self) -> Floats:
        """Return the first outcome of each entry of `rounds`, or NaN if it has none."""
        is_first = mark_run_starts(self.outcomes.round_indices)
        values = np.full(len(self.rounds.stream_indices), np.nan)
        values[select_rows(self.outcomes.round_indices, is_first)] = select_rows(
            self.outcomes.values, is_first
        )
        return values

    def get_forecast_keys(self, forecast_indices: Integers) -> pl.DataFrame:
        """Return the text columns `stream`, `round` and, if any, `horizon` for `forecast_indices`."""
        series_indices = self.forecasts.series_indices[forecast_indices]
        label_indices = self.rounds.label_indices[self.forecasts.round_indices[forecast_indices]]
        columns = {
            "stream": pl.Series(self.stream_names).gather(self.series_stream_indices[series_indices]),
            "round": self.round_labels.spellings.gather(label_indices),
        }
        if self.has_horizons:
            horizons = pl.Series([str(horizon) for horizon in self.horizons])
            columns["horizon"] = horizons.gather(self.series_horizon_indices[series_indices])
        return pl.DataFrame(columns)

    def map_input_rows(self, row_count: int) -> tuple[Integers, Floats | None]:
        """Return `row_forecast_indices` and `row_levels` for all `row_count` rows of the input frame.

        Blank rows, which `source` omits, get `NO_INDEX` and NaN. Use it to add a column to the input.
        """
        input_rows = self.source.frame[ROW_INDEX].to_numpy()
        input_rows = input_rows[input_rows < row_count]  # the rest are from `TableOptions.outcomes`
        forecast_indices = np.full(row_count, NO_INDEX, np.int32)
        forecast_indices[input_rows] = self.row_forecast_indices[: len(input_rows)]
        if self.row_levels is None:
            return forecast_indices, None
        levels = np.full(row_count, np.nan)
        levels[input_rows] = self.row_levels[: len(input_rows)]
        return forecast_indices, levels

    def delay_outcomes(self, delay_us: int) -> Self:
        """Return a copy in which every outcome is available `delay_us` microseconds later."""
        return replace(self, outcomes=replace(self.outcomes, available=self.outcomes.available + delay_us))

    def drop_events(self, *, forecasts: Mask, rounds: Mask) -> Self:
        """Return a copy without the predictions of the marked `forecasts` or outcomes of the marked `rounds`.

        Indices of series, forecasts and rounds stay valid.
        """
        predictions = _filter_columns(self.predictions, ~forecasts[self.predictions.forecast_indices])
        outcomes = _filter_columns(self.outcomes, ~rounds[self.outcomes.round_indices])
        return replace(self, predictions=predictions, outcomes=outcomes)


def _filter_columns[Columns: (Predictions, Outcomes)](columns: Columns, is_kept: Mask) -> Columns:
    return replace(columns, **{name: column[is_kept] for name, column in vars(columns).items()})
