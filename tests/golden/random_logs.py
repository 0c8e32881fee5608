"""Random settings and events for the golden outputs. Nothing here uses the engine."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone

from tests.golden.cases import Situation

STEP_MS = 1000
EXPERT_NAMES = ("a", "b", "c", "d", "é", "f")
LEVEL_SETS = ((0.1, 0.5, 0.9), (0.1, 0.9), (0.25, 0.5, 0.75), (0.5,))

# For each rule, the combinations of tuning settings that the logs use.
RULE_VARIANTS = {
    "auto": [{}],
    "ewa": [{}, {"eta": 0.5, "loss_bound": 20}, {"eta": 0.1, "gradient": True}, {"half_life": 5}],
    "prod": [{}, {"eta": 0.3, "loss_bound": 50}, {"gradient": False}, {"half_life": 5}],
    "mlpol": [{}, {"gradient": False}, {"half_life": 4}],
    "mlewa": [{}, {"gradient": False}, {"half_life": 4}],
    "boa": [{}, {"gradient": False}, {"half_life": 6}],
    "fixed-share": [{}, {"alpha": 0.1}, {"eta": 0.2, "alpha": 0.05}, {"gradient": False}],
    "ridge": [{}, {"penalty": 2.0}, {"half_life": 8}],
    "ogd": [{}, {"simplex": False}, {"alpha": 0.7}, {"half_life": 5}],
    "mean": [{}],
    "median": [{}],
}
# Each setting with the probability that a group has it, and its values.
OPTIONAL_SETTINGS = {
    "wait": (0.85, ["150ms", "400ms", "1s", "2500ms"]),
    "late": (0.3, ["ignore"]),
    "settle": (0.3, ["300ms", "1500ms", "4s"]),
    "expire": (0.3, ["800ms", "3s", "6s"]),
    "max_pending": (0.25, [1, 2, 3, 5, 8]),
    "remember": (0.4, [1, 2, 3, 6]),
    "retire_after": (0.4, [1, 2, 4]),
    "forget_after": (0.3, ["4s", "8s", "off"]),
}
MALFORMED_RECORDS = (
    b"",
    b"not json",
    b'{"type":"prediction","stream":"s"',
    b"\xff\xfe{}",
    b"42",
    b"[]",
    b'[{"type":"tick"},7]',
    b"[" * 300 + b"]" * 300,
    b'{"type":"guess","stream":"s"}',
    b'{"stream":"s","round":1,"value":1}',
    b'{"type":"prediction","stream":"","round":1,"expert":"a","value":1}',
    b'{"type":"delete","stream":"unknown"}',
)
INVALID_PREDICTION_FIELDS = (
    {},
    {"expert": "a"},
    {"values": {}},
    {"expert": "a", "value": "12"},
    {"expert": "a", "value": math.inf},
    {"expert": "", "value": 0.5},
    {"expert": "x" * 257, "value": 0.5},
    {"expert": "a", "value": {"1.5": 0.5}},
    {"values": {"a": math.nan, "b": None}},
    {"expert": "a", "value": 0.5, "round": 1.5},
    {"expert": "a", "value": 0.5, "round": 2**70},
    {"expert": "a", "value": 0.5, "horizon": ""},
)


@dataclass
class Expert:
    name: str
    first_step: int
    last_step: int
    bias: float
    noise: float
    levels: tuple[float, ...]  # empty for point predictions


def create_group(rng, rule, name):
    """Return the settings of a group that takes the streams whose names start with `name`."""
    group = {"name": name, "match": f"{name}/*", "rule": rule, **rng.choice(RULE_VARIANTS[rule])}
    if rule != "ridge" and rng.random() < 0.5:
        group["loss"] = rng.choice(["absolute", "percentage", "pinball", "log"])
    if group.get("loss") == "pinball":
        group["quantile"] = rng.choice([0.2, 0.5, 0.9])
    if rule not in ("mlpol", "median") and rng.random() < 0.3:
        group["prior"] = {"a": 3.0, "c": 0.5}
    if rng.random() < 0.3:
        group["experts"] = list(EXPERT_NAMES[: rng.randint(2, 4)])
    for setting, (probability, values) in OPTIONAL_SETTINGS.items():
        if rng.random() < probability:
            group[setting] = rng.choice(values)
    return group


class StreamSimulator:
    """Generates the events of one stream, with one round for each step of `STEP_MS`.

    The situations in `situations` are made frequent. Others can still arise by chance.
    """

    def __init__(self, rng, name, group, step_count, situations):
        self.rng = rng
        self.name = name
        self.step_count = step_count
        self.situations = situations
        self.is_probability = group.get("loss") == "log"
        self.label_kind = rng.choice(["integer", "integer", "sparse integer", "date", "instant", "text"])
        if Situation.PERIOD_LABEL in situations:
            self.label_kind = rng.choice(["month", "week", "quarter"])
        elif Situation.UNORDERED_INTEGER_ROUND in situations:
            self.label_kind = "integer"
        self.horizons = rng.choice([[None]] * 6 + [[1, 2], ["1h", "2h"], [None, 3]])
        self.history_step_count = rng.choice([0, 0, 0, 3, 6])
        self.outcome_delay_steps = rng.choice([0, 0, 1, 2, 4])
        self.pause_step = rng.choice([math.inf, rng.randrange(step_count)])
        self.irregularity = rng.choice([0.0, 0.05, 0.1, 0.2])  # the probability of each kind of irregularity
        self.combined_probability = rng.choice([0.0, 0.5, 1.0])  # of `values` instead of `expert` and `value`
        self.experts = self._create_experts(group)
        self.targets = [rng.gauss(20 + step / 4, 3) for step in range(step_count + len(self.horizons))]
        self.events = []

    def generate_events(self):
        """Return (time in milliseconds, event) pairs, in no order."""
        for step in range(self.step_count):
            for lead, horizon in enumerate(self.horizons):
                self._add_predictions(step, step + lead, horizon)
            self._add_outcomes(step)
            self._add_controls(step)
            if self._is_irregular():
                fields = self.rng.choice(INVALID_PREDICTION_FIELDS)
                self._add_event(step, 0, type="prediction", **{"round": self._format_label(step), **fields})
        return self.events

    def _create_experts(self, group):
        rng = self.rng
        has_quantiles = group["rule"] != "ridge" and rng.random() < 0.25
        expert_count = rng.randint(1, 3) if has_quantiles else rng.randint(2, 6)
        if Situation.LAST_EXPERT_RETIRED in self.situations:
            expert_count = 1
        common_levels = rng.choice(LEVEL_SETS)
        experts = []
        for index, name in enumerate(EXPERT_NAMES[:expert_count]):
            levels = common_levels if rng.random() < 0.6 else rng.choice(LEVEL_SETS)
            is_temporary = index > 0 and rng.random() < 0.3
            experts.append(
                Expert(
                    name=name,
                    first_step=rng.randrange(self.step_count) if index > 1 and rng.random() < 0.5 else 0,
                    last_step=rng.randrange(self.step_count // 2) if is_temporary else self.step_count,
                    bias=rng.gauss(0, 1),
                    noise=rng.uniform(0.3, 3),
                    levels=levels if has_quantiles else (),
                )
            )
        return experts

    def _is_irregular(self, factor=1.0):
        return self.rng.random() < self.irregularity * factor

    def _is_provoked(self, situation):
        return situation in self.situations and self.rng.random() < 0.15

    def _add_event(self, step, delay_ms, **fields):
        pause_ms = 20 * STEP_MS if step >= self.pause_step else 0
        time_ms = step * STEP_MS + pause_ms + delay_ms
        event = {"type": fields.pop("type"), "stream": self.name, **fields}
        self.events.append((time_ms, event))
        if self._is_irregular(0.5):
            self.events.append((time_ms + self.rng.choice([0, 200, 3000, 9000]), event))

    def _format_label(self, index):
        """Return the label of round `index`. Integers and instants vary in spelling."""
        is_respelled = self._is_irregular()
        match self.label_kind:
            case "integer":
                return str(index) if is_respelled else index
            case "sparse integer":
                return index * index - 20
            case "date":
                return (date(2026, 2, 20) + timedelta(days=index)).isoformat()
            case "instant":
                instant = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=index)
                return instant.astimezone(timezone(timedelta(hours=2)) if is_respelled else UTC).isoformat()
            case "month":
                return f"{2020 + index // 12}-{index % 12 + 1:02}"
            case "week":
                return f"2026-W{index + 1:02}"
            case "quarter":
                return f"{2010 + index // 4}-Q{index % 4 + 1}"
        return f"request-{index * 7919 % 1009}"

    def _scale_value(self, value):
        return round(min(max((value - 12) / 20, 0), 1), 2) if self.is_probability else round(value, 1)

    def _draw_prediction(self, expert, index):
        if self._is_irregular():
            return None
        center = self.targets[index] + self.rng.gauss(expert.bias, expert.noise)
        if self._is_irregular(0.2):
            return round(center * self.rng.choice([3, 100, -1]))  # an outlier, or the wrong kind of value
        if not expert.levels:
            return self._scale_value(center)
        values = {
            level: self._scale_value(center + 4 * expert.noise * (level - 0.5)) for level in expert.levels
        }
        return {level: None if self._is_irregular(0.5) else value for level, value in values.items()}

    def _add_predictions(self, step, index, horizon):
        rng = self.rng
        fields = {"type": "prediction", "round": self._format_label(index)}
        if horizon is not None:
            fields["horizon"] = horizon
        if step < self.history_step_count or self._is_irregular(0.1):
            fields["history"] = True
        delay_ms = 1500 if self._is_provoked(Situation.UNORDERED_INTEGER_ROUND) else 0
        is_combined = rng.random() < self.combined_probability
        combined_values = {}
        for expert in self.experts:
            if not expert.first_step <= step <= expert.last_step or self._is_irregular():
                continue
            value = self._draw_prediction(expert, index)
            if self._is_irregular():
                self._add_event(
                    step, delay_ms + rng.choice([500, 1200, 2600]), **fields, expert=expert.name, value=value
                )
            elif is_combined:
                combined_values[expert.name] = value
            else:
                self._add_event(
                    step, delay_ms + rng.choice([0, 0, 100, 200]), **fields, expert=expert.name, value=value
                )
            if self._is_irregular(0.5):
                revision = {"expert": expert.name, "value": self._draw_prediction(expert, index)}
                self._add_event(step, rng.choice([100, 600, 1800]), **fields | {"history": False}, **revision)
        if combined_values:
            self._add_event(step, delay_ms, **fields, values=combined_values)

    def _add_outcomes(self, step):
        if self._is_irregular(0.5):
            return
        fields = {"type": "outcome", "round": self._format_label(step)}
        delay_ms = 700 + STEP_MS * (self.outcome_delay_steps + 2 * self._is_irregular())
        if step < self.history_step_count:
            fields["history"] = True
            delay_ms = 700
        if self._is_provoked(Situation.UNMATCHED_OUTCOME):
            delay_ms = -min(step * STEP_MS, 500)
        if self._is_provoked(Situation.OUTCOME_WITH_HORIZON):
            fields["horizon"] = self.horizons[-1] or 1
        value = self._scale_value(self.targets[step])
        if self._is_irregular(0.3):
            value = self.rng.choice([0, -3.5, 5000, math.nan])
        self._add_event(step, delay_ms, **fields, value=value)
        if self._is_irregular():
            revised_value = self._scale_value(self.targets[step] + 1)
            self._add_event(
                step, delay_ms + self.rng.choice([100, 1000, 5000]), **fields, value=revised_value
            )

    def _add_controls(self, step):
        rng = self.rng
        expert_name = rng.choice(self.experts).name
        delay_ms = rng.choice([50, 300, 900])
        if self._is_irregular(0.4):
            self._add_event(step, delay_ms, type="mute", expert=expert_name)
            self._add_event(
                step, delay_ms + rng.choice([1, 3, 8]) * STEP_MS, type="unmute", expert=expert_name
            )
        if self._is_irregular(0.4) or self._is_provoked(Situation.LAST_EXPERT_RETIRED):
            self._add_event(step, delay_ms, type="retire", expert=expert_name)
        if self._is_irregular(0.1):
            self._add_event(step, delay_ms, type="delete")
        if self._is_provoked(Situation.RESET):
            self._add_event(step, delay_ms, type="reset")


def create_log(rng, rule, situations):
    """Return a list of groups' settings, and (timestamp, event or malformed record) pairs in log order."""
    groups = [create_group(rng, rule, f"g{index}") for index in range(rng.choice([1, 1, 2, 3]))]
    stream_count = max(len(groups), rng.choice([1, 1, 2, 3]))
    step_count = rng.randint(24, 44) // stream_count + 4
    timed_events = []
    for index in range(stream_count):
        group = groups[index % len(groups)]
        simulator = StreamSimulator(rng, f"{group['name']}/s{index}", group, step_count, situations)
        timed_events += simulator.generate_events()
    groups[-1] |= {"name": "default", "match": "*"}

    end_ms = max(time_ms for time_ms, _ in timed_events)
    timed_events += [(rng.randrange(end_ms + 1), {"type": "tick"}) for _ in range(rng.randrange(12))]
    timed_events += [
        (rng.randrange(end_ms + 1), rng.choice(MALFORMED_RECORDS)) for _ in range(rng.randrange(4))
    ]
    timed_events.sort(key=lambda timed_event: timed_event[0])
    if rng.random() < 0.3:
        timed_events.append((end_ms + rng.choice([1, 5, 30]) * STEP_MS, {"type": "tick"}))
    else:
        del timed_events[-rng.randint(1, 12) :]  # so that rounds are still open at the end

    start_ms = 1_800_000_000_000 + rng.randrange(10_000)
    untimed_count = rng.choice([0] * 8 + [10, len(timed_events)])
    inputs = []
    for index, (time_ms, event) in enumerate(timed_events):
        skew_ms = -700 if rng.random() < 0.02 else 0
        inputs.append((0 if index < untimed_count else start_ms + time_ms + skew_ms, event))
    return groups, inputs
