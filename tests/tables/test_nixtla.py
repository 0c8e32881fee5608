"""Forecast windows, the horizons that are derived from them, and Nixtla's column names."""

import pytest

from blendcast.tables.options import TableError
from blendcast.tables.state import LoadedState
from blendcast.tables.table import Series
from tests.tables.samples import format_event_order, get_contents, read_text

HEADER = "unique_id,ds,cutoff,y,ETS\n"
OVERLAPPING_ROWS = "A,1,0,10,9\nA,2,0,10,9\nA,2,1,10,9\nA,3,1,10,9\n"


@pytest.fixture
def state(tmp_path):
    table = read_text(tmp_path, HEADER + OVERLAPPING_ROWS)
    return LoadedState(metadata=table.metadata, series=table.series, expert_names=table.expert_names)


def test_separate_windows_have_no_horizons(tmp_path):
    table = read_text(tmp_path, HEADER + "A,1,0,10,9\nA,2,0,10,9\nA,3,2,10,9\nA,4,2,10,9\n")
    assert format_event_order(table) == "p1 p2 o1 o2 p3 p4 o3 o4"


@pytest.mark.parametrize(
    ("header", "options"),
    [
        (HEADER, {}),
        ("stream,round,issued,outcome,a\n", {}),
        (
            "sku,day,origin,y,a\n",
            {"stream_column": "sku", "round": "day", "issued": "origin", "outcome": "y"},
        ),
    ],
)
def test_overlapping_windows_give_horizons_under_any_names(tmp_path, header, options):
    table = read_text(tmp_path, header + OVERLAPPING_ROWS, **options)
    assert format_event_order(table) == "p1/1 p2/2 o1 p2/1 p3/2 o2 o3"


def test_option_overrides_the_derivation(tmp_path):
    assert read_text(tmp_path, HEADER + OVERLAPPING_ROWS, derive_horizons=False).horizons == []
    assert read_text(tmp_path, HEADER + "A,1,0,10,9\nA,2,0,10,9\n", derive_horizons=True).horizons == [1, 2]


def test_reissued_window_and_late_expert_are_not_horizons(tmp_path):
    reissued = "round,issued,outcome,a\n5,0,1,2\n6,0,1,2\n5,1,1,3\n6,1,1,3\n"
    late_expert = "round,issued,outcome,expert,value\n5,0,1,a,2\n6,0,1,a,2\n6,1,1,b,3\n"
    assert read_text(tmp_path, reissued).horizons == read_text(tmp_path, late_expert).horizons == []


def test_missing_row_does_not_shift_the_steps_of_its_window(tmp_path):
    table = read_text(tmp_path, HEADER + OVERLAPPING_ROWS + "A,4,2,10,9\n")
    assert "p4/2" in format_event_order(table)


def test_monthly_windows_are_numbered_by_position(tmp_path):
    months = [(2, 1), (3, 1), (3, 2), (4, 2)]
    table = read_text(
        tmp_path, HEADER + "".join(f"A,2026-0{ds}-01,2026-0{cutoff}-01,1,2\n" for ds, cutoff in months)
    )
    assert {(key[1][6], key[2]) for key in get_contents(table)} == {("2", 1), ("3", 2), ("3", 1), ("4", 2)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "A,4,3,,9\nA,5,3,,9\n", "p4/1 p5/2"),
        (HEADER + "A,5,3,,9\n", "p5/2"),
        ("unique_id,ds,ETS\nA,5,9\nA,4,9\n", "p4/1 p5/2"),
        ("stream,round,ETS\nA,4,9\nA,5,9\n", "p4/1 p5/2"),
        ("unique_id,ds,y,ETS\nA,3,10,\nA,4,10,9\nA,5,10,9\n", "o3 p4/1 p5/2 o4 o5"),
        ("unique_id,ds,y\nA,4,10\n", "o4"),
    ],
)
def test_next_table_has_the_horizons_of_the_loaded_state(tmp_path, state, text, expected):
    assert format_event_order(read_text(tmp_path, text, state=state)) == expected


def test_state_without_metadata_shows_its_horizons_by_their_labels(tmp_path, state):
    table = read_text(tmp_path, HEADER + "A,4,3,,9\nA,5,3,,9\n", state=LoadedState(series=state.series))
    assert table.horizons == [1, 2]


def test_state_remembers_the_name_of_the_outcome_column(tmp_path):
    text = "round,load,a\n1,5,4\n"
    state = LoadedState(metadata=read_text(tmp_path, text, outcome="load").metadata)
    assert read_text(tmp_path, text, state=state).expert_names == ["a"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("unique_id,ds,ETS\nB,4,9\n", {}, "it has the streams B, and the state has A"),
        ("unique_id,ds,y,price\nA,4,9,2\n", {}, "it has the experts price, and the state has ETS"),
        ("unique_id,ds,ARIMA\nA,4,9\n", {}, "it has the experts ARIMA, and the state has ETS"),
        (
            "unique_id,ds,horizon,ETS\nA,4,1d,9\n",
            {},
            "it has the horizons 1d, and the state has the horizons 1, 2",
        ),
        (HEADER + "A,4,3,1,9\n", {"derive_horizons": False}, "it has no horizons"),
        ("unique_id,ds,ETS\nA,4,9\nA,5,9\nA,6,9\n", {}, "predicts 3 rounds of a stream"),
    ],
)
def test_table_that_would_not_use_the_loaded_weights_is_rejected(tmp_path, state, text, options, message):
    with pytest.raises(TableError, match=message):
        read_text(tmp_path, text, state=state, **options)


def test_overlapping_windows_are_rejected_for_a_state_without_horizons(tmp_path):
    with pytest.raises(TableError, match=r"the state has no horizons.*--no-derive-horizons"):
        read_text(tmp_path, HEADER + OVERLAPPING_ROWS, state=LoadedState(series=[Series("A", None)]))


def test_new_streams_beside_known_ones_are_counted(tmp_path, state):
    table = read_text(tmp_path, "unique_id,ds,ETS\nA,4,9\nB,4,9\n", state=state)
    assert "The loaded state has no weights for 1 stream horizon: B at horizon 1." in table.notes


LEVELS = {
    "M-lo-80": 0.1,
    "M-hi-99.5": 0.9975,
    "M-lo-90.0": 0.05,
    "M_HI_80": 0.9,
    "M-q-25": 0.25,
    "M_ql0.3": 0.3,
    "M-ql0.7": 0.7,
    "M_q0.6_d1.0": 0.6,
    "M-median": 0.5,
}
PARAMETERS = [
    "M-loc",
    "M-scale",
    "M-df",
    "M-sample-0",
    "M-mu-1",
    "M-total_count",
    "M-spline_knot_2",
    "M_upper",
]


@pytest.mark.parametrize("keys", ["unique_id,ds,y", "stream,round,outcome"])
def test_quantile_and_parameter_columns_are_not_point_experts(tmp_path, keys):
    columns = ["M", *LEVELS, *PARAMETERS, "N-median", "N-lo-80", "large-scale"]
    table = read_text(tmp_path, f"{keys},{','.join(columns)}\nA,1,5{',4' * len(columns)}\n")
    assert table.expert_names == ["M", "N-median", "large-scale"]
    assert table.roles.skipped.keys() == {*LEVELS, *PARAMETERS, "N-lo-80"}


def test_quantile_columns_are_blended_as_quantiles_on_request(tmp_path):
    text = f"unique_id,ds,y,M,{','.join(LEVELS)},N-q-10,P-q-10\n"
    text += f"A,1,5,4,{','.join(map(str, LEVELS.values()))},7,8\n"
    contents = get_contents(read_text(tmp_path, text, blend_quantiles=True, ignore=["P"]))
    expected = {level: {"M": level} for level in LEVELS.values()} | {0.1: {"M": 0.1, "N": 7}}
    assert {key[3]: values for key, (_, values) in contents.items()} == expected
