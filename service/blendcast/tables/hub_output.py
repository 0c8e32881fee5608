"""Blends as hubverse model output."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from blendcast.tables.hub_config import HubConfig
from blendcast.tables.ordering import mark_run_starts
from blendcast.tables.source import ROW_INDEX, format_count
from blendcast.tables.table import Table

_FILE_DATE = "submission date"


@dataclass(frozen=True)
class HubOutput:
    files: dict[str, pl.DataFrame]
    """By file name. The suffix is `.csv`, unless the hub accepts only `.parquet` or `.arrow`."""
    notes: list[str]


def build_submissions(table: Table, blends: pl.DataFrame, model_name: str) -> HubOutput:
    """Return one file for each submission date of `table`, which must have been read from a hub.

    `blends` has the columns of `Table.get_forecast_keys`, `value`, and `quantile` if the table has levels.
    Of rows with equal keys, the last is used. A blend goes into the file of its forecast's latest
    prediction, so no file depends on a submission with a later date.
    """
    config = table.hub_config
    if config is None:
        raise ValueError(f"{table.name} was not read from a hub")
    forecast_indices = table.predictions.forecast_indices
    is_latest = np.roll(mark_run_starts(forecast_indices), -1)
    issued = pl.Series(table.predictions.issued[is_latest]).cast(pl.Datetime("us"))
    rows = table.source.frame[table.predictions.source_rows[is_latest]]
    rows = rows.with_columns(
        issued.dt.to_string("%F").alias(_FILE_DATE), pl.col(pl.Categorical).cast(pl.String)
    )

    keys = table.get_forecast_keys(forecast_indices[is_latest])
    level_columns = ["quantile"] if table.has_quantiles else []
    blends = blends.unique([*keys.columns, *level_columns], keep="last").select(
        *keys.columns, *level_columns, "value"
    )
    matches = keys.with_row_index().join(blends, keys.columns).sort("index", *level_columns)
    rows = rows[matches["index"]].with_columns(matches["value"])
    if table.has_quantiles:
        rows = rows.with_columns(output_type_id=matches["quantile"])

    notes = []
    if earlier_count := int(np.count_nonzero(~is_latest)):
        count = format_count(earlier_count, "submission date")
        notes.append(f"Forecasts with several dates are written under the latest, and omitted under {count}.")
    values = _apply_value_ranges(rows, config)
    if changed_count := int((values != rows["value"]).sum()):
        notes.append(
            f"Rounded or clipped {format_count(changed_count, 'value')} as hub-config/tasks.json requires."
        )
    rows = rows.with_columns(values.cast(pl.Int64) if _requires_integers(config, rows) else values)

    suffix = "csv" if "csv" in config.file_formats or not config.file_formats else config.file_formats[0]
    rows = _set_column_types(rows, table, is_csv=suffix == "csv")
    hub_columns = [name for name in rows.columns if " " not in name and name != ROW_INDEX]
    files = {
        f"{date}-{model_name}.{suffix}": part.select(hub_columns)
        for (date,), part in rows.partition_by(_FILE_DATE, as_dict=True).items()
    }
    return HubOutput(files, notes)


def _apply_value_ranges(rows: pl.DataFrame, config: HubConfig) -> pl.Series:
    output_type = rows["output_type"].first()
    result = pl.col("value")
    for target in config.targets:
        if value_range := target.value_ranges.get(str(output_type)):
            value = pl.col("value").round() if value_range.type == "integer" else pl.col("value")
            clipped = value.clip(value_range.minimum, value_range.maximum)
            result = pl.when(target.match_rows(rows.columns)).then(clipped).otherwise(result)
    return rows.select(result).to_series()


def _requires_integers(config: HubConfig, rows: pl.DataFrame) -> bool:
    """Return whether every row is of a target whose values are integers."""
    output_type = str(rows["output_type"].first())
    conditions = [
        target.match_rows(rows.columns)
        for target in config.targets
        if output_type in target.value_ranges and target.value_ranges[output_type].type == "integer"
    ]
    return bool(conditions) and bool(rows.select(pl.any_horizontal(conditions).all()).item())


def _set_column_types(rows: pl.DataFrame, table: Table, is_csv: bool) -> pl.DataFrame:
    """Give dates and horizons the types that the hub's validation expects in a binary format."""
    if is_csv:
        return rows
    for role in ("issued", "round", "horizon"):
        name = table.roles.columns.get(role, "")
        if rows.schema.get(name) == pl.String:
            column = rows[name]
            typed = (
                column.cast(pl.Int32, strict=False)
                if role == "horizon"
                else column.str.to_date("%F", strict=False)
            )
            rows = rows if typed.has_nulls() else rows.with_columns(typed)
    return rows
