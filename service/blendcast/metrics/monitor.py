"""What the worker reports as it goes. The event loop writes it, and the HTTP thread reads copies."""

import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from blendcast.engine import Counts, Engine
from blendcast.metrics import catalogue
from blendcast.metrics.catalogue import MAX_MISSING_EXPERTS, Metric
from blendcast.metrics.survey import Clock, Office, Survey, Surveyor
from blendcast.settings import Settings

STALL_SECONDS = 60.0


class Histogram:
    """Unlike prometheus_client's, it takes many equal values in one call."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.counts = [0] * (len(metric.buckets) + 1)
        self.sum = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        value = max(0.0, value)  # the broker's clock may be ahead of ours
        self.counts[bisect_left(self.metric.buckets, value)] += times
        self.sum += value * times


@dataclass
class Totals:
    """Since the process started."""

    counts: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    failures: int = 0
    latency: Histogram = field(default_factory=lambda: Histogram(catalogue.BLEND_LATENCY))
    commits: Histogram = field(default_factory=lambda: Histogram(catalogue.COMMIT_TIME))
    restores: Histogram = field(default_factory=lambda: Histogram(catalogue.RESTORE_TIME))

    def count(self, counts: Counts) -> None:
        self.counts.update(counts.to_dict())
        for name, count in counts.missing.items():
            if name in self.missing or len(self.missing) < MAX_MISSING_EXPERTS:
                self.missing[name] += count


class PartitionStatus(NamedTuple):
    number: int
    state: str
    detail: str
    lag: int
    restoring_for: float
    behind_for: float
    survey: Survey


@dataclass(frozen=True)
class Status:
    """The worker at one moment."""

    joined: bool
    memory_paused: bool
    blocked_for: float
    totals: Totals
    partitions: list[PartitionStatus]

    def unhealthy(self) -> list[str]:
        """Why /healthz is red. A restore is no cause, since a restart would only begin it again."""
        blocked = [f"the event loop has not run for {self.blocked_for:.0f} s"]
        causes = (blocked if self.blocked_for > STALL_SECONDS else []) + self._in_state("stalled", "halted")
        return causes + (["reading is paused near the memory limit"] if causes and self.memory_paused else [])

    def unready(self) -> list[str]:
        outside = [] if self.joined else ["not in the consumer group"]
        return self.unhealthy() + outside + self._in_state("restoring")

    def _in_state(self, *states: str) -> list[str]:
        return [
            f"partition {part.number} is {part.state}: {part.detail}"
            for part in self.partitions
            if part.state in states
        ]


class Monitor:
    def __init__(self, settings: Settings, clock: Clock = time.monotonic) -> None:
        self.settings = settings
        self.joined = False
        self.memory_paused = False
        self.clock = clock
        self.lock = threading.Lock()  # over the totals and the partitions
        self.totals = Totals()
        self.office = Office(settings.metrics, clock)
        self._partitions: dict[int, PartitionMonitor] = {}
        self._beat = clock()

    def beat(self) -> None:
        self._beat = self.clock()

    def claim(self, number: int) -> PartitionMonitor:
        """The partition counts as restoring from here on."""
        part = PartitionMonitor(self, number)
        with self.lock:
            self._partitions[number] = part
        return part

    def release(self, number: int) -> None:
        with self.lock:
            self._partitions.pop(number, None)
        self.office.nominate(number, [])

    def status(self) -> Status:
        """Safe on any thread."""
        with self.lock:
            now = self.clock()
            partitions = [part.status(now) for _, part in sorted(self._partitions.items())]
            return Status(
                self.joined, self.memory_paused, now - self._beat, deepcopy(self.totals), partitions
            )


class PartitionMonitor:
    def __init__(self, monitor: Monitor, number: int) -> None:
        self._monitor, self._number = monitor, number
        self._surveyor = Surveyor(monitor.office, number)
        self._published = Survey()
        self._lag = 0
        self._restoring_since: float | None = monitor.clock()
        self._waiting_since: float | None = None  # since when there is work, and no commit
        self._failures = 0  # since the last commit
        self._last_failure = ""
        self._halt: str | None = None

    @property
    def lag(self) -> int:
        return self._lag

    @lag.setter
    def lag(self, records: int) -> None:
        with self._monitor.lock:
            self._lag = records
            if self._restoring_since is None:
                self._note_waiting(records > 0)

    def restoring(self) -> None:
        self._forget_the_engine()
        with self._monitor.lock:
            self._halt = None
            if self._restoring_since is None:
                self._restoring_since = self._monitor.clock()
            if self._failures < 2:
                self._waiting_since = None

    def restored(self) -> None:
        self._forget_the_engine()
        with self._monitor.lock:
            if self._restoring_since is not None:
                self._monitor.totals.restores.observe(self._monitor.clock() - self._restoring_since)
            self._restoring_since = None
            self._note_waiting(self._lag > 0)

    def failed(self, cause: str = "") -> None:
        """From a second in a row, time runs on through restores, so that a loop counts as a stall."""
        self._forget_the_engine()
        with self._monitor.lock:
            self._monitor.totals.failures += 1
            self._failures += 1
            self._last_failure = cause
            self._note_waiting(True)

    def halted(self, message: str) -> None:
        self._forget_the_engine()
        with self._monitor.lock:
            self._halt, self._restoring_since = message, None

    def survey(self, engine: Engine) -> Survey | None:
        """Does a slice of the work that is due, on a drained engine. None unless there is news."""
        return self._surveyor.survey(engine)

    def committed(
        self, counts: Counts, commit_seconds: float, latencies: Iterable[tuple[float, int]]
    ) -> None:
        self._surveyor.commits += bool(counts.to_dict())
        totals = self._monitor.totals
        with self._monitor.lock:
            totals.count(counts)
            totals.commits.observe(commit_seconds)
            for seconds, blends in latencies:
                totals.latency.observe(seconds, blends)
            self._failures, self._waiting_since = 0, None
            self._note_waiting(self._lag > 0)

    def publish(self, survey: Survey | None) -> None:
        """Call only once all that the engine had done at the survey is committed."""
        if survey:
            self._published = survey

    def status(self, now: float) -> PartitionStatus:
        restoring_for, waiting_for, behind_for = (
            0.0 if since is None else now - since
            for since in (self._restoring_since, self._waiting_since, self._surveyor.behind_since)
        )
        if self._halt is not None:
            state, detail = "halted", self._halt
        elif waiting_for > STALL_SECONDS:
            state, detail = "stalled", f"work is waiting, and nothing was committed for {waiting_for:.0f} s"
        elif self._restoring_since is not None:
            state, detail = "restoring", f"{restoring_for:.0f} s so far"
        else:
            state, detail = "running", ""
        if state in ("stalled", "restoring") and self._failures and self._last_failure:
            detail += f"; last failure: {self._last_failure}"
        return PartitionStatus(
            self._number, state, detail, self._lag, restoring_for, behind_for, self._published
        )

    def _note_waiting(self, is_waiting: bool) -> None:
        if not is_waiting:
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since = self._monitor.clock()

    def _forget_the_engine(self) -> None:
        """A survey under way may have seen work that was never committed."""
        self._surveyor = Surveyor(self._monitor.office, self._number)
        self._monitor.office.nominate(self._number, [])
