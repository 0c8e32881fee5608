"""An engine's blends and weights as polars frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from blendcast.engine import OutputBatch


def build_key_frame(output: OutputBatch) -> pl.DataFrame:
    """Return the text columns `stream`, `round` and `horizon`, with a row for each blend of `output`."""
    return pl.DataFrame(
        {
            "stream": _gather_names(output.stream_names, output.blends["stream"]),
            "round": _gather_names(output.labels, output.blends["label"]),
            "horizon": _gather_names(output.labels, output.blends["horizon"]),
        }
    )


def build_blend_frame(output: OutputBatch, keys: pl.DataFrame) -> pl.DataFrame:
    """Return `keys`, which has a row per blend, by level and with `quantile`, `revision` and `value`.

    Each prediction interval adds two columns such as `lo_80` and `hi_80`, which are null where it is absent.
    """
    columns = [pl.Series("value", output.levels["value"].copy())]
    for percent in output.interval_percents:
        is_selected = output.intervals["percent"] == percent
        # A blend with intervals has a single level.
        level_rows = output.blends["level_end"][_find_owners(output.blends["interval_end"])[is_selected]] - 1
        for prefix, field in (("lo", "low"), ("hi", "high")):
            limits = np.full(len(output.levels), np.nan)
            limits[level_rows] = output.intervals[field][is_selected]
            columns.append(pl.Series(f"{prefix}_{percent}", limits, nan_to_null=True))
    return _build_level_frame(output, keys).with_columns(columns)


def build_weight_frame(output: OutputBatch, keys: pl.DataFrame) -> pl.DataFrame:
    """Like `build_blend_frame`, but with `expert` and `weight` for each awake expert instead of `value`."""
    rows = _build_level_frame(output, keys)[_find_owners(output.levels["weight_end"])]
    return rows.with_columns(
        expert=_gather_names(output.expert_names, output.weight_experts), weight=pl.Series(output.weights)
    )


def _build_level_frame(output: OutputBatch, keys: pl.DataFrame) -> pl.DataFrame:
    blend_indices = _find_owners(output.blends["level_end"])
    levels = output.levels["level"]
    return keys[blend_indices].with_columns(
        quantile=pl.Series(np.where(levels > 0, levels, np.nan), nan_to_null=True),
        revision=pl.Series(output.blends["revision"][blend_indices], dtype=pl.Int64),
    )


def _find_owners(ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the index of the range that holds each position, for consecutive ranges with these `ends`."""
    return np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))


def _gather_names(names: Sequence[Any], indices: NDArray[np.int32]) -> pl.Series:
    distinct_indices, positions = np.unique(indices, return_inverse=True)
    texts = [None if index < 0 else str(names[index]) for index in distinct_indices.tolist()]
    return pl.Series(texts, dtype=pl.String).gather(positions)
