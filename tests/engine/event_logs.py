"""Random logs of disordered events, strategies for their settings, and a stand-in for the state topic."""

import random

from hypothesis import strategies as st

from blendcast.engine import Engine
from tests.engine.driver import START_MS, create_policy, encode_record

SEEDS = st.integers(0, 2**32)
SETTINGS = st.fixed_dictionaries(
    {
        "experts": st.sampled_from([None, None, ["a", "b", "c"]]),
        "late": st.sampled_from(["revise", "ignore"]),
        "settle": st.sampled_from([None, "20s"]),
        "expire": st.sampled_from([None, "5s", "50s"]),
        "max_pending": st.sampled_from([1000, 2]),
        "remember": st.sampled_from([128, 2]),
        "retire_after": st.sampled_from([1000, 2]),
        "intervals": st.sampled_from([[], [80], [50, 95]]),
        "forget_after": st.sampled_from([None, "40s"]),
    }
)
POLICIES = st.builds(
    lambda rule, settings: create_policy(rule=rule, **settings), st.sampled_from(["mlpol", "auto"]), SETTINGS
)
CONTROL_TYPES = ("mute", "unmute", "retire", "reset", "delete")


def draw_value(rng, has_quantiles, null_probability):
    if rng.random() < null_probability:
        return None
    if not has_quantiles:
        return rng.randrange(9)
    return {level: rng.randrange(9) for level in rng.sample(["0.1", "0.5", "0.9"], rng.randint(1, 3))}


def create_events(seed, *, length=200, has_controls=True, has_history=True, null_probability=0.1):
    """Return `length` pairs of a timestamp and an event, for three streams."""
    rng = random.Random(seed)
    time_ms = START_MS
    timed_events = []
    for index in range(length):
        time_ms += rng.choice([0, 0, 0, 0, 500, 3000, 3000, 45_000 * (index % 9 == 0)])
        stream = rng.choice(["points", "points", "dates", "quantiles"])
        label = index // 20 + rng.randrange(3)
        event = {"stream": stream, "round": f"2027-01-{label + 1:02}" if stream == "dates" else label}
        values = {
            name: draw_value(rng, stream == "quantiles", null_probability) for name in rng.sample("abc", 3)
        }
        draw = rng.random()
        if draw < 0.5:
            event |= {"type": "prediction", "expert": rng.choice("aabbccde"), "value": values["a"]}
        elif draw < 0.8:
            event |= {"type": "prediction", "values": values}
        elif draw < 0.96 or not has_controls:
            event |= {"type": "outcome", "value": rng.randrange(3)}
        else:
            event |= {"type": rng.choice(CONTROL_TYPES), "expert": rng.choice("ac")}
        if stream == "dates":
            event["history"] = has_history and rng.random() < 0.4
            if event["type"] == "prediction":
                event["horizon"] = rng.choice([None, 1, 2])
        timed_events.append((time_ms, event))
    return timed_events


def create_log(seed, **options):
    """Return the pairs of `create_events`, with each event encoded as a record."""
    return [(time_ms, encode_record(event)) for time_ms, event in create_events(seed, **options)]


class StateTopic:
    """The latest value of each key, as a compacted topic holds it."""

    def __init__(self):
        self.records = {}

    def write_snapshots(self, engine):
        """Store the changes of every dirty stream of `engine`, and return the number of bytes written."""
        byte_count = 0
        for stream_name, _ in engine.list_dirty_streams(engine.dirty_count):
            for key, value in engine.write_snapshot(stream_name, 0):
                if value is None:
                    del self.records[key]
                else:
                    self.records[key] = value
                    byte_count += len(value)
        return byte_count

    def restore_engine(self, original, rng):
        """Return a new engine with the settings and clock of `original`, from the records in random order."""
        engine = Engine(original.policies)
        engine.import_streams(rng.sample(sorted(self.records.items()), len(self.records)), original.clock)
        return engine
