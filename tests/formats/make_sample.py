"""Writes a format sample from a real worker. It never replaces one.

python -m tests.formats.make_sample version-N
"""

import gzip
import json
import random
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from blendcast.engine import save_engine
from blendcast.learning.rules import RULES
from blendcast.local.broker import Broker
from blendcast.local.worker import WorkerProcess
from tests.formats.description import describe_engine
from tests.formats.readers import SAMPLES_DIRECTORY, load_state_topic

INPUT_TOPIC = "blendcast.events"
STATE_TOPIC = "blendcast.state"
GROUPS = {
    **{rule: {"rule": rule} for rule in RULES},
    "fixed ewa": {"rule": "ewa", "eta": 0.1},
    "fixed prod": {"rule": "prod", "eta": 0.1, "loss_bound": 100},
    "settling": {"settle": "52w"},
    "several pieces": {"rule": "ewa"},
    "relearned": {"rule": "ewa"},
}
CHANGED_GROUPS = GROUPS | {"relearned": {"rule": "mlpol"}}


def create_prediction(stream, round_label, values, **fields):
    return {"type": "prediction", "stream": stream, "round": round_label, "values": values, **fields}


def create_outcome(stream, round_label, value):
    return {"type": "outcome", "stream": stream, "round": round_label, "value": value}


def generate_group_events(round_numbers):
    """Yield events for one stream in each group, with a sleeping expert and two pending rounds."""
    for number in round_numbers:
        for stream in (name for name in GROUPS if name != "several pieces"):
            values = {
                "a": number + 0.3 * (number % 3),
                "b": number - 2.0,
                "c": None if number % 4 else number + 1,
            }
            yield create_prediction(stream, number, values)
            if number >= 2:
                yield create_outcome(stream, number - 2, number - 2.0)


def generate_trained_stream(stream, expert_count, round_count, levels=(), **fields):
    """Yield `round_count` learned rounds, one pending round, and one held blend with a clipped prediction."""
    rng = random.Random(stream)

    def predict(number, errors):
        values = {}
        for index, error in enumerate(errors):
            center = round(50 + number % 7 + error, 1)
            values[f"e{index}"] = {level: center + 8 * (level - 0.5) for level in levels} or center
        return create_prediction(stream, number, values, **fields)

    for number in range(round_count + 2):
        yield predict(number, [rng.gauss(1, 1 + index % 4) for index in range(expert_count)])
        if number < round_count:
            yield create_outcome(stream, number, 50 + number % 7)
    yield predict(round_count + 2, [0.5, -0.5, 60])
    yield create_outcome(stream, round_count, 50 + round_count % 7)


def generate_special_events():
    """Yield events for each feature of the state format that the group streams do not use."""
    yield from generate_trained_stream("trained points", 4, 150)
    yield from generate_trained_stream("trained quantiles", 4, 80, (0.1, 0.5, 0.9), horizon="1d")
    yield from generate_trained_stream("over 64 experts", 70, 8)
    # The pending rounds then have fewer experts than the model.
    yield from generate_trained_stream("narrow rounds", 4, 10)
    yield create_prediction("narrow rounds", 13, {f"e{index}": 50 + index for index in range(6)})
    # One page of these rounds exceeds the size of a piece.
    wide_values = {f"e{index}": {level / 10: level for level in range(1, 10)} for index in range(66)}
    yield from (create_prediction("several pieces", f"request {number}", wide_values) for number in range(66))
    yield create_outcome("several pieces", "request 0", 0.5)
    yield {"type": "mute", "stream": "ewa", "expert": "b"}
    yield {"type": "guess", "stream": "invalid"}


def send_events(bootstrap, events):
    """Write `events` to the input topic, and return its end offset."""
    offsets = []
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
    for event in events:
        producer.produce(
            INPUT_TOPIC,
            key=event["stream"],
            value=json.dumps(event),
            on_delivery=lambda _, message: offsets.append(message.offset()),
        )
    producer.flush()
    return max(offsets) + 1


def create_consumer(bootstrap):
    options = {"group.id": "blendcast", "enable.auto.commit": False, "enable.partition.eof": True}
    return closing(Consumer({"bootstrap.servers": bootstrap, **options}))


def run_worker(bootstrap, groups, events, *flags):
    """Start a worker with `groups` and `flags`, send `events`, and stop it once it has processed them."""
    lines = ["[kafka]", "partitions = 1", "[defaults]", 'wait = "52w"']
    for name, settings in groups.items():
        lines.append("[[groups]]")
        lines += [f"{key} = {json.dumps(value)}" for key, value in {"match": name, **settings}.items()]
    with TemporaryDirectory() as directory, create_consumer(bootstrap) as consumer:
        config_path = Path(directory, "blendcast.toml")
        config_path.write_text("\n".join(lines))
        with WorkerProcess(bootstrap, "--config", str(config_path), *flags) as worker:
            worker.wait_until_ready()
            end_offset = send_events(bootstrap, events)
            while consumer.committed([TopicPartition(INPUT_TOPIC, 0)])[0].offset < end_offset:
                worker.check()
                time.sleep(0.2)
            assert worker.stop() == 0


def read_state_topic(bootstrap):
    """Return the last value of each key that is not deleted."""
    records = {}
    with create_consumer(bootstrap) as consumer:
        consumer.assign([TopicPartition(STATE_TOPIC, 0, OFFSET_BEGINNING)])
        while not (message := consumer.poll(60)).error():
            records[message.key()] = message.value()
    return {key: value for key, value in records.items() if value is not None}


def write_recording(bootstrap, path, *flags):
    command = [sys.executable, "-m", "blendcast", "record", "--bootstrap", bootstrap, "--out", path]
    subprocess.run([*command, *flags], check=True)


def write_sample(bootstrap, sample):
    run_worker(bootstrap, GROUPS, generate_group_events(range(6)))

    # Deleting input that no worker has read makes a gap.
    ticks = [{"type": "tick", "stream": "ticks"}] * 3
    gap_end = TopicPartition(INPUT_TOPIC, 0, send_events(bootstrap, ticks))
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.delete_records([gap_end])[gap_end].result()
    run_worker(bootstrap, GROUPS, ticks, "--force-resume")
    write_recording(bootstrap, sample / "recording-after-gap.jsonl.gz")

    # A change of settings widens every pending round, so the special events come after the last one.
    with TemporaryDirectory() as directory:
        first_recording = Path(directory, "first.jsonl")
        write_recording(bootstrap, first_recording, "--live")
        events = [*generate_group_events(range(6, 12)), *generate_special_events()]
        run_worker(bootstrap, CHANGED_GROUPS, events, "--relearn")
        write_recording(bootstrap, sample / "recording.jsonl.gz", "--after", first_recording)

    records = msgspec.msgpack.encode(read_state_topic(bootstrap))
    (sample / "state-topic.msgpack.gz").write_bytes(gzip.compress(records))
    engine = load_state_topic(sample)
    (sample / "saved.state").write_bytes(save_engine(engine))
    (sample / "expected.json").write_text(json.dumps(describe_engine(engine)) + "\n")


if __name__ == "__main__":
    sample_directory = SAMPLES_DIRECTORY / sys.argv[1]
    sample_directory.mkdir()
    with Broker() as broker:
        write_sample(broker.bootstrap, sample_directory)
