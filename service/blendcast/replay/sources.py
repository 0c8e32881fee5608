"""The interface between a replay and its input, which is a table or a recording."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from numpy.typing import NDArray

from blendcast.engine import Engine, OutputBatch, Rejection
from blendcast.learning.jit import Ints


class BufferLimits(NamedTuple):
    """How many learned predictions, and how many scored blends, a replay may keep in memory."""

    value_count: int
    blend_count: int


class EventChunk(Protocol):
    """Consecutive events. The same chunk may be given to several engines."""

    @property
    def progress(self) -> float:
        """The fraction of the source that ends with this chunk."""

    def feed_engine(self, engine: Engine) -> list[Rejection]:
        """Let `engine` process the events, and return the rejections."""

    def locate_rejection(self, rejection: Rejection) -> str:
        """Return the location of `rejection` in the input, such as `events.jsonl, line 7`."""


class RoundIndexer(Protocol):
    """Numbers the distinct round labels of all streams from 0, in order of time."""

    @property
    def round_count(self) -> int:
        """An upper bound on the numbers returned so far."""

    def get_indices(self, output: OutputBatch, rows: NDArray[Any]) -> Ints:
        """Return the number for each of `rows`, which are blends or learned rounds of `output`, or -1."""

    def get_label(self, index: int) -> str:
        """Return the label that has the number `index`."""


class EventSource(Protocol):
    """Gives the same events on every iteration."""

    @property
    def buffer_limits(self) -> BufferLimits:
        """The limits of a `RoundBuffer`."""

    def iterate_chunks(self) -> Iterator[EventChunk]:
        """Yield all events in order."""

    def create_round_indexer(self) -> RoundIndexer:
        """Return an indexer for the output of one engine."""

    def split_streams(self) -> Sequence[Self]:
        """Return sources with disjoint streams, which separate engines can process in parallel."""

    def select_streams(self, chunk_round_counts: Mapping[str, int]) -> Sequence[Self]:
        """Return sources of the streams in `chunk_round_counts`, with about that many rounds per chunk."""

    def exclude_expert(self, expert: str) -> Self:
        """Return a source in which `expert` gives no prediction."""
