"""Invalid input is rejected with a reason, and valid input beside it is processed."""

import json

import pytest

from blendcast.engine import Engine, limits
from tests.engine.driver import EngineDriver, create_policy, create_warm_driver


def create_event(**fields):
    return {"type": "prediction", "stream": "s", "round": 1, "expert": "a", "value": 1} | fields


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b"", "bad_json"),
        (b'{"type":"prediction"', "bad_json"),
        (b"\xff\xfe\xfd", "bad_json"),
        (b"7", "bad_event"),
        ({"type": "guess"}, "bad_event"),
        (create_event(stream=7), "bad_event"),
        (create_event(stream=""), "bad_event"),
        (create_event(stream="\ud800"), "bad_event"),
        (create_event(round=1.5), "bad_event"),
        (create_event(round=True), "bad_event"),
        (create_event(expert=None), "bad_event"),
        ({"type": "prediction", "stream": "s", "round": 1, "expert": "a"}, "bad_event"),
        (create_event(value=float("nan")), "bad_value"),
        (create_event(value=float("inf")), "bad_value"),
        (create_event(value=10**400), "bad_value"),
        (create_event(value="1"), "bad_value"),
        (create_event(value=True), "bad_value"),
        (create_event(value={"0.5": 1}), "bad_value"),
        (create_event(stream="q", value={"1": 1}), "bad_value"),
        (create_event(stream="q", value={"0": 1}), "bad_value"),
        (create_event(stream="q", value={"median": 1}), "bad_value"),
        ({"type": "outcome", "stream": "s", "round": 1, "value": float("nan")}, "bad_value"),
        ({"type": "outcome", "stream": "s", "round": 1, "value": None}, "bad_event"),
        (create_event(stream="s" * 257), "limit"),
        (create_event(expert="e" * 257), "limit"),
        (create_event(round="r" * 257), "limit"),
        (create_event(horizon="h" * 257), "limit"),
        (create_event(round=2**64), "limit"),
        (create_event(note="x" * limits.MAX_RECORD_BYTES), "limit"),
        (create_event(note=json.loads("[" * 300 + "]" * 300)), "limit"),
        (b"[" * 1_000_000, "limit"),
        (create_event(values={f"e{n}": 1 for n in range(1001)}), "limit"),
        (create_event(stream="q", value={f"{n / 1000}": n for n in range(1, 300)}), "limit"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_bad_record_is_rejected_and_changes_nothing(record, reason):
    driver = create_warm_driver()
    assert driver.send_record(record) + driver.advance_clock("1h") == []
    assert driver.rejection_reasons == [reason]
    assert driver.counts[f"rejected_{reason}"] == 1
    assert [(blend.value, blend.revision) for blend in driver.send_prediction(1, a=2, b=4)] == [(3, 0)]


def test_invalid_value_does_not_reject_the_rest_of_its_record():
    driver = EngineDriver()
    values = {"a": 1, "b": float("nan"), "c": "x", "d": 3}
    driver.send_record(
        [{"type": "prediction", "stream": "s", "round": 1, "values": values}, None, create_event(round=2)]
    )
    assert [blend.value for blend in driver.advance_clock("10s")] == [2, 1]
    assert driver.rejection_reasons == ["bad_value", "bad_value", "bad_event"]
    assert [rejection.stream for rejection in driver.rejections] == ["s", "s", None]


def test_rejections_have_the_indexes_of_their_records():
    prediction = create_event()
    outcome = {"type": "outcome", "stream": "s", "round": 1, "value": 1}
    records = [json.dumps(record).encode() for record in ([prediction, outcome], "?", prediction)]
    assert [
        (rejection.index, rejection.reason)
        for rejection in Engine([create_policy()]).process_records(records)
    ] == [
        (1, "bad_event"),
        (2, "after_outcome"),
    ]


def test_unknown_fields_and_brackets_in_strings_are_accepted():
    driver = EngineDriver(experts=["a"])
    assert (
        driver.send_record(create_event(time={"any": "thing"}, note="[" * 2000, score=float("nan")))[0].value
        == 1
    )


def test_value_that_the_loss_cannot_score_is_rejected():
    log_driver = EngineDriver(loss="log")
    log_driver.send_prediction(1, a=0, b=1, c=1.5)
    assert log_driver.send_outcome(1, 2) == []
    assert log_driver.send_outcome(1, 1)[0].value == 0.5
    percentage_driver = EngineDriver(loss="percentage")
    percentage_driver.send_round(1, 0, a=1)
    assert log_driver.rejection_reasons + percentage_driver.rejection_reasons == ["unscorable"] * 3


def test_expert_outside_the_experts_setting_is_rejected():
    driver = EngineDriver(experts=["a"])
    assert driver.send_prediction(1, a=1, b=9)[0].value == 1
    assert driver.rejection_reasons == ["unknown_expert"]


def test_misplaced_stream_is_rejected_with_the_placement_message():
    engine = Engine([create_policy()], placement=lambda name: "use another key" if name == "s" else None)
    [rejection] = engine.process_records([json.dumps(create_event(stream=name)).encode() for name in "st"])
    assert (rejection.reason, rejection.message, engine.list_stream_names()) == (
        "wrong_partition",
        "use another key",
        ["t"],
    )


def test_at_max_experts_a_new_expert_replaces_only_one_without_pending_predictions():
    driver = EngineDriver()
    driver.send_prediction(1, **{f"e{n}": 1 for n in range(limits.MAX_EXPERTS)})
    driver.send_prediction(2, new=1)
    assert driver.rejection_reasons == ["limit"]
    driver.send_outcome(1, 1)
    assert driver.send_round(2, 1, new=5)[0].weights == {"new": 1}
    assert driver.counts["retired"] == 1


def test_horizons_are_limited():
    driver = EngineDriver()
    driver.send_record([create_event(horizon=horizon) for horizon in range(limits.MAX_HORIZONS + 1)])
    assert driver.rejection_reasons == ["limit"]


@pytest.mark.parametrize("text", ["", "plain", "]" * 600, "[" * 600, '"' + "]" * 600, "\\", '\\"}' * 300])
@pytest.mark.parametrize("excess", [0, 1])
def test_brackets_in_strings_neither_hide_nesting_nor_count_as_it(text, excess):
    depth = limits.MAX_NESTING - 1 + excess
    head = json.dumps(create_event(note=text, wide=[[]] * 300))[:-1]
    record = f'{head},"deep":{"[" * depth}{"]" * depth}}}'.encode()
    assert [rejection.reason for rejection in Engine([create_policy()]).process_records([record])] == [
        "limit"
    ] * excess
