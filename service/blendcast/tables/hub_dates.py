"""A hub's target dates and horizons, each derived from the other where it is missing."""

import re

import polars as pl

from blendcast.tables.dates import read_times
from blendcast.tables.hub_config import HubConfig
from blendcast.tables.labels import MISSING
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.source import Source, format_count

_UNIT_NAMES = {"day": "1d", "week": "1w", "month": "1mo"}


def read_dates(source: Source, name: str, options: TableOptions) -> pl.Series:
    """Read the column `name` as dates, with null for an empty cell."""
    times = read_times(source, name, options, allows_missing=True)
    if len(times.keys) and not times.kind.is_dated:
        raise TableError(f"{source.name}: the column {name!r} holds {times.kind.value}, not dates.")
    return (
        pl.Series(name, times.keys)
        .cast(pl.Datetime("us"))
        .gather(pl.Series(times.codes).replace(MISSING, None))
    )


def derive_target_dates(
    source: Source, issued: str, horizon: str, config: HubConfig, options: TableOptions
) -> pl.Series:
    """Return `issued` plus `horizon` times the unit, which `options` or else `config` gives.

    The result is null for a row without a horizon, or of a target without a unit.
    """
    unit = pl.lit(None, pl.String)
    if options.horizon_unit:
        unit = pl.lit(_parse_unit(options.horizon_unit))
    else:
        for target in config.targets:
            if target.time_unit in _UNIT_NAMES:
                unit = (
                    pl.when(target.match_rows(source.columns))
                    .then(pl.lit(_UNIT_NAMES[target.time_unit]))
                    .otherwise(unit)
                )
    frame = source.frame.with_columns(read_dates(source, issued, options), unit.alias("time unit"))
    labels = frame[horizon].cast(pl.String)
    steps = labels.cast(pl.Int16, strict=False).cast(pl.Int64)
    is_invalid = steps.is_null() & labels.is_not_null() & frame["time unit"].is_not_null()
    source.reject_cells(
        horizon, is_invalid, "is not an integer below 32,768, so the target date cannot be derived."
    )
    size = pl.col("time unit").str.extract(r"(\d+)").cast(pl.Int64)
    offset = (size * steps).cast(pl.String) + pl.col("time unit").str.extract(r"(\D+)")
    return frame.select(pl.col(issued).dt.offset_by(offset)).to_series()


def _parse_unit(text: str) -> str:
    unit = _UNIT_NAMES.get(text.lower().removesuffix("s"), text.lower())
    if not re.fullmatch(r"[1-9]\d?(h|d|w|mo)", unit):
        raise TableError(f"{format_option('horizon_unit', text)} must be a duration such as 1d, 1w or 1mo.")
    return unit


def resolve_horizons(frame: pl.DataFrame, notes: list[str]) -> pl.Series:
    """Return horizons with which forecasts from different submission rounds stay distinct.

    `frame` has the columns `target`, `stream`, `round`, `issued` and `horizon`. A horizon is kept unless
    it is null, or is used for one stream and round at different numbers of steps after `issued`.
    """
    # The number of distinct combinations is small, so the work is done on those and joined back.
    tasks = frame.unique(maintain_order=True)
    spacing = pl.col("round").unique().sort().diff().min().dt.total_seconds().fill_null(86_400).over("target")
    spacing = (
        pl.when(spacing.is_between(28 * 86_400, 31 * 86_400)).then(31 * 86_400).otherwise(spacing.clip(1))
    )
    steps = ((pl.col("round") - pl.col("issued")).dt.total_seconds() / spacing).ceil().cast(pl.Int64)
    tasks = tasks.with_columns(step=steps, label=pl.col("horizon").cast(pl.String))
    usual_offset = (pl.col("label").cast(pl.Int64, strict=False) - pl.col("step")).drop_nulls().mode().max()
    is_ambiguous = pl.col("step").n_unique().over("stream", "round", "label") > 1
    derived = (pl.col("step") + usual_offset.over("target").fill_null(0)).cast(pl.String)
    tasks = tasks.select(
        *frame.columns,
        resolved=pl.when(is_ambiguous | pl.col("label").is_null())
        .then(derived)
        .otherwise("label")
        .cast(pl.Categorical),
    )
    horizons = frame.join(tasks, frame.columns, how="left", nulls_equal=True, maintain_order="left")[
        "resolved"
    ]
    if changed_count := int((horizons != frame["horizon"]).sum()):
        notes.append(
            f"Corrected the horizon of {format_count(changed_count, 'row')} to agree with the dates."
        )
    return horizons
