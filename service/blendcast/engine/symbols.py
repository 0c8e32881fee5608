"""Interns stream names, labels and expert names as *symbols*, the integers that the state machine uses."""

import struct
from array import array
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec
import numpy as np

from blendcast.engine.events import InvalidEventError, Label
from blendcast.engine.labels import compute_key, compute_keys
from blendcast.engine.limits import check_name
from blendcast.engine.machine.access import mark_used_symbols, move_marked_text
from blendcast.engine.machine.containers import HEAP_ENTRY_SIZE
from blendcast.engine.machine.records import NONE
from blendcast.engine.machine.state import Bytes, EngineState

_SYMBOL_ROW = struct.Struct("<qqhh??2x")  # a `records.Symbol`
_BYTES_PER_SYMBOL = 128  # roughly, in Python objects and table rows
_MIN_GARBAGE_BYTES = 2**20
_MIN_BULK_COUNT = 16
_MAX_CACHED_ITEMS = 50_000
_encode_json = msgspec.json.encode


class SymbolTable(dict[Any, int]):
    """Maps each value to its symbol, and interns a value when it is first looked up. None maps to NONE.

    `compute_key` gives the `key` of a value's row, or raises `InvalidEventError`. An invalid value gets a
    symbol too, so that the state machine rejects its event in order.
    """

    __slots__ = (
        "_free_symbols",
        "_owner",
        "compute_key",
        "max_text_length",
        "table_name",
        "values_by_symbol",
    )

    def __init__(self, owner: SymbolText, table_name: str, compute_key: Callable[[Any], int]) -> None:
        super().__init__({None: NONE})
        self.table_name = table_name
        self.compute_key = compute_key
        self.values_by_symbol: list[Any] = []
        self.max_text_length = 0
        self._owner = owner
        self._free_symbols: list[int] = []

    def __missing__(self, value: Any) -> int:
        try:
            return self.add(value, self.compute_key(value))
        except InvalidEventError:
            return self.add(value, None)

    def add(self, value: Any, key: int | None) -> int:
        """Intern the new `value` with `key`, or as invalid if that is None. Return its symbol."""
        symbol = self._free_symbols.pop() if self._free_symbols else self._allocate_symbols(1)[0]
        self.values_by_symbol[symbol] = value
        self[value] = symbol
        self._write_row(symbol, value, key)
        return symbol

    def add_labels(self, labels: Iterable[Label]) -> None:
        """Intern those of `labels` that are new, several times faster than one look-up for each would."""
        new_labels = [label for label in labels if label not in self]
        if len(new_labels) < _MIN_BULK_COUNT:
            return
        try:
            keys = compute_keys(new_labels)
        except InvalidEventError:
            return  # each look-up then tells the valid labels from the others
        symbols = self._allocate_symbols(len(new_labels))
        for symbol, label in zip(symbols, new_labels, strict=True):
            self.values_by_symbol[symbol] = label
        self.update(zip(new_labels, symbols, strict=True))
        texts = list(map(_encode_json, new_labels))
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        self.max_text_length = max(self.max_text_length, int(lengths.max()))
        self._owner.reserve_rows(self.table_name, len(self.values_by_symbol))
        rows = self._owner.state.arrays[self.table_name]
        indexes = np.array(symbols)
        rows["key"][indexes] = keys
        rows["text_start"][indexes] = (
            self._owner.append(b"".join(texts), len(texts)) + np.cumsum(lengths) - lengths
        )
        rows["text_length"][indexes] = lengths
        rows["is_valid"][indexes] = True

    def remove_unmarked(self, old_text: Bytes) -> None:
        """Free the symbols that are not marked, and append the text of the others from `old_text` again."""
        owner = self._owner
        rows = owner.state.arrays[self.table_name][: len(self.values_by_symbol)]
        self._free_symbols = np.flatnonzero(~rows["is_marked"]).tolist()
        self.values_by_symbol = self.values_by_symbol.copy()  # an OutputBatch may still hold the old list
        for symbol in self._free_symbols:
            if self.values_by_symbol[symbol] is not None:
                del self[self.values_by_symbol[symbol]]
                self.values_by_symbol[symbol] = None
        start = owner.length
        owner.length = move_marked_text(owner.state, rows, old_text, start)
        owner.byte_count += (len(rows) - len(self._free_symbols)) * _BYTES_PER_SYMBOL + owner.length - start

    def _allocate_symbols(self, count: int) -> list[int]:
        symbols = self._free_symbols[-count:]
        del self._free_symbols[-count:]
        first_new_symbol = len(self.values_by_symbol)
        self.values_by_symbol += [None] * (count - len(symbols))
        return [*symbols, *range(first_new_symbol, len(self.values_by_symbol))]

    def _write_row(self, symbol: int, value: Any, key: int | None) -> None:
        owner = self._owner
        state = owner.state
        if symbol >= len(state.arrays[self.table_name]):
            owner.reserve_rows(self.table_name, symbol + 1)
        text = utf8 = b""
        if key is None:
            owner.byte_count += len(str(value)) if isinstance(value, str) else 0
        else:
            text = _encode_json(value)
            utf8 = value.encode() if self.table_name == "stream_names" else b""
            self.max_text_length = max(self.max_text_length, len(text))
        start = owner.append(text + utf8)
        row = (key or 0, start, len(text), len(utf8), key is not None, False)
        _SYMBOL_ROW.pack_into(state.buffers[self.table_name], symbol * _SYMBOL_ROW.size, *row)


class TupleCache(dict[tuple[Any, ...], bytes]):
    """Remembers `convert` of each tuple. Events repeat their lists of experts and of levels."""

    def __init__(self, convert: Callable[[tuple[Any, ...]], bytes]) -> None:
        self._convert = convert
        self._item_count = 0

    def __missing__(self, items: tuple[Any, ...]) -> bytes:
        self._item_count += len(items) + 1
        if self._item_count > _MAX_CACHED_ITEMS:
            self.clear()
            self._item_count = 0
        return self.setdefault(items, self._convert(items))


class SymbolText:
    """The storage that the symbol tables of one `state` share."""

    def __init__(self, state: EngineState) -> None:
        self.state = state
        self.length = 0
        self.byte_count = 0  # an estimate of the memory that all symbols take

    def append(self, text: bytes, symbol_count: int = 1) -> int:
        """Store the `text` of `symbol_count` symbols, and return its start."""
        start = self.length
        self.length = start + len(text)
        self.byte_count += symbol_count * _BYTES_PER_SYMBOL + len(text)
        if self.length > len(self.state.symbol_text):
            self.state.reserve("symbol_text", self.length)
        self.state.buffers["symbol_text"][start : self.length] = text
        return start

    def reserve_rows(self, table_name: str, row_count: int) -> None:
        """Grow the symbol table `table_name`. The tables of streams grow with that of their names."""
        self.state.reserve(table_name, row_count)
        if table_name == "stream_names":
            capacity = len(self.state.stream_names)
            self.state.reserve("streams", capacity)
            self.state.reserve("dirty_links", capacity)
            self.state.reserve("timer_queue", 2 * capacity * HEAP_ENTRY_SIZE)


class Symbols:
    """The three symbol tables of `state`. `compute_stream_key` gives the group index of a valid stream."""

    def __init__(self, state: EngineState, compute_stream_key: Callable[[str], int]) -> None:
        self._state = state
        self._text = SymbolText(state)
        self._collection_threshold = _MIN_GARBAGE_BYTES
        self.streams = SymbolTable(self._text, "stream_names", compute_stream_key)
        self.labels = SymbolTable(self._text, "labels", compute_key)
        self.experts = SymbolTable(self._text, "expert_names", _compute_expert_key)
        self.expert_lists = TupleCache(partial(_pack_symbols, self.experts))  # to int32 symbols
        state.reserve("timer_queue", 2 * len(state.streams) * HEAP_ENTRY_SIZE)

    @property
    def needs_collection(self) -> bool:
        """Whether so much has been interned since `collect_garbage` that its cost is amortized."""
        return self._text.byte_count > self._collection_threshold

    def collect_garbage(self) -> None:
        """Free the symbols that the state no longer uses. No batch or output may be pending."""
        mark_used_symbols(self._state)
        self.expert_lists.clear()
        old_text = self._state.symbol_text[: self._text.length].copy()
        self._text.length = 0
        self._text.byte_count = 0
        for table in (self.streams, self.labels, self.experts):
            table.remove_unmarked(old_text)
        self.postpone_collection()

    def postpone_collection(self) -> None:
        """Treat all present symbols as used, as they are after a collection or a restore."""
        marking_cost = 16 * self._state.read_register("index_count")
        self._collection_threshold = 2 * self._text.byte_count + marking_cost + _MIN_GARBAGE_BYTES


def _pack_symbols(table: SymbolTable, values: tuple[Any, ...]) -> bytes:
    return array("i", map(table.__getitem__, values)).tobytes()


def _compute_expert_key(name: str) -> int:
    if type(name) is not str:
        raise TypeError(f"an expert's name must be a str, not {name!r:.60}")
    check_name("expert", name)
    return 0
