"""An engine and a monitor, driven as a worker drives them, on a clock that the test moves."""

import json

from prometheus_client.parser import text_string_to_metric_families

from blendcast.engine import Engine
from blendcast.metrics import Monitor
from blendcast.metrics.exposition import render
from blendcast.settings import Settings


class Page:
    def __init__(self, text):
        self.samples = [one for family in text_string_to_metric_families(text) for one in family.samples]

    def by(self, label, name, **wanted):
        """A metric's values by one label, among the series that have the other labels."""
        return {
            one.labels.get(label): one.value
            for one in self.samples
            if one.name == f"blendcast_{name}" and wanted.items() <= one.labels.items()
        }

    def value(self, name, **wanted):
        [value] = self.by(None, name, **wanted).values()
        return value


class Watched:
    def __init__(self, partitions=1, metrics=(), groups=(), **defaults):
        self.now = 0.0
        fields = {"defaults": {"rule": "ewa", **defaults}, "metrics": dict(metrics), "groups": list(groups)}
        settings = Settings.model_validate(fields)
        self.monitor = Monitor(settings, lambda: self.now)
        self.monitor.joined = True
        self.engines = [Engine(settings.policies) for _ in range(partitions)]
        self.parts = [self.monitor.claim(number) for number in range(partitions)]
        for part in self.parts:
            part.restored()

    def send(self, events, partition=0):
        engine = self.engines[partition]
        engine.process_records([json.dumps(event).encode() for event in events])
        self.parts[partition].committed(engine.take_output().counts, 0.004, [])

    def wait(self, seconds):
        self.now += seconds
        self.monitor.beat()

    def page(self):
        """Once the surveys have had ample time."""
        for _ in range(200):
            self.wait(30)
            for engine, part in zip(self.engines, self.parts, strict=True):
                part.publish(part.survey(engine))
        return self.page_now()

    def page_now(self):
        return Page(render(self.monitor).decode())


def play(stream, round_, outcome, horizon=None, **values):
    return [
        {"type": "prediction", "stream": stream, "round": round_, "horizon": horizon, "values": values},
        {"type": "outcome", "stream": stream, "round": round_, "value": outcome},
    ]


def season(stream, rounds, **values):
    """Each expert always says the same, and the outcome is 0."""
    return [event for round_ in range(rounds) for event in play(stream, round_, 0, **values)]
