"""The logic of `Blender.learn_frame` and `Blender.predict_frame`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from blendcast.api.frames import add_blend_columns, collect_frame
from blendcast.api.replaying import build_table_options
from blendcast.engine import Engine, Prediction
from blendcast.errors import BlendcastError
from blendcast.replay.resuming import describe_state, resume_source
from blendcast.replay.table_replay import find_table_rejections
from blendcast.replay.table_source import TableSource
from blendcast.tables.events import iterate_events
from blendcast.tables.options import use_keyword_syntax
from blendcast.tables.reading import read_table
from blendcast.tables.table import Table

_BLEND_SCHEMA = pl.Schema({"forecast": pl.Int64, "quantile": pl.Float64, "value": pl.Float64})
_CALLER_STACK_LEVEL = 3


def learn_frame(engine: Engine, frame: Any, keywords: Mapping[str, Any]) -> None:
    """Run the events of `frame`, read with the table options in `keywords`, through `engine`.

    No time passes. Rounds that `engine` has learned are skipped, and rejected values give a warning.
    """
    table = _read_frame(engine, frame, keywords)
    rejections = find_table_rejections(table, strict=False)
    for chunk in resume_source(TableSource.from_table(table, has_clock=False), engine).iterate_chunks():
        rejections.add_rejections(chunk.feed_engine(engine), chunk.locate_rejection)
        engine.take_output()
    engine.metadata |= table.metadata
    if rejected_count := rejections.counts.total():
        message = f"Values that were not learned: {rejected_count:,}.{rejections.format_hint()}"
        warnings.warn(message, stacklevel=_CALLER_STACK_LEVEL)


def predict_frame(
    engine: Engine, predict: Callable[..., Any], frame: Any, keywords: Mapping[str, Any]
) -> Any:
    """Return `frame` with a `blend` column from `predict`, which is `Blender.predict` on `engine`."""
    frame = collect_frame(frame)
    table = _read_frame(engine, frame, keywords)
    forecasts = table.forecasts
    labels = table.round_labels.labels.gather(table.rounds.label_indices[forecasts.round_indices])
    series = (table.series[index] for index in forecasts.series_indices.tolist())
    forecast_indices = {key: index for index, key in enumerate(zip(series, labels, strict=True))}
    values: dict[tuple[int, float | None], float] = {}
    for event in iterate_events(table):
        if not isinstance(event, Prediction):
            continue
        index = forecast_indices[(event.stream, event.horizon), event.round]
        try:
            blend = predict(event.values, event.round, stream=event.stream, horizon=event.horizon)
        except BlendcastError as error:
            raise BlendcastError(
                f"{table.source.locate_row(forecasts.source_rows[index])}: {error}"
            ) from None
        by_level = blend if isinstance(blend, dict) else {None: blend}
        values |= {(index, level): value for level, value in by_level.items()}
    blends = pl.DataFrame([(*key, value) for key, value in values.items()], _BLEND_SCHEMA, orient="row")
    blended_frame = add_blend_columns(frame, table, blends)
    engine.metadata = table.metadata | engine.metadata
    return blended_frame


def _read_frame(engine: Engine, frame: Any, keywords: Mapping[str, Any]) -> Table:
    with use_keyword_syntax():
        return read_table(frame, build_table_options(keywords), describe_state(engine))
