"""A short run of the endurance benchmark."""

import pytest

from benchmarks.endurance import VARIANTS, endure, has_endured


@pytest.mark.parametrize("name", VARIANTS)
def test_long_beaten_expert_returns_and_nothing_overflows(name):
    ending = endure(VARIANTS[name], 200_000)
    assert ending.rounds == 200_000
    assert has_endured(name, ending)
