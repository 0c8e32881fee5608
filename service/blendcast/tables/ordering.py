"""Sorting and grouping rows by several integer keys."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

type Integers = NDArray[np.signedinteger[Any]]
type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]

_MAX_DENSE_KEY = 2**28


def get_sort_order(*keys: NDArray[Any]) -> Integers:
    """Return the row indices in stable order by the first of `keys`, then the second, and so on."""
    row_count = len(keys[0])
    if _is_sorted(keys):
        return np.arange(row_count, dtype=np.int32)
    packed = _pack_keys([*keys, np.arange(row_count, dtype=np.int32)])
    if packed is None:
        frame = pl.DataFrame({str(index): key for index, key in enumerate(keys)})
        order = frame.select(pl.arg_sort_by(frame.columns, maintain_order=True)).to_series()
        return order.cast(pl.Int32).to_numpy()
    packed.sort()
    packed &= 2 ** (row_count - 1).bit_length() - 1
    return packed.astype(np.int32)


def _is_sorted(keys: Sequence[NDArray[Any]]) -> bool:
    is_tied = np.ones_like(keys[0][1:], np.bool_)
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied &= key[1:] == key[:-1]
    return True


def _pack_keys(keys: Sequence[NDArray[Any]]) -> NDArray[np.int64] | None:
    """Return integer `keys` as bit fields of one int64, if they fit. numpy sorts that with SIMD."""
    packed = np.zeros(len(keys[0]), np.int64)
    free_bits = 63
    for key in keys:
        if key.dtype.kind != "i" or int(key.max()) - int(key.min()) > np.iinfo(key.dtype).max:
            return None
        field = key - key.min() if key.min() else key
        if field.max() > _MAX_DENSE_KEY:  # times are usually multiples of an hour or a day
            field = field // np.gcd.reduce(field)
        bit_count = int(field.max()).bit_length()
        free_bits -= bit_count
        if free_bits < 0:
            return None
        packed <<= bit_count
        packed |= field
    return packed


def mark_run_starts(*keys: NDArray[Any], order: Integers | None = None) -> Mask:
    """Return whether each row differs from its predecessor in any of `keys`, with rows taken in `order`."""
    is_start = np.zeros(len(keys[0] if order is None else order), np.bool_)
    is_start[:1] = True
    for key in reversed(keys):  # the last key varies most, and often distinguishes all rows
        if is_start.all():
            break
        ordered = key if order is None else key[order]
        is_start[1:] |= ordered[1:] != ordered[:-1]
    return is_start


def number_runs(is_start: Mask) -> Integers:
    """Return the index of each row's run, given the result of `mark_run_starts`."""
    run_indices = is_start.astype(np.int32)
    run_indices[:1] = 0
    return np.cumsum(run_indices, out=run_indices)


def select_rows[Array: NDArray[Any]](array: Array, is_selected: Mask) -> Array:
    """Return `array[is_selected]`, without a copy if all rows are selected."""
    return array if is_selected.all() else cast("Array", array[is_selected])


def group_rows(*keys: NDArray[Any]) -> tuple[Integers, Integers]:
    """Group rows with equal `keys`, in key order. Return each row's group and each group's first row."""
    order = get_sort_order(*keys)
    is_start = mark_run_starts(*keys, order=order)
    group_indices = np.empty_like(order)
    group_indices[order] = number_runs(is_start)
    return group_indices, select_rows(order, is_start)


def expand_ranges(starts: Integers, lengths: Integers) -> Integers:
    """Return the concatenation of `range(start, start + length)` for all `starts` and `lengths`."""
    output_starts = np.cumsum(lengths) - lengths
    indices: Integers = np.repeat(starts - output_starts, lengths) + np.arange(lengths.sum())
    return indices
