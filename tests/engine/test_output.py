"""The JSON that the engine assembles, and the columns beside it."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blendcast.engine import BLEND_REASON_NAMES, Blend, Engine
from tests.engine.driver import EngineDriver, create_prediction
from tests.engine.event_logs import POLICIES, SEEDS, create_log

NAMES = st.text(st.characters(codec="utf-8"), min_size=1, max_size=6) | st.sampled_from(
    ['"', "\\", "a,b", "\x00" * 256, "😀" * 256, "</script>", "\u2028", "null"]
)
LABELS = NAMES | st.integers(-(2**63), 2**64 - 1)
NUMBERS = st.floats(-1e100, 1e100) | st.sampled_from([-0.0, 5e-324, 1e16, 1e-7])
LEVELS = st.sampled_from([1e-9, 1e-5, 0.025, 0.5, 0.999999999])


def build_blends_from_columns(output):
    """Return the blends of `output` without reading its JSON."""
    blends = []
    level_start = 0
    weight_start = 0
    missing_start = 0
    interval_start = 0
    for row in output.blends:
        fields = {"value": {}, "weights": {}, "offset": {}}
        for level, value, offset, weight_end in output.levels[level_start : row.level_end].tolist():
            experts = [
                output.expert_names[symbol] for symbol in output.weight_experts[weight_start:weight_end]
            ]
            fields["value"][level] = value
            fields["weights"][level] = dict(
                zip(experts, output.weights[weight_start:weight_end].tolist(), strict=True)
            )
            if offset:
                fields["offset"][level] = offset
            weight_start = weight_end
        missing = [
            output.expert_names[symbol] for symbol in output.missing_experts[missing_start : row.missing_end]
        ]
        intervals = output.intervals[interval_start : row.interval_end].tolist()
        blends.append(
            Blend(
                stream=output.stream_names[row.stream],
                round=output.labels[row.label],
                revision=int(row.revision),
                reason=BLEND_REASON_NAMES[row.reason],
                horizon=output.labels[row.horizon] if row.horizon >= 0 else None,
                missing=missing or None,
                intervals={percent: (low, high) for percent, low, high in intervals} or None,
                **{name: by_level.get(0.0, by_level or None) for name, by_level in fields.items()},
            )
        )
        level_start = row.level_end
        missing_start = row.missing_end
        interval_start = row.interval_end
    return blends


def assert_json_matches_columns(output):
    blends = build_blends_from_columns(output)
    assert blends
    assert output.records.list_values() == list(map(msgspec.json.encode, blends))
    assert output.decode_blends() == blends
    offsets = output.records.offsets
    keys = [output.records.data[start:end].tobytes() for start, end in offsets[:-1].reshape(-1, 2)]
    assert keys == [blend.stream.encode() for blend in blends]


@settings(max_examples=20)
@given(POLICIES, SEEDS)
def test_json_of_random_logs_equals_the_encoding_of_blend(policy, seed):
    engine = Engine([policy])
    for time_ms, record in create_log(seed):
        engine.process_records([record], time_ms)
    assert_json_matches_columns(engine.take_output(encode=True))


@given(
    NAMES,
    LABELS,
    st.none() | LABELS,
    st.dictionaries(NAMES, NUMBERS, min_size=1, max_size=3)
    | st.dictionaries(NAMES, st.dictionaries(LEVELS, NUMBERS, min_size=1), min_size=1, max_size=3),
    NAMES,
)
def test_json_with_unusual_names_and_numbers_equals_the_encoding_of_blend(
    stream, label, horizon, values, missing_expert
):
    driver = EngineDriver(experts=list(values | {missing_expert: None}))
    prediction = create_prediction(label, values, stream=stream, horizon=horizon)
    [blend] = driver.send_record([prediction, {"type": "delete", "stream": stream}])
    assert (blend.stream, blend.round, blend.horizon) == (stream, label, horizon)
    assert_json_matches_columns(driver.last_output)


@pytest.mark.parametrize("settings", [{}, {"rule": "mlpol"}, {"rule": "auto"}], ids=str)
@pytest.mark.parametrize("magnitude", [5e-324, 1e154, 1.7e308])
@pytest.mark.parametrize("has_quantiles", [False, True])
def test_blends_of_extreme_values_are_finite(settings, magnitude, has_quantiles):
    driver = EngineDriver(**settings)
    blends = []
    for label, outcome in enumerate([magnitude, -magnitude, 0, 1, magnitude, 1]):
        values = {"a": magnitude, "b": -magnitude, "c": label}
        if has_quantiles:
            values = {expert: {0.1: value, 0.9: -value} for expert, value in values.items()}
        blends += driver.send_round(label, outcome, **values)
    assert len(blends) == 6
    json.dumps(msgspec.to_builtins(blends), allow_nan=False)
    assert b"null" not in msgspec.json.encode(blends)
