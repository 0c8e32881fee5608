"""A small table to vary, and plain views of what was read."""

from blendcast.engine.events import Outcome
from blendcast.tables.events import iterate_events
from blendcast.tables.options import TableOptions
from blendcast.tables.reading import read_table

CLEAN = """\
stream,round,outcome,gam,net
06,2026-01-13,1250.5,1200.25,1310
06,2026-01-14,1261.5,,1290.75
Zürich,2026-01-13,-3.5,-2.25,-4.5
Zürich,2026-01-14,,0.5,1.5
"""

CLEAN_CONTENTS = {
    ("06", "2026-01-13", None, None): (1250.5, {"gam": 1200.25, "net": 1310}),
    ("06", "2026-01-14", None, None): (1261.5, {"net": 1290.75}),
    ("Zürich", "2026-01-13", None, None): (-3.5, {"gam": -2.25, "net": -4.5}),
    ("Zürich", "2026-01-14", None, None): (None, {"gam": 0.5, "net": 1.5}),
}


def read_text(directory, text, name="table.csv", state=None, **options):
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, TableOptions(**options), state)


def get_contents(table):
    """Return {(stream, round, horizon, level): (first outcome, {expert: last value})}."""
    outcomes = {}
    values = {}
    for event in iterate_events(table):
        if isinstance(event, Outcome):
            outcomes.setdefault((event.stream, event.round), event.value)
            continue
        for expert, value in event.values.items():
            for level, number in value.items() if isinstance(value, dict) else [(None, value)]:
                if number is not None:
                    values.setdefault((event.stream, event.round, event.horizon, level), {})[expert] = number
    return {key: (outcomes.get(key[:2]), experts) for key, experts in values.items()}


def format_event_order(table, stream=None):
    """Return the events of `stream`, or of all streams, as text such as "p1/2 p2/1 o1".

    `p` is a prediction and `o` an outcome. The round follows, and then any horizon.
    """
    words = []
    for event in iterate_events(table):
        if stream in (None, event.stream):
            horizon = getattr(event, "horizon", None)
            suffix = "" if horizon is None else f"/{horizon}"
            words.append(f"{'o' if isinstance(event, Outcome) else 'p'}{event.round}{suffix}")
    return " ".join(words)
