"""The generated inputs of the live benchmarks. A workload always gives the same bytes.

Each expert is a producer of its own that sweeps all streams, so a round's records lie far apart, as
they do in production. After a round's predictions come the outcomes of the round two before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from blendcast.kafka.partitioning import get_partition

Floats = NDArray[np.float64]

DELAY = 2
FIRST_ROUND = 20_000  # of those measured; warming up uses the ones before
BATCH_BYTES = 64 * 1024  # of a producer's record batch, before compression
ETA = 0.5
EWA = {"rule": "ewa", "eta": ETA}
_ROWS_A_SWEEP = 10_000
_SLEEP_PERIOD = 5  # each expert sleeps in one of this many rounds


@dataclass(frozen=True)
class Workload:
    name: str
    streams: int
    experts: int
    rounds: int  # measured in each stream; with `block`, days
    together: bool = False  # all experts in one record, instead of a record each
    block: int = 1  # rounds in one record
    levels: int = 0  # quantile levels of each prediction
    partitions: int = 4
    labels: Literal["integer", "text", "time"] = "integer"
    sleepers: Literal["null", "omitted"] | None = None  # how a fifth of the values are absent, if they are
    swaps_outcomes: bool = False  # each pair of rounds gets its outcomes in reverse order
    is_history: bool = False
    counterpart: str | None = None  # the name of the plain workload that this one varies

    @property
    def roster(self) -> list[str]:
        return [f"model{expert}" for expert in range(self.experts)]

    @property
    def settings(self) -> dict[str, object]:
        # Sending one round of very many streams takes longer than the default `wait`.
        return {"experts": self.roster} | ({"wait": "10m"} if self.streams >= 100_000 else {})

    @property
    def measured(self) -> range:
        return range(FIRST_ROUND, FIRST_ROUND + self.rounds)

    @property
    def is_checked(self) -> bool:
        """Whether its blends are compared with textbook EWA, or only counted."""
        return self.block == 1 and not self.levels and not self.counterpart

    def blends(self, rounds: range) -> int:
        return 0 if self.is_history else self.streams * len(rounds) * self.block

    def values(self, rounds: range) -> int:
        """The values sent, with explicit nulls."""
        sent_share = 1 - 1 / _SLEEP_PERIOD if self.sleepers == "omitted" else 1
        return round(self.streams * len(rounds) * self.block * self.experts * (self.levels or 1) * sent_share)

    def records(self, rounds: range) -> int:
        return self.streams * len(rounds) * (2 if self.together else self.experts + 1)

    def rounds_for(self, records: int) -> int:
        """Enough rounds to hold about that many events, and for outcomes to begin."""
        return max(DELAY, records // (self.records(range(1)) * self.block))

    @property
    def routes(self) -> pl.DataFrame:
        """Each stream's `partition` and `key`."""
        return _routes(self.streams, self.partitions)

    @property
    def names(self) -> pl.Series:
        return self.routes["key"].cast(pl.String)

    def scaled(self, share: float) -> Workload:
        return replace(self, rounds=max(1, round(self.rounds * share)))

    def numbers(self, rounds: range) -> tuple[Floats, Floats]:
        """Predictions by [expert, row], and outcomes by row. Rows go by round, then stream, then block."""
        rows = self.streams * self.block
        # The generator jumps to the first round, so that it does not matter how rounds are asked for.
        source = np.random.PCG64(self.experts).advance(rounds.start * rows * (self.experts + 1))
        draws = np.random.Generator(source).uniform(-1, 1, (len(rounds) * rows, self.experts + 1)).T
        outcomes = 50 + 30 * draws[0]
        errors = np.linspace(0.4, 1.6, self.experts)[:, None] * draws[1:]
        return (outcomes + errors).round(3), outcomes.round(3)

    def expected_blends(self, rounds: range) -> Floats:
        """Textbook EWA by [round, stream], for streams that begin with these rounds."""
        predictions, outcomes = self.numbers(rounds)
        predictions = predictions.reshape(self.experts, -1, self.streams)
        losses = ((predictions - outcomes.reshape(-1, self.streams)) ** 2).cumsum(axis=1)
        known = np.pad(losses, ((0, 0), (DELAY + 1, 0), (0, 0)))[:, : len(rounds)]
        weights = np.exp(-ETA * (known - known.min(axis=0)))
        return np.asarray((weights * predictions).sum(axis=0) / weights.sum(axis=0))

    def sweeps(self, rounds: range) -> Iterator[pl.DataFrame]:
        """The records in the order sent, some thousands at a time, as `partition`, `key` and `value`."""
        # Few streams are generated many rounds at a time, which is much quicker.
        stride = max(1, _ROWS_A_SWEEP // (self.streams * self.block))
        for first in range(0, len(rounds), stride):
            kinds = self._records(rounds[first : first + stride])
            places = np.arange(len(kinds[0]))
            frames = [
                self.routes[places % self.streams].with_columns(value=values, turn=places // self.streams)
                for values in kinds
            ]
            yield pl.concat(frames).sort("turn", maintain_order=True).drop("turn")

    def _records(self, rounds: range) -> list[pl.Series]:
        """For each producer, a record for each of these rounds and each stream."""
        predictions = self.numbers(rounds)[0]
        cells = pl.DataFrame(dict(zip(self.roster, predictions, strict=True)))
        if self.together:
            members = [self._format_member(index, rounds) for index in range(self.experts)]
            tails = [
                pl.concat_str(
                    pl.lit('"values":{'),
                    pl.concat_str(members, separator=",", ignore_nulls=True),
                    pl.lit("}"),
                )
            ]
        else:
            tails = [pl.format(f'"expert":"{name}","value":{{}}', self._value(name)) for name in self.roster]
        records = self._events("prediction", rounds, cells, tails)
        settled = range(rounds.start - DELAY, rounds.stop - DELAY)
        cells = pl.DataFrame({"outcome": self.numbers(settled)[1]})
        return records + self._events("outcome", settled, cells, [pl.format('"value":{}', "outcome")])

    def _format_member(self, expert_index: int, rounds: range) -> pl.Expr:
        """Return one expert's member of `values`, or null where it is omitted."""
        expert = self.roster[expert_index]
        member = pl.format(f'"{expert}":{{}}', self._value(expert))
        if self.sleepers is None:
            return member
        row = pl.int_range(pl.len())
        is_asleep = (
            rounds.start + row // self.streams + row % self.streams + expert_index
        ) % _SLEEP_PERIOD == 0
        return (
            pl.when(is_asleep)
            .then(pl.lit(f'"{expert}":null' if self.sleepers == "null" else None))
            .otherwise(member)
        )

    def _events(self, kind: str, rounds: range, cells: pl.DataFrame, tails: list[pl.Expr]) -> list[pl.Series]:
        row = np.arange(len(cells))
        slot = (rounds.start + row // (self.streams * self.block)) * self.block + row % self.block
        label: Any = pl.col("slot")
        if kind == "outcome" and self.swaps_outcomes:
            label = label ^ 1
        if self.labels == "text":
            label = pl.format('"request-{}"', label)
        if self.labels == "time":
            time = datetime(1972, 4, 1) + label * (timedelta(days=1) / self.block)
            label = time.dt.strftime('"%Y-%m-%dT%H:%MZ"')
        stream = self.names[row // self.block % self.streams]
        head = pl.concat_str(pl.lit(f'{{"type":"{kind}","stream":"'), "stream", pl.lit('","round":'), label)
        ending = pl.lit(',"history":true}' if self.is_history else "}")
        events = [pl.concat_str(head, pl.lit(","), tail, ending) for tail in tails]
        if self.block > 1:
            blocks = (event.reshape((-1, self.block)).arr.join(",") for event in events)
            events = [pl.format("[{}]", block) for block in blocks]
        cells = cells.with_columns(stream=stream, slot=slot)
        return [cells.select(event.cast(pl.Binary)).to_series() for event in events]

    def _value(self, expert: str) -> pl.Expr:
        if not self.levels:
            return pl.col(expert)
        levels = np.linspace(0, 1, self.levels + 2)[1:-1].round(3).tolist()
        members = [pl.format(f'"{q}":{{}}', (pl.col(expert) + 4 * (q - 0.5)).round(3)) for q in levels]
        return pl.concat_str(pl.lit("{"), pl.concat_str(members, separator=","), pl.lit("}"))


@cache
def _routes(streams: int, partitions: int) -> pl.DataFrame:
    names = [f"load/{stream:07}" for stream in range(streams)]
    homes = [get_partition(name, partitions, "murmur2") for name in names]
    return pl.DataFrame({"partition": homes, "key": pl.Series(names).cast(pl.Binary)})


SINGLE = Workload("single", streams=10_000, experts=5, rounds=50)
WIDE = Workload("wide", streams=10_000, experts=10, rounds=80, together=True)
QUANTILES = Workload("23 quantiles", streams=1000, experts=5, rounds=40, levels=23)
_WIDE_VARIANT = replace(WIDE, counterpart=WIDE.name)
# Input that a fast path for regular streams would leave out.
VARIANTS = (
    replace(_WIDE_VARIANT, name="nulls", sleepers="null"),
    replace(_WIDE_VARIANT, name="partial values", sleepers="omitted"),
    replace(_WIDE_VARIANT, name="text labels", labels="text"),
    replace(_WIDE_VARIANT, name="time labels", labels="time"),
    replace(_WIDE_VARIANT, name="outcomes out of order", swaps_outcomes=True),
    replace(_WIDE_VARIANT, name="history", is_history=True),
    replace(QUANTILES, name="quantiles in values", together=True, counterpart=QUANTILES.name),
)
WORKLOADS = {
    workload.name: workload
    for workload in (
        SINGLE,
        WIDE,
        Workload("hot stream", streams=1, experts=5, rounds=100_000),
        Workload("million streams", streams=1_000_000, experts=5, rounds=2),
        Workload("100 experts", streams=1000, experts=100, rounds=60, together=True),
        Workload("blocks of 96", streams=200, experts=5, rounds=20, block=96, labels="time"),
        QUANTILES,
        replace(SINGLE, name="64 partitions", partitions=64),
    )
}
