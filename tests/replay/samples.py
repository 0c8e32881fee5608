"""Input tables for the tests of replay and of the report."""

from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from blendcast.tables.events import iterate_events
from blendcast.tables.reading import read_table

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "load.csv"
NIXTLA_DIRECTORY = EXAMPLE_PATH.parent / "nixtla"


def make_frame(seed=0, round_count=60, scale=1.0):
    """Return one stream with the experts a to d, whose errors have standard deviations 1 to 4."""
    rng = np.random.default_rng(seed)
    outcomes = rng.normal(size=round_count)
    experts = {
        name: scale * (outcomes + rng.normal(0, deviation, round_count))
        for deviation, name in enumerate("abcd", 1)
    }
    return pl.DataFrame({"round": np.arange(round_count), "outcome": scale * outcomes, **experts})


def encode_as_events(source):
    """Return the table at `source` as JSON Lines of events."""
    return msgspec.json.Encoder().encode_lines(iterate_events(read_table(source)))
