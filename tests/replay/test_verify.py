"""`--verify` on recordings that need no broker. tests/admin verifies those of a running service."""

import json
from pathlib import Path

import pytest

from blendcast.engine import Engine, Policy, save_engine
from blendcast.recording import frames
from blendcast.recording.writer import create_recording, encode_state

EVENT = b'{"type":"prediction","stream":"s","round":1,"values":{"a":1,"b":2},"time":1000}'


def write_recording(*, blend_value, is_release_0_1=False):
    """Write a recording of one event, whose live blend has `blend_value`. The right value is 1.5."""
    path = Path("recording.jsonl")
    engine = Engine([Policy(rule="mean", experts=("a", "b"))])
    ranges = [frames.PartitionRange(0, 0, 1)]
    with create_recording(
        path, topic="input", partition_count=1, partitioner="murmur2", ranges=ranges, stream_patterns=()
    ) as writer:
        writer.write_lines(0, b"".join(encode_state(save_engine(engine), frames.Start())))
        engine.process_records([EVENT], 1000)
        [blend] = engine.take_output(encode=True).records.list_values()
        writer.write_lines(0, b"%b\n%b\n" % (EVENT, blend.replace(b"1.5", b"%r" % blend_value)))
        writer.write_lines(0, b"".join(encode_state(save_engine(engine), frames.Checkpoint(1, 0, {}))))
    if is_release_0_1:
        header_line, other_lines = path.read_text().split("\n", 1)
        header = {key: value for key, value in json.loads(header_line).items() if key != "release"}
        path.write_text(json.dumps(header | {"version": 1}, separators=(",", ":")) + "\n" + other_lines)
    return path


@pytest.mark.parametrize("is_release_0_1", [False, True])
def test_equal_blends_are_verified_whatever_the_release(run_replay, is_release_0_1):
    path = write_recording(blend_value=1.5, is_release_0_1=is_release_0_1)
    assert "1 events gave the 1 live blends" in run_replay(path, "--verify")


def test_difference_names_the_field(run_replay):
    with pytest.raises(SystemExit, match=r"differs at line 6 .* value was 1.75 live, and is 1.5"):
        run_replay(write_recording(blend_value=1.75), "--verify")


def test_difference_from_another_release_is_refused_with_its_name(run_replay):
    with pytest.raises(SystemExit, match=r"cannot verify .* verify it with release 0\.1\.0"):
        run_replay(write_recording(blend_value=1.75, is_release_0_1=True), "--verify")
