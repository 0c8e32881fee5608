"""`EngineDriver`, which sends events to an engine one record at a time, and constructors for events."""

import json
from collections import Counter

from blendcast.engine import Engine, Policy
from blendcast.engine.policy import parse_duration

START_MS = 1_800_000_000_000


def create_policy(**settings):
    """Return a policy with `settings`. Without a `rule`, it is EWA with a learning rate of 1."""
    return Policy(**({} if "rule" in settings else {"rule": "ewa", "eta": 1.0}) | settings)


def create_prediction(label, values, **fields):
    return {"type": "prediction", "stream": "s", "round": label, "values": values, **fields}


def create_outcome(label, value, **fields):
    return {"type": "outcome", "stream": "s", "round": label, "value": value, **fields}


def create_rounds(labels, **fields):
    """Return a prediction and an outcome for each of `labels`. Expert a is exact, and b is not."""
    return [
        event
        for label in labels
        for event in (
            create_prediction(label, {"a": 1, "b": 3}, **fields),
            create_outcome(label, 1, **fields),
        )
    ]


def encode_record(record):
    return record if isinstance(record, bytes) else json.dumps(record).encode()


class EngineDriver:
    """Each method that sends a record returns the blends that the record caused."""

    def __init__(self, **settings):
        self.settings = settings
        self.engine = Engine([create_policy(**settings)])
        self.time_ms = START_MS
        self.counts = Counter()
        self.rejections = []
        self.last_output = None

    @property
    def rejection_reasons(self):
        return [rejection.reason for rejection in self.rejections]

    def send_prediction(self, label, *, stream="s", horizon=None, history=False, **values):
        """Send the experts' `values`. A single one is sent as `expert` and `value`."""
        event = create_prediction(label, values, stream=stream, horizon=horizon, history=history)
        if len(values) == 1:
            [(event["expert"], event["value"])] = event.pop("values").items()
        return self.send_record(event)

    def send_outcome(self, label, value, **fields):
        return self.send_record(create_outcome(label, value, **fields))

    def send_round(self, label, outcome, **values):
        return self.send_prediction(label, **values) + self.send_outcome(label, outcome)

    def send_control(self, control_type, **fields):
        return self.send_record({"type": control_type, "stream": "s", **fields})

    def advance_clock(self, duration):
        self.time_ms += parse_duration(duration)
        return self.send_record({"type": "tick"})

    def send_record(self, record):
        """Send `record`, which is bytes, an event or a list of events."""
        self.rejections += self.engine.process_records([encode_record(record)], self.time_ms)
        return self.take_blends()

    def reconfigure(self, *, relearn=False, **changes):
        """Apply `changes` to the settings."""
        self.settings = self.settings | changes
        list(self.engine.reconfigure([create_policy(**self.settings)], relearn=relearn))
        return self.take_blends()

    def take_blends(self):
        self.last_output = self.engine.take_output(encode=True)
        self.counts.update(self.last_output.counts.to_dict())
        return self.last_output.decode_blends()

    def get_scorecard(self, horizon=None):
        return self.engine.get_scorecard("s", horizon)

    def list_pending_labels(self, stream="s", horizon=None):
        return [round_.label for round_ in self.engine.iterate_rounds(stream, horizon)]


def create_warm_driver(**settings):
    """Return a driver whose experts a and b have had equal losses in round 0."""
    driver = EngineDriver(**settings)
    driver.send_round(0, 0, a=0, b=0)
    return driver
