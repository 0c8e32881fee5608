"""Describes an engine's state as JSON data, and compares such data with a tolerance for floats."""

import json
import math
from dataclasses import asdict

import msgspec

RELATIVE_TOLERANCE = 1e-9
NEW_SCORE_FIELDS = ("accepted", "rejected_outcomes", "excluded_predictions", "offset")  # since release 0.1.0


def describe_scores(scorecard):
    """Return the fields that release 0.1.0 had. There `auto`, the only rule with an offset, had no bound."""
    fields = {name: value for name, value in asdict(scorecard).items() if name not in NEW_SCORE_FIELDS}
    return fields if scorecard.offset is None else fields | {"regret_bound": None}


def describe_engine(engine):
    """Return each series' scores, weights, pending rounds and muted experts, and the unpublished blends."""
    all_series = {}
    for name in engine.list_stream_names():
        stream = engine.describe_stream(name)
        for horizon in dict.fromkeys([None, *(series.horizon for series in stream.series)]):
            all_series[f"{name} {horizon}"] = {
                "scores": (scorecard := engine.get_scorecard(name, horizon)) and describe_scores(scorecard),
                "weights": engine.compute_weights(name, horizon),
                "pending": [round_.label for round_ in engine.iterate_rounds(name, horizon)],
                "muted": stream.muted,
            }
    engine.take_output()
    engine.preview_open_blends()
    open_blends = engine.take_output(encode=True).decode_blends()
    return json.loads(msgspec.json.encode({"tracks": all_series, "open": open_blends}))


def mask_computed_numbers(data):
    """Return JSON `data` without what the arithmetic of `auto` decides, which has changed since 0.1.0."""
    if isinstance(data, dict):
        return {
            key: mask_computed_numbers(value) for key, value in data.items() if key not in ("offset", "clip")
        }
    if isinstance(data, list):
        return list(map(mask_computed_numbers, data))
    return "number" if isinstance(data, float) else data


def assert_close(actual, expected, *, absolute_tolerance=1e-12, path="$"):
    """Assert that two JSON values are equal, except for rounding in floats. A failure names the `path`."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        assert actual.keys() == expected.keys(), f"{path}: keys {list(actual)}, expected {list(expected)}"
        for key, value in expected.items():
            assert_close(actual[key], value, absolute_tolerance=absolute_tolerance, path=f"{path}[{key!r}]")
    elif isinstance(expected, list) and isinstance(actual, list):
        for index, (item, value) in enumerate(zip(actual, expected, strict=False)):
            assert_close(item, value, absolute_tolerance=absolute_tolerance, path=f"{path}[{index}]")
        assert len(actual) == len(expected), f"{path}: {len(actual)} items, expected {len(expected)}"
    elif isinstance(expected, float) and isinstance(actual, float):
        is_close = math.isclose(actual, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=absolute_tolerance)
        assert is_close, f"{path}: {actual!r}, expected {expected!r}"
    else:
        assert actual == expected, f"{path}: {actual!r}, expected {expected!r}"
