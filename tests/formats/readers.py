"""Loads an engine from each file of a format sample."""

import gzip
from pathlib import Path

import msgspec

from blendcast.engine import Engine, load_engine, parse_policies
from blendcast.kafka.checkpoint import parse_metadata
from blendcast.recording.reader import FinalState, read_entries

SAMPLES_DIRECTORY = Path(__file__).parent / "samples"


def read_state_records(sample):
    return msgspec.msgpack.decode(gzip.decompress((sample / "state-topic.msgpack.gz").read_bytes()))


def load_state_topic(sample):
    records = read_state_records(sample)
    checkpoint, settings_changes = parse_metadata(records)
    engine = Engine(parse_policies(settings_changes[-1].policies))
    engine.import_streams(records.items(), checkpoint.clock_ms)
    return engine


def load_state_file(sample):
    return load_engine((sample / "saved.state").read_bytes())


def load_recording_checkpoint(sample):
    entries = read_entries(sample / "recording.jsonl.gz")
    [final_state] = (entry for entry in entries if isinstance(entry, FinalState))
    return load_engine(final_state.state)
