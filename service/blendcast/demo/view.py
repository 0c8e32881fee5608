"""Draws weights and regret from the worker's own /metrics."""

from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families
from rich.table import Table
from rich.text import Text

from blendcast.errors import printable

_BAR = 10
_MOST_STREAMS, _MOST_EXPERTS = 12, 4
_COLOURS = ("cyan", "magenta", "yellow", "green")


def draw(exposition: str, caption: str) -> Table:
    regrets: defaultdict[str, float] = defaultdict(float)
    weights: defaultdict[str, dict[str, float]] = defaultdict(dict)
    blends = 0.0
    for family in text_string_to_metric_families(exposition):
        for sample in family.samples:
            if sample.name == "blendcast_regret":
                regrets[sample.labels["stream"]] += sample.value
            elif sample.name == "blendcast_expert_weight":
                weights[sample.labels["stream"]][sample.labels["expert"]] = sample.value
            elif sample.name == "blendcast_blends_total":
                blends += sample.value

    table = Table(
        caption=f"{blends:,.0f} blends. {caption}", caption_justify="left", box=None, pad_edge=False
    )
    table.add_column("stream", no_wrap=True)
    table.add_column("regret", justify="right")
    for column in range(_MOST_EXPERTS):
        table.add_column("" if column else "weights", min_width=_BAR + 2)
    for stream in sorted(weights)[:_MOST_STREAMS]:
        heaviest = sorted(weights[stream], key=weights[stream].__getitem__)[-_MOST_EXPERTS:]
        bars = (_bar(name, weights[stream][name], colour) for name, colour in zip(sorted(heaviest), _COLOURS))  # noqa: B905
        table.add_row(Text(printable(stream)), f"{regrets[stream]:,.1f}", *bars)
    return table


def _bar(expert: str, weight: float, colour: str) -> Text:
    filled = round(_BAR * min(1.0, abs(weight)))
    label = f"{printable(expert)[:8]} {weight:.0%}\n"
    return Text.assemble(label, ("█" * filled, colour), ("·" * (_BAR - filled), "dim"))
