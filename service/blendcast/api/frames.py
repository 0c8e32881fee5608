"""Returns frames as the kind that the caller passed in: pandas or polars."""

from typing import Any

import numpy as np
import polars as pl

from blendcast.errors import BlendcastError
from blendcast.tables.frames import select_key_columns
from blendcast.tables.table import Table

BLEND_COLUMN = "blend"


def is_pandas(frame: Any) -> bool:
    """Return whether `frame` is a pandas frame, without importing pandas."""
    return hasattr(frame, "itertuples")


def collect_frame(data: Any) -> Any:
    """Return `data`, collected if it is a polars `LazyFrame`."""
    return data.collect() if isinstance(data, pl.LazyFrame) else data


def convert_like(frame: pl.DataFrame, input_frame: Any) -> Any:
    """Return `frame` as pandas if `input_frame` is a pandas frame, and otherwise unchanged."""
    if not is_pandas(input_frame):
        return frame
    # `to_pandas` would need pyarrow.
    return type(input_frame)({column.name: column.to_numpy() for column in frame})


def add_blend_columns(input_frame: Any, table: Table, blends: pl.DataFrame) -> Any:
    """Return a copy of `input_frame`, which was read as `table`, with a `blend` column.

    `blends` has the columns `forecast`, `quantile` and `value`. If a row of the input holds several quantile
    levels, there is a column such as `blend_0.1` for each level. Prediction intervals add columns such as
    `blend_lo_80`.
    """
    forecasts, levels = table.map_input_rows(len(input_frame))
    rows = pl.DataFrame({"forecast": forecasts.astype(np.int64)})

    def look_up_values(keys: pl.DataFrame) -> pl.Series:
        return keys.join(blends, keys.columns, how="left", maintain_order="left")["value"]

    if not table.has_quantiles:
        matches = rows.join(blends, "forecast", how="left", maintain_order="left")
        limits = matches.select(pl.selectors.starts_with("lo_", "hi_"))
        columns = {BLEND_COLUMN: matches["value"]} | {
            f"{BLEND_COLUMN}_{limit.name}": limit for limit in limits
        }
    elif levels is not None:
        columns = {BLEND_COLUMN: look_up_values(rows.with_columns(quantile=pl.Series(levels)))}
    else:
        columns = {
            f"{BLEND_COLUMN}_{level}": look_up_values(rows.with_columns(quantile=level))
            for level in blends["quantile"].unique().sort()
        }
    if existing := [name for name in columns if name in input_frame.columns]:
        raise BlendcastError(f"the frame already has a column {existing[0]!r}; drop or rename it")
    return _append_columns(input_frame, pl.DataFrame(columns))


def replace_forecast_column(input_frame: Any, table: Table, frame: pl.DataFrame) -> Any:
    """Return `frame` like `input_frame`, with that frame's key columns in place of `forecast`."""
    forecasts = frame["forecast"].to_numpy()
    keys = select_key_columns(input_frame, table, forecasts)
    series = table.forecasts.series_indices[forecasts]
    columns = frame.drop("forecast")
    if table.has_horizons and "horizon" not in table.roles.columns:  # derived from the cutoffs
        horizons = pl.Series("horizon", table.horizons).gather(table.series_horizon_indices[series])
        columns = columns.insert_column(0, horizons)
    return _append_columns(keys, columns)


def _append_columns(frame: Any, columns: pl.DataFrame) -> Any:
    if is_pandas(frame):
        return frame.assign(**{column.name: column.to_numpy() for column in columns})
    return frame.with_columns(columns)
