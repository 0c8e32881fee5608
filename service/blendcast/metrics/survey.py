"""Keeps the learning metrics up to date on a small, fixed share of the worker's time."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from heapq import merge
from itertools import islice
from typing import NamedTuple

from blendcast.engine import Engine, compile_engine
from blendcast.learning.scores import Scorecard
from blendcast.metrics.census import Candidate, Census, GroupTotals
from blendcast.settings import Metrics

Clock = Callable[[], float]

# Shares of the worker's time, for all its partitions together.
CENSUS_SHARE = 0.012
PORTRAIT_SHARE = 0.005
_SAVED_AT_MOST = 0.1  # seconds of work, which let the first changes after a quiet spell show quickly
_RESTART_SECONDS = 0.4
# A busy worker calls often, and gets short slices.
_SLICE_SHARE, _SHORTEST_SLICE, _LONGEST_SLICE = 0.05, 0.0005, 0.015


class Portrait(NamedTuple):
    """A track that is exported by name."""

    order: float
    stream: str
    horizon: str
    group: str
    scores: Scorecard
    weights: dict[str, float]  # in the order in which experts get the places
    has_quantiles: bool


@dataclass(frozen=True)
class Survey:
    """What a partition has learned. Nothing in it changes once it is handed out."""

    streams: int = 0
    groups: Mapping[str, GroupTotals] = field(default_factory=dict)
    portraits: tuple[Portrait, ...] = ()


class Budget:
    """Earns a share of the time that passes, and pays for work with it."""

    def __init__(self, share: float, clock: Clock) -> None:
        self._share, self._clock = share, clock
        self._saved, self._at = _SAVED_AT_MOST, clock()

    def spend(self, steps: Iterator[None], seconds: float) -> bool:
        """Runs steps for about this long, if it can pay. Returns whether they came to an end."""
        now = self._clock()
        self._saved, self._at = min(_SAVED_AT_MOST, self._saved + (now - self._at) * self._share), now
        if self._saved <= 0:
            return False
        started = time.thread_time()
        finished = not any(time.thread_time() - started >= seconds for _ in steps)
        self._saved -= time.thread_time() - started
        return finished


class Job:
    """Work that is done in slices, and done again whenever its subject has changed."""

    def __init__(self, budget: Budget) -> None:
        self.steps: Iterator[None] | None = None
        self.behind_since: float | None = None
        self._budget = budget
        self._subject: object = None
        self._started = -math.inf

    def advance(
        self, subject: object, start: Callable[[], Iterator[None]], now: float, seconds: float
    ) -> bool:
        """Returns whether it finished just now."""
        changed = subject != self._subject
        if changed and self.behind_since is None:
            self.behind_since = now
        if changed and self.steps is None and now >= self._started + _RESTART_SECONDS:
            self.steps, self._subject, self._started = start(), subject, now
        if self.steps is None or not self._budget.spend(self.steps, seconds):
            return False
        self.steps, self.behind_since = None, None if subject == self._subject else self._started
        return True


class Office:
    """What the surveyors of one worker share: the time to spend, and the places for streams by name."""

    def __init__(self, settings: Metrics, clock: Clock) -> None:
        self.settings, self.clock = settings, clock
        self.census_budget, self.portrait_budget = Budget(CENSUS_SHARE, clock), Budget(PORTRAIT_SHARE, clock)
        self._candidates: dict[int, list[Candidate]] = {}
        self._chosen: dict[int, list[Candidate]] = {}

    def chosen(self, partition: int) -> list[Candidate]:
        """The same list for as long as its contents stay the same."""
        return self._chosen.setdefault(partition, [])

    def nominate(self, partition: int, candidates: list[Candidate]) -> None:
        self._candidates[partition] = candidates
        ranked = merge(*self._candidates.values(), key=lambda candidate: candidate[:3])
        winners = {id(candidate) for candidate in islice(ranked, self.settings.max_streams)}
        for number, own in self._candidates.items():
            if (chosen := [one for one in own if id(one) in winners]) != self.chosen(number):
                self._chosen[number] = chosen


class Surveyor:
    """For one partition, from one restore to the next. It lives on the event loop."""

    def __init__(self, office: Office, partition: int) -> None:
        self.commits = 0  # that changed something
        self._office, self._partition = office, partition
        self._counting, self._portraying = Job(office.census_budget), Job(office.portrait_budget)
        self._survey = Survey()
        self._called = -math.inf
        self._is_counted = False

    @property
    def behind_since(self) -> float | None:
        return self._counting.behind_since

    def survey(self, engine: Engine) -> Survey | None:
        if self._called == -math.inf:
            compile_engine(engine.policies)  # compiling must not run the budget into debt
        now = self._office.clock()
        seconds = min(_LONGEST_SLICE, max(_SHORTEST_SLICE, _SLICE_SHARE * (now - self._called)))
        self._called = now
        version = (self.commits, engine.clock, engine.stream_count)
        news = self._counting.advance(version, lambda: self._count(engine), now, seconds)
        if self._is_counted:
            chosen = self._office.chosen(self._partition)
            news |= self._portraying.advance((version, chosen), lambda: self._portray(engine), now, seconds)
        return self._survey if news else None

    def _count(self, engine: Engine) -> Iterator[None]:
        census = Census(self._office.settings)
        yield from census.take(engine)
        self._office.nominate(self._partition, census.candidates)
        self._survey = replace(self._survey, streams=census.streams, groups=dict(census.groups))
        self._is_counted = True

    def _portray(self, engine: Engine) -> Iterator[None]:
        portraits = []
        for order, stream, horizon, horizon_label in self._office.chosen(self._partition):
            batch = engine.read_series(stream, horizon_label)
            if batch and batch.scores:  # unless it was deleted since the census
                names = batch.get_expert_names(0)
                scores = batch.scores.get_scorecard(0, names)
                current_weights = batch.scores.compute_weights(batch.is_expected)[0].tolist()
                weights = _ranked(dict(zip(names, current_weights, strict=True)), scores)
                group = batch.policy.name
                has_quantiles = bool(batch.has_quantiles[0])
                portraits.append(Portrait(order, stream, horizon, group, scores, weights, has_quantiles))
                yield
        self._survey = replace(self._survey, portraits=tuple(portraits))


def _ranked(weights: dict[str, float], scores: Scorecard) -> dict[str, float]:
    """The best expert first, since the stream's regret is against it, and then the heaviest."""
    regrets = scores.accepted.expert_regret
    best = max(regrets, key=regrets.__getitem__, default=None)
    return dict(sorted(weights.items(), key=lambda pair: (pair[0] != best, -abs(pair[1]))))
