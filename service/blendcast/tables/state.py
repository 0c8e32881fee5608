"""Reading a table so that it uses weights that were learned earlier."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.source import format_count, format_names
from blendcast.tables.table import Series, Table

HORIZONS_KEY = "table.horizons"
"""Where horizons came from: `none`, `column` or `steps`."""
LEAD_TIMES_KEY = "table.lead_times"
"""For `steps` at a fixed frequency: each step's distance from `issued`, separated by commas."""
OUTCOME_COLUMN_KEY = "table.outcome_column"


@dataclass(frozen=True, kw_only=True)
class LoadedState:
    """What `read_table` needs to know about a saved state or a `Blender`.

    Passing one, even an empty one, also permits a table with only forecasts or only outcomes:

        table = read_table(frame, options, LoadedState(metadata=metadata, series=series))
        metadata |= table.metadata
    """

    metadata: Mapping[str, str] = field(default_factory=dict)
    """The accumulated `Table.metadata` of earlier tables. Empty for state that came from events."""
    series: Collection[Series] = ()
    """The (stream, horizon) pairs that have weights."""
    expert_names: Collection[str] = ()
    """The experts of all streams. If empty, they are not checked."""

    @property
    def has_step_horizons(self) -> bool:
        """Whether horizons are steps after `issued`. Without metadata, horizons 1 to n count as steps."""
        if HORIZONS_KEY in self.metadata:
            return self.metadata[HORIZONS_KEY] == "steps"
        horizons = {str(horizon) for _, horizon in self.series}
        return bool(horizons) and horizons == {str(step + 1) for step in range(len(horizons))}

    @property
    def lead_times(self) -> list[int]:
        return [int(part) for part in self.metadata.get(LEAD_TIMES_KEY, "").split(",") if part]


def check_weights_are_used(table: Table, state: LoadedState, options: TableOptions) -> list[str]:
    """Raise a `TableError` if `table` would not use the weights in `state`. Return notes on partial use."""
    if not state.series or not table.series:
        return []
    known_series = {(stream, str(horizon)) for stream, horizon in state.series}
    known_streams = {stream for stream, _ in known_series}
    shared_series = [series for series in table.series if series.stream in known_streams]
    new_series = [
        series for series in table.series if (series.stream, str(series.horizon)) not in known_series
    ]
    problem = f"{table.name} would not use the loaded weights"

    # A table with outcomes may train new streams or experts beside the loaded ones.
    only_predicts = not len(table.outcomes.values)
    if only_predicts and not shared_series:
        raise TableError(
            f"{problem}: it has the streams {format_names(table.stream_names)}, "
            f"and the state has {format_names(sorted(known_streams))}."
        )
    # In a frame of actuals, further columns are usually features and not forecasts.
    may_be_features = shared_series and not table.roles.is_long and not options.experts
    has_known_expert = not state.expert_names or not set(state.expert_names).isdisjoint(table.expert_names)
    if not has_known_expert and (only_predicts or may_be_features):
        raise TableError(
            f"{problem}: it has the experts {format_names(table.expert_names)}, "
            f"and the state has {format_names(sorted(state.expert_names))}. Exclude columns that are not "
            f"forecasts with {format_option('ignore')}. To train new experts, name them with "
            f"{format_option('experts')}."
        )
    if shared_series and len(new_series) == len(table.series):
        streams = {series.stream for series in shared_series}
        known_horizons = [horizon for stream, horizon in state.series if stream in streams]
        if (None in known_horizons) != (not table.has_horizons) or only_predicts:
            derive_option = format_option("derive_horizons", None not in known_horizons)
            raise TableError(
                f"{problem}: it has {_format_horizons(table.horizons)}, and the state has "
                f"{_format_horizons(known_horizons)}. Give it the same horizons, with "
                f"{format_option('horizon')} or {derive_option}."
            )
    if not new_series:
        return []
    names = [
        stream if horizon is None else f"{stream} at horizon {horizon}" for stream, horizon in new_series
    ]
    noun = "stream horizon" if table.has_horizons else "stream"
    return [
        f"The loaded state has no weights for {format_count(len(names), noun)}: {format_names(names, 4)}."
    ]


def _format_horizons(horizons: Collection[int | str | None]) -> str:
    labels = [horizon for horizon in dict.fromkeys(horizons) if horizon is not None]
    return f"the horizons {format_names(labels)}" if labels else "no horizons"
