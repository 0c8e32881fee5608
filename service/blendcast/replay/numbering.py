"""Stable numbers for the names in an engine's output, whose own indices hold for one batch only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blendcast.engine import OutputBatch
from blendcast.learning.jit import Ints
from blendcast.tables.table import Series

_HORIZON_BITS = 32


class NameNumbering:
    """Numbers names from 0. `names` lists them by number."""

    def __init__(self) -> None:
        self.names: list[Any] = []
        self._numbers: dict[Any, int] = {}

    def get_number(self, name: Any) -> int:
        """Return the number of `name`, assigning the next one if it is new."""
        number = self._numbers.setdefault(name, len(self.names))
        if number == len(self.names):
            self.names.append(name)
        return number

    def number_column(self, indices: NDArray[Any], names: Sequence[Any]) -> Ints:
        """Return the number of `names[index]` for each of `indices`. A negative index stands for None."""
        positions: Ints = np.maximum(indices, -1, dtype=np.int64) + 1
        numbers: Ints = np.bincount(positions)
        used_positions = np.flatnonzero(numbers)
        numbers[used_positions] = [
            self.get_number(names[position - 1] if position else None) for position in used_positions.tolist()
        ]
        return numbers[positions]

    def number_in_order(self, indices: NDArray[Any], names: Sequence[Any]) -> Ints:
        """Like `number_column`, but new names are numbered in the order of `indices`."""
        for index in dict.fromkeys(indices.tolist()):
            self.get_number(names[index])
        return self.number_column(indices, names)


class SeriesNumbering:
    """Gives each pair of stream and horizon an integer code."""

    def __init__(self) -> None:
        self._streams = NameNumbering()
        self._horizons = NameNumbering()

    def get_code(self, series: Series) -> int:
        """Return the code of `series`."""
        return self._streams.get_number(series.stream) << _HORIZON_BITS | self._horizons.get_number(
            series.horizon
        )

    def encode_rows(self, output: OutputBatch, rows: NDArray[Any]) -> Ints:
        """Return the code for each of `rows`, which are blends or learned rounds of `output`."""
        streams = self._streams.number_column(rows["stream"], output.stream_names)
        return streams << _HORIZON_BITS | self._horizons.number_column(rows["horizon"], output.labels)
