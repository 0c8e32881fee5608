"""One pass over all of a partition's streams, in short steps: totals by group, and the worst streams."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import translate
from typing import NamedTuple

import numpy as np

from blendcast.engine import Engine, Label, SeriesBatch
from blendcast.learning.jit import Floats
from blendcast.metrics.catalogue import BASELINES, INTERVALS, PREDICTORS, REGRET_BANDS, SEASONED_AFTER
from blendcast.metrics.reading import Reading, read_models
from blendcast.settings import Metrics

_NAMES_A_GROUP = 2000  # more, and each stream probably has experts of its own
_ROUNDING = 1e-9  # a blend that equals the mean must not lose to it
_BAND_EDGES = np.array([*REGRET_BANDS.values()][:-1]) + _ROUNDING

# What is added up for each expert.
STREAMS, WEIGHT, ROUNDS, TURNS, SILENT, EXCLUDED, EXPERT_SUMS = range(7)


class Candidate(NamedTuple):
    """A track that may be exported by name. The lowest go first, and no two are equal."""

    order: float
    stream: str
    horizon: str
    horizon_label: Label | None


class _Numbering(dict[str, int]):
    """Gives each name the next number. Past the limit they share one, which is never reported."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self)) if len(self) < _NAMES_A_GROUP else _NAMES_A_GROUP


class GroupTotals:
    def __init__(self) -> None:
        self.streams = self.rounds = self.pending = self.over_bound = self.rejected_count = 0
        self.losses = np.zeros(len(PREDICTORS))
        self.losing = np.zeros(len(BASELINES))
        self.bands = np.zeros(len(REGRET_BANDS))
        self.intervals, self.covered = np.zeros((2, len(INTERVALS)))
        self.experts = _Numbering()
        self.by_expert = np.zeros((EXPERT_SUMS, _NAMES_A_GROUP + 1))

    def count(self, reading: Reading, batch: SeriesBatch) -> None:
        self.streams += len(batch.stream_names)
        self.rounds += int(reading.rounds.sum() - reading.rejected_counts.sum())
        self.rejected_count += int(reading.rejected_counts.sum())
        self.over_bound += int(reading.over_bound.sum())
        self.losses += reading.losses.sum(axis=0)
        self.losing += (reading.losses[:, :1] * (1 - _ROUNDING) > reading.losses[:, 2:]).sum(axis=0)
        bands = np.searchsorted(_BAND_EDGES, reading.relative_regret[reading.rounds > 0])
        self.bands += np.bincount(bands, minlength=len(self.bands))
        self.intervals += reading.intervals.sum(axis=0)
        self.covered += reading.covered.sum(axis=0)
        symbols, positions = np.unique(batch.expert_symbols.reshape(-1), return_inverse=True)
        numbers = np.array([self.experts[batch.expert_names[symbol]] for symbol in symbols.tolist()])[
            positions
        ]
        sums = (
            1.0,
            reading.weights,
            reading.rounds[:, None],
            reading.turns,
            reading.is_silent & ~batch.is_muted,
            reading.excluded_counts,
        )
        for row, values in zip(self.by_expert, np.broadcast_arrays(*sums), strict=True):
            row += np.bincount(numbers, values.reshape(-1), len(row))

    def merge(self, other: GroupTotals) -> None:
        for field in vars(self).keys() - {"experts", "by_expert"}:
            setattr(self, field, getattr(self, field) + getattr(other, field))
        numbers = [self.experts[name] for name in other.experts]
        self.by_expert[:, numbers] += other.by_expert[:, : len(numbers)]


class Census:
    """The engine may move on between steps. Each stream is counted once, as it was at its step."""

    def __init__(self, settings: Metrics) -> None:
        self.streams = 0
        self.groups: defaultdict[str, GroupTotals] = defaultdict(GroupTotals)
        self.candidates: list[Candidate] = []
        self._most = settings.max_streams
        self._named = frozenset(settings.watch)
        self._pattern = re.compile("|".join(map(translate, settings.watch)))

    def take(self, engine: Engine) -> Iterator[None]:
        self.streams = engine.stream_count
        for batch in engine.iterate_series():
            totals = self.groups[batch.policy.name]
            totals.pending += int(batch.pending_counts.sum())
            if batch.scores:
                with np.errstate(all="ignore"):  # huge losses may add up to infinity
                    reading = read_models(batch.scores, batch.is_expected)
                    totals.count(reading, batch)
                self._nominate(batch, reading)
            yield

    def _nominate(self, batch: SeriesBatch, reading: Reading) -> None:
        if not self._most:
            return
        order = -self._ranks(batch.stream_names, reading)
        cut = self.candidates[-1].order if len(self.candidates) == self._most else np.inf
        rows = np.flatnonzero(order < cut)
        for row in rows[np.argsort(order[rows], kind="stable")[: self._most]].tolist():
            label = batch.horizons[row]
            horizon = "" if label is None else str(label)
            self.candidates.append(Candidate(float(order[row]), batch.stream_names[row], horizon, label))
        self.candidates.sort(key=lambda candidate: candidate[:3])
        del self.candidates[self._most :]

    def _ranks(self, stream_names: list[str], reading: Reading) -> Floats:
        """Watched by name, then by pattern, then seasoned; within each, by relative regret."""
        tiers = (reading.rounds >= SEASONED_AFTER).astype(float)
        if self._named:
            named, matches = self._named, self._pattern.match
            tiers += [4 if name in named else 2 if matches(name) else 0 for name in stream_names]
        return np.asarray(4 * tiers + np.arctan(reading.relative_regret))
