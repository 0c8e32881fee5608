"""A suggested option gives a correct reading. If there are several readings, all are suggested."""

import pytest

from blendcast.tables.options import TableError, use_keyword_syntax
from tests.tables.samples import read_text


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('round,outcome,a\n1,"41,000",7', {}, [{"decimal_comma": False}, {"decimal_comma": True}]),
        ("round;outcome;a\n1;41.000;7", {}, [{"decimal_comma": True}, {"decimal_comma": False}]),
        (
            "round,outcome,a\n" + "".join(f"{index},1,2\n" for index in range(300)) + '300,"1,5",2',
            {},
            [{"decimal_comma": True}],
        ),
        (
            "round,outcome,a\n01/02/2026,1,2",
            {},
            [{"date_format": "%d/%m/%Y"}, {"date_format": "%m/%d/%Y"}],
        ),
        ("round,outcome,a\n1,5,4\n2,5,x", {}, []),
        ("round,outcome,a\nmonday,1,2", {"delay": "24h"}, []),
        ("round,outcome,a\n20260131,1,2", {"delay": "24h"}, [{"date_format": "%Y%m%d"}]),
        ("round,issued,outcome,a\n1,monday,1,2", {}, []),
        (
            "round,issued,outcome,a\n2026-01-01 01:00,2026-01-01,1,2\n2026-01-01 02:00,2026-01-01,1,2",
            {"delay": 2},
            [{"delay": "2h"}],
        ),
        ("round,horizon,outcome,a\n2026-01-01,2h,1,2\n2026-01-01,1d,1,2", {}, [{"delay": "1d"}]),
        ("round,horizon,outcome,a\n1,short,1,2\n1,2 weeks,1,2", {}, []),
        (
            "origin_date,target_date,target_value,a\n2026-01-01,2026-01-08,1,2",
            {},
            [{"round": "target_date", "outcome": "target_value", "issued": "origin_date"}],
        ),
        (
            "origin_date,horizon,outcome,a\n2026-01-01,1,1,2",
            {},
            [{"round": "COLUMN", "issued": "origin_date"}],
        ),
        ("start,end,outcome,a\n2026-01-01,2026-01-08,1,2", {}, [{"round": "start"}, {"round": "end"}]),
        ("year,quarter,outcome,a\n2026,1,1,2", {}, [{"round": "year,quarter"}]),
        ("round,outcome,m-q-10\n1,5,4", {}, [{"blend_quantiles": True}]),
    ],
)
def test_suggested_options(tmp_path, text, options, expected):
    with pytest.raises(TableError) as error:
        read_text(tmp_path, text, **options)
    assert list(error.value.fixes) == expected


def test_unused_column_of_issue_times_gets_a_note(tmp_path):
    table = read_text(tmp_path, "round,forecast_date,outcome,a\n2026-01-08,2026-01-01,1,2")
    assert table.notes == ["If 'forecast_date' says when predictions were made, add --issued forecast_date."]


def test_expert_with_the_name_of_a_horizon_gets_a_note(tmp_path):
    table = read_text(tmp_path, "round,step,outcome,a\n1,1,1,2")
    assert table.notes == ["'step' is taken as an expert. If it is the horizon, add --horizon step."]


def test_errors_name_keywords_in_keyword_syntax(tmp_path):
    with use_keyword_syntax(), pytest.raises(TableError) as error:
        read_text(tmp_path, "round,Actual,a\n1,1,2")
    assert str(error.value).endswith("set no_outcome=True. Try: outcome='Actual'")
