"""What any release stored opens whole. Samples never change: a failure here calls for a migration."""

import json

import pytest

from blendcast.engine import FORMAT_VERSION, Engine
from blendcast.kafka.checkpoint import parse_metadata
from blendcast.recording import frames
from blendcast.recording.reader import read_entries, read_records
from blendcast.replay.states import read_recorded_policies
from tests.formats.description import assert_close, describe_engine, mask_computed_numbers
from tests.formats.readers import (
    SAMPLES_DIRECTORY,
    load_recording_checkpoint,
    load_state_file,
    load_state_topic,
    read_state_records,
)

EXTENDED_SAMPLE = SAMPLES_DIRECTORY / "version-1-extended"


def assert_matches_sample(engine, sample, *, is_relearned=False):
    """Compare `engine` with the description in `sample`.

    `auto` has changed since format 1, so of its numbers only those that were stored are compared. With
    `is_relearned`, none was.
    """

    def mask_auto_numbers(description):
        if not sample.name.startswith("version-1"):
            return description
        for key, series in description["tracks"].items():
            if key.rpartition(" ")[0] in auto_streams and series["scores"]:
                del series["scores"]["regret_bound"]
                if is_relearned:
                    description["tracks"][key] = mask_computed_numbers(series)
        description["open"] = [
            mask_computed_numbers(blend) if blend["stream"] in auto_streams else blend
            for blend in description["open"]
        ]
        return description

    auto_streams = {
        name for name in engine.list_stream_names() if engine.describe_stream(name).policy.rule == "auto"
    }
    expected = json.loads((sample / "expected.json").read_text())
    assert_close(mask_auto_numbers(describe_engine(engine)), mask_auto_numbers(expected))


@pytest.mark.parametrize("sample", sorted(SAMPLES_DIRECTORY.iterdir()), ids=lambda sample: sample.name)
@pytest.mark.parametrize("load_sample", [load_state_topic, load_state_file, load_recording_checkpoint])
def test_sample_loads_to_expected_state(sample, load_sample):
    assert_matches_sample(load_sample(sample), sample)


def test_recorded_events_replay_to_expected_state():
    sample = SAMPLES_DIRECTORY / "version-1"
    recording = sample / "recording.jsonl.gz"
    engine = Engine(read_recorded_policies(recording))
    for chunk in read_records(recording):
        engine.process_records(chunk.lines)
    assert_matches_sample(engine, sample, is_relearned=True)


def test_stored_settings_changes_keep_after_gap_and_relearn():
    """A renamed field that has a default would decode as that default."""
    _, settings_changes = parse_metadata(read_state_records(EXTENDED_SAMPLE))
    assert [change.after_gap for change in settings_changes] == [False, True, False]
    assert [change.relearn for change in settings_changes] == [False, False, True]


def test_recording_frames_keep_relearn_and_obstacle():
    recorded_frames = read_entries(EXTENDED_SAMPLE / "recording.jsonl.gz")
    assert [frame.relearn for frame in recorded_frames if isinstance(frame, frames.Settings)] == [False, True]
    header, *_ = read_entries(EXTENDED_SAMPLE / "recording-after-gap.jsonl.gz")
    assert "has expired" in header.ranges[0].unverifiable_reason


def test_every_format_version_has_a_sample():
    newest_version = max(FORMAT_VERSION, frames.FORMAT_VERSION)
    for version in range(1, newest_version + 1):
        assert (SAMPLES_DIRECTORY / f"version-{version}").is_dir()


def test_held_blend_that_was_clipped_can_be_recomputed_without_clip():
    lines = (
        line for _, lines, _, _ in read_records(EXTENDED_SAMPLE / "recording.jsonl.gz") for line in lines
    )
    events = [event for event in map(json.loads, lines) if event.get("stream") == "trained points"]
    open_blends = describe_engine(load_state_file(EXTENDED_SAMPLE))["open"]
    [blend] = [blend for blend in open_blends if blend["stream"] == "trained points"]
    weighted_sum = sum(
        blend["weights"][expert] * prediction
        for event in events
        if event["round"] == blend["round"]
        for expert, prediction in event["values"].items()
    )
    assert weighted_sum + blend["offset"] == pytest.approx(blend["value"])
