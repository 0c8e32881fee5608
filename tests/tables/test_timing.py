"""The order in which predictions (p) are blended and outcomes (o) are learned."""

import re

import pytest

from blendcast.tables.options import TableError
from tests.tables.samples import format_event_order, read_text


@pytest.fixture
def get_order(tmp_path):
    def read_order(header, *rows, **options):
        text = "\n".join([f"{header},outcome,a", *(f"{row},5,4" for row in rows)])
        return format_event_order(read_text(tmp_path, text, **options))

    return read_order


def test_integers_and_dates_are_taken_in_time_order(get_order):
    assert get_order("round", 10, 9, "08") == "p08 o08 p9 o9 p10 o10"
    early = "2026-01-01T01:00+02:00"
    late = "2026-01-01 00:00Z"
    assert get_order("round", late, early) == f"p{early} o{early} p{late} o{late}"


@pytest.mark.parametrize(
    "labels", [("b", "a"), ("req-17", "req-3"), ("Jan 31", "Feb 01"), ("2026-01-02_b", "2026-01-01_a")]
)
def test_other_labels_are_taken_in_file_order(get_order, labels):
    assert get_order("round", *labels) == "p{0} o{0} p{1} o{1}".format(*labels)


def test_each_stream_takes_text_rounds_in_its_own_order(get_order):
    assert get_order("stream,round", "x,b", "y,a", "x,a", "y,b") == "pb ob pa oa pa oa pb ob"


def test_two_spellings_of_a_time_are_one_round(tmp_path):
    text = "round,outcome,expert,value\n2026-01-01,5,a,4\n2026-01-01T00:00,5,b,6\n"
    assert format_event_order(read_text(tmp_path, text)) == "p2026-01-01 o2026-01-01"


def test_an_empty_outcome_is_a_round_still_to_be_predicted(tmp_path):
    assert format_event_order(read_text(tmp_path, "round,outcome,a\n1,5,4\n2,,4\n3,5,\n")) == "p1 o1 p2 o3"


def test_an_outcome_is_learned_before_predictions_issued_when_it_is_available(get_order):
    assert (
        get_order("round,issued,available", "1,0,2", "2,1,3", "3,2,9", "4,3,4") == "p1 p2 o1 p3 o2 p4 o4 o3"
    )


def test_outcome_available_at_its_own_issue_time_follows_all_predictions_of_that_time(get_order):
    assert get_order("round,issued,available", "1,5,5", "2,5,5", "3,6,7") == "p1 p2 o1 o2 p3 o3"


def test_one_outcome_settles_all_horizons_after_the_last_is_issued(get_order):
    rows = "3,2,1,2", "3,1,2,2", "4,2,2,9", "4,1,3,9"
    assert get_order("round,horizon,issued,available", *rows) == "p3/2 p3/1 p4/2 o3 p4/1 o4"


def test_a_delay_in_rounds_counts_the_rounds_that_exist(get_order):
    assert get_order("round", 10, 20, 50, delay=2) == "p10 p20 o10 p50 o20 o50"
    assert (
        get_order("round", 10, 20, delay=1)
        == get_order("round", 10, 20, delay=0)
        == get_order("round", 10, 20)
    )


def test_a_delay_may_be_a_duration(get_order):
    events = get_order("round", "2026-01-01", "2026-01-02", "2026-01-03", delay="36h")
    assert events.replace("2026-01-0", "") == "p1 p2 o1 p3 o2 o3"


def test_suggested_delay_covers_the_longest_horizon(tmp_path):
    text = "round,horizon,outcome,a\n1,h1,5,4\n1,h28,5,4\n"
    with pytest.raises(TableError, match="--delay 28"):
        read_text(tmp_path, text)
    assert "Horizons longer than that" in read_text(tmp_path, text, delay=2).timing
    assert "Horizons longer than that" not in read_text(tmp_path, text, delay=28).timing


def test_round_time_substitutes_for_a_missing_column(get_order):
    assert get_order("round,issued", "1,0", "2,0", "3,1") == "p1 p2 o1 p3 o2 o3"
    assert get_order("round,available", "1,3", "2,3", "3,4") == "p1 p2 o1 o2 p3 o3"


def test_revisions_are_separate_events(tmp_path):
    table = read_text(tmp_path, "round,issued,available,outcome,a\n1,2,9,55,7\n1,1,5,50,6\n")
    assert table.values.values.tolist() == [6, 7]
    assert table.outcomes.values.tolist() == [50, 55]


@pytest.mark.parametrize(
    ("header", "row", "options", "message"),
    [
        ("round,horizon", "1,1", {}, "has horizons, so it must say when outcomes were known"),
        ("round,horizon,issued", "1,1,0", {}, "Try: --delay 0"),
        ("round", "1", {"delay": "2d"}, "the rounds are not dates"),
        ("round", "1", {"delay": "soon"}, "neither a number of rounds nor a duration"),
        ("round,issued,available", "1,1,2", {"delay": 1}, "Remove --delay"),
        ("round,issued,available", "1,1,2026-01-01", {}, "cannot be compared"),
        ("round,issued,available", "1,1,", {}, "line 2, column 'available': an empty cell gives no time"),
        ("round,issued", "1,monday", {}, "'monday' is neither a date nor an integer"),
    ],
)
def test_incomplete_timing_is_rejected(get_order, header, row, options, message):
    with pytest.raises(TableError, match=re.escape(message)):
        get_order(header, row, **options)


@pytest.mark.parametrize(
    "labels",
    [
        ("2018Q4", "2019Q1", "2019Q2"),
        ("2018:Q4", "2019-q1", "2019 Q2"),
        ("Q4 2018", "Q1 2019", "Q2-2019"),
        ("4Q99", "1Q00", "2Q00"),
        ("2018H2", "2019H1", "2019H2"),
        ("2020-W53", "2021-W02", "2021-W10"),
        ("2021W9", "2021W53", "2022W1"),
        ("W52 2025", "W01 2026", "W02 2026"),
        ("2025-52", "2026-9", "2026-10"),
        ("2025M9", "2025M10", "2026M1"),
        ("Dec 2025", "January 2026", "Feb 2026"),
        ("Dec-25", "Jan-26", "Feb-26"),
        ("12/2025", "1/2026", "2/2026"),
        ("2026.25", "2026.5", "2026.75"),
        ("0.5", "2", "10.25"),
        ("2009/10", "2010/11", "2019/20"),
        ("2025-12-29/2026-01-04", "2026-01-05/2026-01-11", "2026-01-12/2026-01-18"),
        ("2025/12/29 to 2026/01/04", "2026/01/05 to 2026/01/11", "2026/01/12 to 2026/01/18"),
        ("29.12.2025-04.01.2026", "05.01.2026-11.01.2026", "12.01.2026-18.01.2026"),
        (
            "31.01.2026 23:00 - 01.02.2026 00:00 (CET)",
            "01.02.2026 00:00 - 01.02.2026 01:00 (CET)",
            "01.02.2026 23:00 - 01.02.2026 24:00 (CET)",
        ),
    ],
    ids=lambda labels: labels[0],
)
def test_periods_are_taken_in_time_order(get_order, labels):
    first, second, third = labels
    assert get_order("round", second, third, first) == " ".join(f"p{label} o{label}" for label in labels)


def test_timezone_keeps_the_labels_of_periods(get_order):
    assert get_order("round", "2026Q1", timezone="Asia/Tokyo") == "p2026Q1 o2026Q1"


def test_invalid_period_among_periods_is_rejected(get_order):
    with pytest.raises(TableError, match="line 4, column 'round': 'next' is not a period"):
        get_order("round", "2026Q1", "2026Q2", "next")


def test_outcome_of_a_period_is_not_known_before_its_end(get_order):
    rows = "2026Q1,2026-01-15", "2026Q2,2026-03-15", "2026Q3,2026-04-15"
    assert get_order("round,issued", *rows) == "p2026Q1 p2026Q2 o2026Q1 p2026Q3 o2026Q2 o2026Q3"
    assert get_order("round,issued", "2026Q2,2026Q1", "2026Q3,2026Q2") == "p2026Q2 o2026Q2 p2026Q3 o2026Q3"


@pytest.mark.parametrize(
    ("header", "rows", "labels"),
    [
        ("QUARTER,YEAR", ("1,2026", "4,2025"), ["2025Q4", "2026Q1"]),
        ("year,week", ("2026,10", "2026,9"), ["2026-W09", "2026-W10"]),
        ("year,month", ("2026,10", "2026,9"), ["2026-09-01", "2026-10-01"]),
        ("year,month", ("2026,Oct", "2026,Sep"), ["2026-Sep", "2026-Oct"]),
        ("year,month,day", ("2026,1,10", "2026,1,9"), ["2026-01-09", "2026-01-10"]),
        ("date,hour", ("2026-01-13,24", "2026-01-13,9"), ["2026-01-13T09:00:00", "2026-01-14T00:00:00"]),
        ("day,time", ("2026-01-13,10:30", "2026-01-13,09:00"), ["2026-01-13 09:00", "2026-01-13 10:30"]),
        ("day,period", ("2026-01-13,10", "2026-01-13,9"), ["2026-01-13_9", "2026-01-13_10"]),
    ],
)
def test_round_key_may_have_several_columns(get_order, header, rows, labels):
    assert get_order(header, *rows, round=header) == " ".join(f"p{label} o{label}" for label in labels)


@pytest.mark.parametrize("day", ["2026-01-31 ", "2026-01-31T", "31.01.2026 ", "01/31/2026 "])
def test_hour_24_is_the_next_midnight(tmp_path, day):
    table = read_text(tmp_path, f"round,outcome,a\n{day}24:00,1,2\n{day}23:00,1,2\n")
    assert table.round_labels.labels.to_list() == ["2026-01-31T23:00:00", "2026-02-01T00:00:00"]
    assert table.round_labels.spellings.to_list() == [f"{day}23:00", f"{day}24:00"]


@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
def test_timezone_separates_the_repeated_hour(tmp_path, direction):
    times = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    rows = [
        f"{stream},2026-10-25 {time},{index},{expert},{index}\n"
        for stream in "xy"
        for index, time in enumerate(times)
        for expert in "ab"
    ]
    text = "stream,round,outcome,expert,value\n" + "".join(rows[::direction])
    with pytest.raises(TableError, match="set --timezone"):
        read_text(tmp_path, text)
    table = read_text(tmp_path, text, timezone="Europe/Brussels")
    assert [label[11:] for label in table.round_labels.labels] == [
        f"{time}:00+0{2 if index < 3 else 1}:00" for index, time in enumerate(times)
    ]
    assert table.outcomes.values.tolist() == [*range(6), *range(6)]


def test_timezone_makes_local_times_comparable_with_instants(get_order):
    rows = "2026-07-01 12:00,2026-07-01T09:00Z", "2026-07-01 13:00,2026-07-01T10:00Z"
    with pytest.raises(TableError, match="--timezone"):
        get_order("round,issued", *rows)
    events = get_order("round,issued", *rows, timezone="Europe/Berlin")
    assert [event[0] for event in events.split()] == ["p", "o", "p", "o"]


@pytest.mark.parametrize(
    ("zone", "message"), [("Europe/Berlin", "does not exist"), ("Berlin", "not a time zone")]
)
def test_invalid_local_time_or_zone_is_rejected(get_order, zone, message):
    with pytest.raises(TableError, match=message):
        get_order("round", "2026-03-29 02:30", timezone=zone)


def test_prediction_issued_after_its_outcome_is_set_aside(tmp_path):
    table = read_text(tmp_path, "round,issued,available,outcome,expert,value\n1,2,3,9,a,8\n1,4,3,9,b,9\n")
    assert table.values.values.tolist() == [8]
    assert table.source.locate_row(table.after_outcome_rows.item()).endswith("line 3")
