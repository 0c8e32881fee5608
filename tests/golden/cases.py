"""The format of the golden outputs: event logs, each with what release 0.1.0 made of it.

The commit that added the data file also has its generator, which runs only on that release.
"""

from compression import zstd
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

DATA_PATH = Path(__file__).parent / "release-0.1.0.msgpack.zst"


class Situation(StrEnum):
    """Input whose handling differs between release 0.1.0 and later releases."""

    UNMATCHED_OUTCOME = "unmatched_outcome"
    UNORDERED_INTEGER_ROUND = "unordered_integer_round"
    RESET = "reset"
    OUTCOME_WITH_HORIZON = "outcome_with_horizon"
    LAST_EXPERT_RETIRED = "last_expert_retired"
    PERIOD_LABEL = "period_label"  # a month, an ISO week or a quarter


class EngineOutput(msgspec.Struct):
    """The result of processing a sequence of inputs. Each index counts records from the start of the log."""

    blends: list[tuple[int, str]]  # the index of the record that published the blend, and its JSON
    rejections: list[tuple[int, str, str]]  # record index, reason and message
    counters: dict[str, int]  # without those that are 0
    state: bytes  # the state file after the last input
    description: dict[str, Any]  # from `describe_engine`, after the last input


class GoldenCase(msgspec.Struct):
    """An event log. `first_half` and `second_half` are the outputs before and from `middle_index`."""

    seed: int
    rule: str  # of every group
    policies: str  # a JSON array with every default written out; the last policy is the default group
    inputs: list[tuple[int, bytes]]  # timestamp in milliseconds (0 for none) and record
    situations: list[Situation]
    # Release 0.1.0 miscounts `silent_rounds` after this. Such logs never reach `retire_after`.
    adds_level_to_model: bool
    middle_index: int
    first_half: EngineOutput
    second_half: EngineOutput


def read_cases():
    return msgspec.msgpack.decode(zstd.decompress(DATA_PATH.read_bytes()), type=list[GoldenCase])


def write_cases(cases):
    DATA_PATH.write_bytes(zstd.compress(msgspec.msgpack.encode(cases), level=22))
