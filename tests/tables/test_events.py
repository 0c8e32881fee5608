"""The columns of events that a table yields, and the way back from them to the input's rows."""

import random
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blendcast.tables import values
from blendcast.tables.events import iterate_event_columns, iterate_events
from blendcast.tables.frames import select_key_columns
from blendcast.tables.options import TableOptions
from blendcast.tables.reading import read_table
from tests.tables.samples import format_event_order, read_text

DAY_MS = 86_400_000


def list_events(table, **options):
    """Return (timestamp, stream, round, horizon, [(expert, level, value)]) for each event."""
    events = []
    for chunk in iterate_event_columns(table, **options):
        for index in range(len(chunk)):
            entries = [
                (
                    None if chunk.is_outcome[index] else table.expert_names[chunk.expert_indices[entry]],
                    chunk.levels[entry],
                    chunk.values[entry],
                )
                for entry in range(*chunk.value_offsets[index : index + 2])
            ]
            horizon_index = chunk.horizon_indices[index]
            events.append(
                (
                    chunk.timestamps_ms[index],
                    table.stream_names[chunk.stream_indices[index]],
                    int(table.round_labels.labels[int(chunk.label_indices[index])]),
                    None if horizon_index < 0 else table.horizons[horizon_index],
                    entries,
                )
            )
    return events


def make_long_rows(rng, levels):
    rows = []
    for stream, round_label, horizon in product("xyz", range(4), (1, 2)):
        for expert, issued in product((f"{stream}1", "shared"), rng.sample(range(round_label + 3), 2)):
            for level in levels:
                if rng.random() < 0.7:
                    keys = {"stream": stream, "round": round_label, "horizon": horizon, "quantile": level}
                    times = {"issued": issued, "available": round_label + 2}
                    rows.append(
                        keys
                        | times
                        | {"outcome": float(round_label), "expert": expert, "value": rng.random()}
                    )
    return rng.sample(rows, len(rows))


@given(st.integers(0, 2**32), st.sampled_from([(0.0,), (0.1, 0.5)]), st.sampled_from([1, 7, 10**6]))
def test_events_hold_exactly_the_rows_in_time_order(seed, levels, chunk_size):
    rows = make_long_rows(random.Random(seed), levels)
    frame = pl.DataFrame(rows).with_columns(pl.col("issued", "available").cast(pl.Date))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(values, "_BLOCK_CELL_COUNT", chunk_size)
        table = read_table(frame if levels[0] else frame.drop("quantile"))
    events = list_events(table, chunk_size=chunk_size)

    expected = {}
    for row in rows:
        key = row["issued"] * DAY_MS, row["stream"], row["round"], row["horizon"]
        expected.setdefault(key, set()).add((row["expert"], row["quantile"], row["value"]))
        expected[row["available"] * DAY_MS, row["stream"], row["round"], None] = {(None, 0, row["outcome"])}
    assert len(events) == len(expected) == table.event_count
    assert {event[:4]: set(event[4]) for event in events} == expected
    assert [event[0] for event in events] == sorted(event[0] for event in events)
    outcome_positions = {event[1:3]: index for index, event in enumerate(events) if event[3] is None}
    assert all(index <= outcome_positions[event[1:3]] for index, event in enumerate(events))
    second_stream = [event for event in events if event[1] == table.stream_names[1]]
    assert list_events(table, streams=range(1, 2)) == second_stream


def test_timestamps_are_the_rounds_times_or_zero(tmp_path):
    def list_days(rounds, **options):
        table = read_text(
            tmp_path, "round,outcome,a\n" + "".join(f"{label},1,2\n" for label in rounds), **options
        )
        return (next(iterate_event_columns(table)).timestamps_ms / DAY_MS).tolist()

    dates = ["1970-01-02", "1970-01-03", "1970-01-06"]
    assert list_days(dates) == [1, 1, 2, 2, 5, 5]
    assert list_days(dates, delay="12h") == [1, 1.5, 2, 2.5, 5, 5.5]
    assert list_days(dates, delay=2) == [1, 2, 5, 5, 5, 5]
    assert list_days([1, 2]) == [0, 0, 0, 0]


def test_empty_cell_is_a_sleeping_expert_once_it_has_predicted_in_the_stream(tmp_path):
    table = read_text(tmp_path, "stream,round,outcome,a,b\nx,1,,1,\nx,2,,,2\nx,3,,,\ny,1,,,3\n")
    assert [event.values for event in iterate_events(table)] == [{"a": 1}, {"a": None, "b": 2}, {"b": 3}]


def test_dropped_events_are_not_yielded(tmp_path):
    table = read_text(tmp_path, "round,outcome,a\n1,1,4\n2,1,5\n")
    table = table.drop_events(forecasts=np.array([True, False]), rounds=np.array([False, True]))
    assert format_event_order(table) == "o1 p2"
    assert list_events(table)[1][4] == [("a", 0, 5)]


def test_input_rows_map_to_forecasts_and_back():
    days = pd.to_datetime(["2026-01-02", None, "2026-01-01", "2026-01-02", "2026-01-03"]).tz_localize("UTC")
    frame = pd.DataFrame({"id": pd.Categorical([7, None, 7, 7, 7]), "outcome": [1, None, 1, 1, 1]}, days)
    frame = frame.assign(expert=["a", None, "a", "b", None], value=[1, None, 2, 3, None]).rename_axis("round")
    table = read_table(frame, TableOptions(stream_column="id"))
    assert table.map_input_rows(len(frame))[0].tolist() == [1, -1, 0, 1, -1]
    expected = frame.reset_index().loc[[2, 0], ["id", "round"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(select_key_columns(frame, table, np.arange(2)), expected)


def test_long_column_of_distinct_rounds_still_merges_equal_ones():
    rounds = np.append(np.arange(400_000)[::-1], 5)
    table = read_table(pl.DataFrame({"round": rounds.astype(str), "outcome": 1.0, "a": rounds}))
    assert table.values.values.tolist() == list(range(400_000))
    assert "Skipped 1 duplicate row." in table.notes
