"""Turns a worker's status into Prometheus samples."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from heapq import nlargest, nsmallest
from itertools import accumulate, islice
from typing import get_args
from urllib.parse import quote

import numpy as np
from prometheus_client import PROCESS_COLLECTOR, generate_latest

from blendcast.engine import BlendReason, Event, Policy, Reason
from blendcast.metrics import catalogue as metric
from blendcast.metrics import census
from blendcast.metrics.catalogue import CATALOGUE, Metric
from blendcast.metrics.census import GroupTotals
from blendcast.metrics.monitor import Histogram, Monitor, Status
from blendcast.metrics.survey import Portrait

# The engine's counts. Each known label starts at 0, or Prometheus would miss its first increase.
_BY_PREFIX: dict[str, tuple[Metric, Sequence[str]]] = {
    "events_": (metric.EVENTS, [event.__struct_config__.tag for event in get_args(Event)]),
    "blends_": (metric.BLENDS, get_args(BlendReason)),
    "rejected_": (metric.REJECTED, [reason.value for reason in Reason]),
    "dropped_": (metric.DROPPED, ["max_pending", "max_stream_mb", "expired", "deleted", "early_outcome"]),
}
_BY_KEY = {
    "unmatched": metric.UNMATCHED,
    "duplicates": metric.DUPLICATES,
    "revised_outcomes": metric.REVISED,
    "muted": metric.MUTED,
    "empty": metric.EMPTY,
    "retired": metric.RETIRED,
    "forgotten": metric.FORGOTTEN,
}


class Page:
    """Prometheus's text format. The client library would check each sample's names again, which is slow."""

    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {one.name: [] for one in CATALOGUE}
        self._spell = cache(_spell_label)

    def add(self, one: Metric, value: float, *labels: str) -> None:
        name, pairs = one.name, "".join(map(self._spell, one.labels, labels, strict=False))
        self._lines[name].append(
            f"{name}{{{pairs[1:]}}} {float(value)}\n" if pairs else f"{name} {float(value)}\n"
        )

    def add_histogram(self, histogram: Histogram) -> None:
        name, edges = histogram.metric.name, [*map(float, histogram.metric.buckets), "+Inf"]
        for edge, count in zip(edges, accumulate(histogram.counts), strict=True):
            self._lines[name].append(f'{name}_bucket{{le="{edge}"}} {count}\n')
        self._lines[name].append(f"{name}_count {sum(histogram.counts)}\n{name}_sum {histogram.sum}\n")

    def text(self) -> str:
        return "".join(
            f"# HELP {one.name} {one.meaning}\n# TYPE {one.name} {one.kind}\n{''.join(lines)}"
            for one in CATALOGUE
            if (lines := self._lines[one.name])
        )


def render(monitor: Monitor) -> bytes:
    status, page = monitor.status(), Page()
    _add_counts(page, status)
    _add_health(page, status)
    _add_groups(page, status, monitor.settings.policies)
    _add_streams(page, status, monitor.settings.metrics.max_streams)
    return page.text().encode() + generate_latest(PROCESS_COLLECTOR)


def _spell_label(name: str, text: str) -> str:
    """An empty label is left out, which means the same to Prometheus."""
    escaped = text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
    return text and f',{name}="{escaped}"'


def _add_groups(page: Page, status: Status, policies: Sequence[Policy]) -> None:
    groups: defaultdict[str, GroupTotals] = defaultdict(GroupTotals)
    for part in status.partitions:
        for name, totals in part.survey.groups.items():
            with np.errstate(all="ignore"):
                groups[name].merge(totals)
    places = _share_out(metric.MAX_GROUP_EXPERTS, [len(totals.experts) for totals in groups.values()])
    for (name, totals), most in zip(groups.items(), places, strict=True):
        _add_group(page, name, totals, most)
    for policy in policies:
        page.add(metric.GROUP_INFO, 1, policy.name, policy.rule, policy.loss)


def _add_streams(page: Page, status: Status, most: int) -> None:
    # By name, since a stream that another partitioner once placed can be in two partitions.
    found = {one[1:3]: one for part in status.partitions for one in part.survey.portraits}
    portraits = nsmallest(most, found.values(), key=lambda portrait: portrait[:3])
    places = _share_out(metric.MAX_STREAM_EXPERTS, [len(portrait.weights) for portrait in portraits])
    for portrait, experts in zip(portraits, places, strict=True):
        _add_stream(page, portrait, experts)


def _share_out(places: int, wishes: Sequence[int]) -> list[int]:
    """Equal shares, and what the modest leave goes to the others."""
    granted = [0] * len(wishes)
    for served, index in enumerate(sorted(range(len(wishes)), key=wishes.__getitem__)):
        granted[index] = min(wishes[index], places // (len(wishes) - served))
        places -= granted[index]
    return granted


def _nearest(offered: Collection[float], wanted: Sequence[float]) -> list[float]:
    return sorted({min(offered, key=lambda one: abs(one - aim)) for aim in wanted if offered})


def _add_counts(page: Page, status: Status) -> None:
    totals = status.totals
    for prefix, (one, labels) in _BY_PREFIX.items():
        seen = [key.removeprefix(prefix) for key in totals.counts if key.startswith(prefix)]
        for label in dict.fromkeys([*labels, *seen]):
            page.add(one, totals.counts[prefix + label], label)
    for key, one in _BY_KEY.items():
        page.add(one, totals.counts[key])
    known = (
        name for part in status.partitions for one in part.survey.groups.values() for name in one.experts
    )
    experts = dict.fromkeys([*totals.missing, *islice(known, metric.MAX_MISSING_EXPERTS)])
    for expert in islice(experts, metric.MAX_MISSING_EXPERTS):
        page.add(metric.MISSING, totals.missing[expert], expert)
    page.add(metric.FAILURES, totals.failures)
    for histogram in (totals.latency, totals.commits, totals.restores):
        page.add_histogram(histogram)


def _add_health(page: Page, status: Status) -> None:
    page.add(metric.HEALTHY, not status.unhealthy())
    page.add(metric.READY, not status.unready())
    page.add(metric.JOINED, status.joined)
    page.add(metric.MEMORY_PAUSED, status.memory_paused)
    page.add(metric.STREAMS, sum(part.survey.streams for part in status.partitions))
    page.add(metric.RESTORING, max((part.restoring_for for part in status.partitions), default=0))
    page.add(metric.SURVEY_AGE, max((part.behind_for for part in status.partitions), default=0))
    for part in status.partitions:
        page.add(metric.LAG, part.lag, str(part.number))
        page.add(metric.STATE, 1, str(part.number), part.state)


def _add_group(page: Page, group: str, totals: GroupTotals, most_experts: int) -> None:
    page.add(metric.GROUP_STREAMS, totals.streams, group)
    page.add(metric.GROUP_ROUNDS, totals.rounds, group)
    page.add(metric.GROUP_REJECTED_OUTCOMES, totals.rejected_count, group)
    page.add(metric.GROUP_PENDING, totals.pending, group)
    page.add(metric.GROUP_OVER_LOSS_BOUND, totals.over_bound, group)
    for one, labels, values in (
        (metric.GROUP_LOSS, metric.PREDICTORS, totals.losses),
        (metric.GROUP_LOSING, metric.BASELINES, totals.losing),
        (metric.GROUP_REGRET, metric.REGRET_BANDS, totals.bands),
    ):
        for label, value in zip(labels, values.tolist(), strict=True):
            page.add(one, value, group, label)
    for nominal, intervals, covered in zip(metric.INTERVALS, totals.intervals, totals.covered, strict=True):
        if intervals:
            page.add(metric.GROUP_INTERVALS, intervals, group, f"{nominal:g}")
            page.add(metric.GROUP_COVERED, covered.round(), group, f"{nominal:g}")
    sums = dict(zip(totals.experts, totals.by_expert[:, : len(totals.experts)].T.tolist(), strict=True))
    for expert in nlargest(most_experts, sums, key=sums.__getitem__):
        own = sums[expert]
        missed = (own[census.ROUNDS] - own[census.TURNS]) / max(1.0, own[census.ROUNDS])
        page.add(metric.GROUP_EXPERT_STREAMS, own[census.STREAMS], group, expert)
        page.add(metric.GROUP_EXPERT_WEIGHT, own[census.WEIGHT] / totals.streams, group, expert)
        page.add(metric.GROUP_EXPERT_MISSED, missed, group, expert)
        page.add(metric.GROUP_EXPERT_SILENT, own[census.SILENT], group, expert)
        page.add(metric.GROUP_EXPERT_EXCLUDED, own[census.EXCLUDED], group, expert)


def _add_stream(page: Page, portrait: Portrait, most_experts: int) -> None:
    _, stream, horizon, group, scores, weights, has_quantiles = portrait
    key = f"{quote(stream, safe='')}/{quote(horizon, safe='')}"
    page.add(metric.STREAM_INFO, 1, stream, horizon, group, key)
    totals = scores.accepted
    page.add(metric.ROUNDS, totals.rounds, stream, horizon)
    page.add(metric.REGRET, totals.regret, stream, horizon)
    page.add(metric.REJECTED_OUTCOMES, scores.rejected_outcomes, stream, horizon)
    if scores.offset is not None:
        page.add(metric.OFFSET, scores.offset, stream, horizon)
    if scores.regret_bound is not None:
        page.add(metric.REGRET_BOUND, scores.regret_bound, stream, horizon)
    losses = totals.blend_loss, totals.best_expert_loss, totals.mean_loss, totals.median_loss
    for predictor, loss in zip(metric.PREDICTORS, losses, strict=True):
        page.add(metric.LOSS, loss, stream, horizon, predictor)
    if has_quantiles and totals.rounds:
        page.add(metric.INTERVAL_SCORE, 2 * totals.blend_loss / totals.rounds, stream, horizon)
    for nominal in _nearest(scores.coverage, metric.INTERVALS):
        page.add(metric.COVERAGE, scores.coverage[nominal], stream, horizon, f"{nominal:g}")
    for expert, weight in islice(weights.items(), most_experts):
        page.add(metric.EXPERT_WEIGHT, weight, stream, horizon, expert)
        if expert in totals.expert_regret:
            page.add(metric.EXPERT_REGRET, totals.expert_regret[expert], stream, horizon, expert)
        if excluded_count := scores.excluded_predictions.get(expert):
            page.add(metric.EXPERT_EXCLUDED, excluded_count, stream, horizon, expert)
        if silence := scores.silent_rounds.get(expert):
            page.add(metric.EXPERT_SILENCE, silence, stream, horizon, expert)
