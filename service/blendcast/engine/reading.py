"""Reads the engine's tables from Python. Records are copies, and arrays are views into the state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blendcast.engine.events import InvalidEventError, Label
from blendcast.engine.labels import compute_key
from blendcast.engine.machine.access import list_rows, look_up_row
from blendcast.engine.machine.blocks import MEMBER_SIZE
from blendcast.engine.machine.containers import SERIES_BY_HORIZON
from blendcast.engine.machine.records import NONE, LinkedList, Round, Series, SettledRounds, Stream
from blendcast.engine.machine.state import EngineState, Floats, Ints, UInt32s
from blendcast.engine.machine.storage import is_blank
from blendcast.engine.symbols import Symbols
from blendcast.learning.learner import Learner


class StateReader:
    """A view must be dropped before the engine runs again, because the tables may grow."""

    def __init__(self, state: EngineState, symbols: Symbols) -> None:
        self._state = state
        self._symbols = symbols

    def get_stream(self, stream_index: int) -> Stream:
        """Return the stream `stream_index`."""
        return self._state.read_row("streams", Stream, stream_index)

    def find_stream(self, name: str) -> Stream | None:
        """Return the stream `name`, or None if it does not exist or is blank."""
        symbol = self._symbols.streams.get(name)
        stream = None if symbol is None else self.get_stream(symbol)
        return stream if stream and not is_blank(stream) else None

    def list_stream_indexes(self) -> Ints:
        """Return the indexes of the streams that are not blank."""
        return np.flatnonzero(~is_blank(self._get_stream_rows()))

    def find_series(self, stream: Stream, horizon: Label | None) -> Series | None:
        """Return the series of `stream` for `horizon`, if it has one."""
        if horizon is None:
            first = self.get_series(stream.series.first) if stream.series.length else None
            return first if first and first.horizon == NONE else None
        try:
            series_index = look_up_row(self._state, SERIES_BY_HORIZON, stream.index, compute_key(horizon))
        except InvalidEventError:
            return None
        return None if series_index == NONE else self.get_series(series_index)

    def get_series(self, series_index: int) -> Series:
        """Return the series `series_index`."""
        return self._state.read_row("series", Series, series_index)

    def list_series(self, stream: Stream) -> list[Series]:
        """Return the series of `stream`, in order."""
        return list(map(self.get_series, self.walk_rows("series_links", stream.series)))

    def get_round(self, round_index: int) -> Round:
        """Return the round `round_index`."""
        return self._state.read_row("rounds", Round, round_index)

    def list_rows(self, links_name: str, linked_list: LinkedList) -> Ints:
        """Return the row indexes in `linked_list`, whose links are in the table `links_name`."""
        rows = np.empty(linked_list.length, np.int64)
        list_rows(self._state.arrays[links_name], linked_list.first, rows)
        return rows

    def walk_rows(self, links_name: str, linked_list: LinkedList) -> list[int]:
        """Like `list_rows`, and faster for a short list."""
        if linked_list.length <= 2:
            return [linked_list.first, linked_list.last][: linked_list.length]
        return self.list_rows(links_name, linked_list).tolist()  # type: ignore[no-any-return]

    def get_label(self, symbol: int) -> Any:
        """Return the label of `symbol`, or None for NONE."""
        return None if symbol == NONE else self._symbols.labels.values_by_symbol[symbol]

    def get_members(self, series: Series) -> NDArray[Any]:
        """Return the `Member` rows of `series`."""
        start = series.layout_address // MEMBER_SIZE
        return self._state.arrays["member_cells"][start : start + series.expert_count]

    def get_expert_names(self, series: Series) -> list[str]:
        """Return the names of the experts of `series`, by expert index."""
        return self.name_experts(self.get_members(series)["symbol"])

    def name_experts(self, symbols: NDArray[Any]) -> list[str]:
        """Return the name of each of the expert `symbols`."""
        return list(map(self._symbols.experts.values_by_symbol.__getitem__, symbols.tolist()))

    def get_muted_names(self, stream: Stream) -> list[str]:
        """Return the muted experts of `stream`, sorted."""
        if not stream.muted_count:
            return []
        return sorted(self.name_experts(self._state.key_cells[stream.muted_address :][: stream.muted_count]))

    def get_levels(self, series: Series) -> Floats:
        """Return the levels of `series`."""
        return self.get_cells(series.layout_address + MEMBER_SIZE * series.expert_count, series.level_count)

    def get_model(self, series: Series, learner: Learner) -> Floats:
        """Return the model block of `series`, which is empty before its first blend."""
        if series.model_address == NONE:
            return self.get_cells(0, 0)
        return self.get_cells(
            series.model_address, learner.get_model_size(series.expert_count, series.level_count)
        )

    def get_round_block(self, round_: Round, learner: Learner) -> Floats:
        """Return the whole block of `round_`; see `machine.blocks`."""
        kernel_size = learner.get_round_size(round_.expert_count, round_.level_count)
        return self.get_cells(round_.block_address, round_.level_count + round_.expert_count + kernel_size)

    def get_cells(self, address: int, cell_count: int) -> Floats:
        """Return `cell_count` cells of the pool from `address`."""
        return self._state.cells[address : address + cell_count]

    def get_settled_keys(self, settled: SettledRounds) -> Ints:
        """Return a copy of the keys in `settled`, with the next to be forgotten first."""
        if settled.keys_address == NONE:
            return settled.first_key + settled.stride * np.arange(settled.length)
        return _unroll(self._state.key_cells[settled.keys_address :], settled)

    def get_settled_checksums(self, settled: SettledRounds) -> UInt32s:
        """Return a copy of the checksums in `settled`, in the order of its keys."""
        return _unroll(self._state.checksum_cells[2 * settled.checksums_address :], settled)

    def _get_stream_rows(self) -> Any:
        return self._state.arrays["streams"][: self._state.read_register("stream_row_count")].view(
            np.recarray
        )


def _unroll(ring: NDArray[Any], settled: SettledRounds) -> NDArray[Any]:
    end = settled.start + settled.length
    if end <= settled.capacity:
        return ring[settled.start : end].copy()
    return np.concatenate((ring[settled.start : settled.capacity], ring[: end - settled.capacity]))
