"""The engine's output equals that of release 0.1.0, on random event logs under every rule.

Logs with a `Situation` are handled differently by design, so only their stored state is checked.
"""

import json

import pytest
from msgspec.structs import replace

from tests.formats.description import assert_close, mask_computed_numbers
from tests.golden.cases import read_cases
from tests.golden.engine_adapter import run_engine

CASES = read_cases()


def has_quantiles(case):
    blends = case.first_half.blends + case.second_half.blends
    return any('"value":{' in blend for _, blend in blends)


def get_comparable_fields(case, output):
    """Return `output` as JSON data, without the state file, whose encoding may change."""
    description = json.loads(json.dumps(output.description))
    if case.adds_level_to_model or has_quantiles(case):  # release 0.1.0 miscounts when levels come or go
        for series in description["tracks"].values():
            if series["scores"]:
                del series["scores"]["silent_rounds"]
    return {
        "blends": [[index, json.loads(blend)] for index, blend in output.blends],
        "rejections": [  # the message for `too_old` now names the boundary
            [index, reason, None if reason == "too_old" else message]
            for index, reason, message in output.rejections
        ],
        "counters": output.counters,
        "description": description,
    }


def assert_same_output(case, actual, expected, name):
    actual_fields = get_comparable_fields(case, actual)
    expected_fields = get_comparable_fields(case, expected)
    for series_name, series in actual_fields["description"]["tracks"].items():
        expected_series = expected_fields["description"]["tracks"].get(series_name, series)
        if series["weights"].keys() > expected_series["weights"].keys():
            # Release 0.1.0 lists a new expert's weight only from the next blend on.
            del series["weights"], expected_series["weights"]
    if case.rule == "auto":
        if name == "opened":  # migration changes no score
            for series_name, series in actual_fields["description"]["tracks"].items():
                assert_close(
                    series["scores"], expected_fields["description"]["tracks"][series_name]["scores"]
                )
        actual_fields = mask_computed_numbers(actual_fields)
        expected_fields = mask_computed_numbers(expected_fields)
    assert_close(actual_fields, expected_fields, absolute_tolerance=1e-9, path=name)


def get_case_id(case):
    return "-".join([case.rule, str(case.seed), *case.situations])


@pytest.mark.parametrize("case", CASES, ids=get_case_id)
def test_release_state_opens_whole(case):
    [opened] = run_engine(case.policies, [[]], state=case.second_half.state)
    expected = replace(case.second_half, blends=[], rejections=[], counters={})
    assert_same_output(case, opened, expected, "opened")


@pytest.mark.parametrize("case", [case for case in CASES if not case.situations], ids=get_case_id)
def test_output_equals_release_output(case):
    first_inputs = case.inputs[: case.middle_index]
    second_inputs = case.inputs[case.middle_index :]

    first_half, second_half = run_engine(case.policies, [first_inputs, second_inputs])
    assert_same_output(case, first_half, case.first_half, "first_half")
    assert_same_output(case, second_half, case.second_half, "second_half")

    [resumed] = run_engine(
        case.policies, [second_inputs], state=case.first_half.state, first_index=case.middle_index
    )
    assert_same_output(case, resumed, case.second_half, "resumed")
