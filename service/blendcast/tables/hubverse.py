"""Forecast hubs in the hubverse layout: `model-output/<model>/<date>-<model>.csv` beside `target-data/`."""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from blendcast.tables.building import build_table
from blendcast.tables.date_formats import DAY_US
from blendcast.tables.hub_config import HubConfig, read_hub_config
from blendcast.tables.hub_dates import derive_target_dates, read_dates, resolve_horizons
from blendcast.tables.hub_files import (
    BLENDABLE_TYPES,
    FILE_DATE,
    MODEL,
    OBSERVATION_COLUMNS,
    OUTPUT_COLUMNS,
    list_target_data,
    read_submissions,
    read_target_data,
)
from blendcast.tables.keys import STREAM_SEPARATOR
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.roles import Roles
from blendcast.tables.rows import DEFAULT_STREAM, parse_rows
from blendcast.tables.source import Source, format_count, format_names, normalize_name
from blendcast.tables.state import LoadedState
from blendcast.tables.suggestions import has_date_shape
from blendcast.tables.table import Table
from blendcast.tables.timing import parse_delay

_ISSUE_DATE_COLUMNS = ("reference_date", "origin_date", "forecast_date", "nowcast_date")
_TARGET_DATE_COLUMNS = ("target_end_date", "target_date", "date", "time_idx", "time")
_UNSUPPORTED_OPTIONS = ("stream_column", "quantile", "available", "expert_column", "value_column", "timezone")
# A week's count is not published on its last day, which is the date of the next forecasts.
_DEFAULT_DELAY = "1d"

# Added columns have a space in their name, which no normalized name has.
_STREAM = "task ids"
_TARGET_DATE = "target date"
_HORIZON = "derived horizon"
_OUTCOME = "target data"


@dataclass(frozen=True, kw_only=True)
class _Layout:
    issued: str
    round: str | None
    """None if target dates are derived from horizons."""
    horizon: str | None
    tasks: list[str]
    """The columns that distinguish streams."""


def read_hub(directory: Path, options: TableOptions, state: LoadedState) -> Table:
    """Read the hub in `directory`, which may also be its `model-output` directory."""
    for name in _UNSUPPORTED_OPTIONS:
        if getattr(options, name):
            raise TableError(f"{directory} is read as a hub, so {format_option(name)} does not apply.")
    if options.outcomes is not None:
        raise TableError(
            f"{directory} is read as a hub. Name its outcomes with {format_option('target_data')}."
        )
    delay_text = _DEFAULT_DELAY if options.delay is None else options.delay
    delay = parse_delay(delay_text)
    if delay.size and not delay.is_duration:
        fixes = [{"delay": f"{delay.size}{unit}"} for unit in "wd"]
        raise TableError(f"{directory}: for a hub, the delay must be a duration.", *fixes)

    hub = directory.parent if directory.name == "model-output" else directory
    config = read_hub_config(hub)
    notes: list[str] = []
    submissions = read_submissions(hub / config.model_output_directory, config, options, notes)
    layout = _find_layout(submissions.source, config, options)
    source = _add_target_dates(submissions.source, layout, config, options)
    source = _select_rows(source, layout, config, options, notes)
    active_models = set(source.frame[MODEL].unique())
    if inactive := [name for name in submissions.model_names if name not in active_models]:
        notes.append(
            f"Skipped {format_count(len(inactive), 'model')} with no row to blend: {format_names(inactive)}."
        )

    has_one_target = "target" in layout.tasks and source.frame["target"].n_unique() == 1
    stream_tasks = [
        task for task in layout.tasks if task != "target" or not has_one_target or len(layout.tasks) == 1
    ]
    source = _add_streams_and_horizons(source, layout, stream_tasks, options, notes)
    columns = {"stream": _STREAM, "round": layout.round or _TARGET_DATE, "issued": layout.issued}
    columns |= {"expert": MODEL, "value": "value"}
    if horizon := layout.horizon or (options.derive_horizons is not False and _HORIZON):
        columns["horizon"] = horizon
    if source.frame["output_type"][0] == "quantile":
        columns["quantile"] = "output_type_id"
    streams = f"a stream for each {' and '.join(stream_tasks)}" if stream_tasks else "one stream"
    description = f"Hub: {streams}, rounds by {layout.round or f'{layout.issued} and {layout.horizon}'}"
    if not options.no_outcome:
        target_data = _open_target_data(hub, source, layout, options)
        source = _join_outcomes(source, target_data, layout, config, options, notes)
        columns["outcome"] = _OUTCOME
        description += f", outcomes from {target_data.name}"

    options = replace(options, delay=delay_text, experts=(), ignore=())
    rows = parse_rows(source, Roles(columns, description=description), options, notes)
    days = f"{delay.size / DAY_US:g} day{'' if delay.size == DAY_US else 's'}"
    timing = f"Each outcome is known {days} after its {columns['round']}."
    return replace(build_table(rows, options, state, notes), timing=timing, hub_config=config)


def _find_column(source: Source, option: str, given: str | None, defaults: list[str | None]) -> str | None:
    if given and normalize_name(given) not in source.columns:
        raise TableError(
            f"{source.name}: {format_option(option)} names {given!r}, "
            f"but the columns are {_format_columns(source)}."
        )
    return (
        normalize_name(given) if given else next((name for name in defaults if name in source.columns), None)
    )


def _format_columns(source: Source) -> str:
    return format_names([name for name in source.columns if " " not in name], 20)


def _find_layout(source: Source, config: HubConfig, options: TableOptions) -> _Layout:
    task_ids = [name for name in source.columns if name not in (*OUTPUT_COLUMNS, MODEL, FILE_DATE)]
    date_columns = [name for name in task_ids if has_date_shape(source, name)]
    round_ids = [name for name in config.round_id_columns if name in date_columns]
    issued = _find_column(source, "issued", options.issued, [*round_ids, *_ISSUE_DATE_COLUMNS])
    if issued is None:  # the date in a file's name is its round ID
        matching = (name for name in date_columns if (source.frame[name] == source.frame[FILE_DATE]).all())
        issued = next(matching, FILE_DATE)
        source.reject_cells(
            issued,
            source.frame[issued].is_null(),
            f"gives no submission date. Set {format_option('issued')}.",
        )
    other_dates = [name for name in date_columns if name not in (issued, *_ISSUE_DATE_COLUMNS)]
    defaults = [config.date_column, *_TARGET_DATE_COLUMNS, *other_dates[: len(other_dates) == 1]]
    round_column = _find_column(
        source,
        "round",
        options.get_mapped_columns().get("round"),
        [name for name in defaults if name != issued],
    )
    horizon = _find_column(source, "horizon", options.horizon, ["horizon"])
    if round_column == issued and horizon and source.frame[horizon].n_unique() > 1:
        raise TableError(
            f"{source.name}: {issued!r} is the submission date, so it cannot be the round of every horizon. "
            f"Remove {format_option('round')}."
        )
    if not round_column and not horizon:
        fixes = [{"round": name} for name in other_dates]
        problem = f"has neither a target date nor a horizon. The columns are {_format_columns(source)}."
        raise TableError(f"{source.name} {problem}", *fixes)
    tasks = set(task_ids) - {*_ISSUE_DATE_COLUMNS, *_TARGET_DATE_COLUMNS, issued, round_column, horizon}
    return _Layout(
        issued=issued,
        round=round_column,
        horizon=horizon,
        tasks=sorted(tasks, key=lambda task: (task != "target", task != "location", task)),
    )


def _add_target_dates(source: Source, layout: _Layout, config: HubConfig, options: TableOptions) -> Source:
    if layout.round:
        dates = read_dates(source, layout.round, options)
    else:
        dates = derive_target_dates(source, layout.issued, layout.horizon or "", config, options)
        if not dates.count() and not options.horizon_unit and source.frame.height:
            raise TableError(
                f"{source.name} has no target date, and hub-config/tasks.json gives no time_unit. "
                "Say how long one step of the horizon is.",
                {"horizon_unit": "1w"},
                {"horizon_unit": "1d"},
            )
    return source.with_frame(source.frame.with_columns(dates.alias(_TARGET_DATE)))


def _select_rows(
    source: Source, layout: _Layout, config: HubConfig, options: TableOptions, notes: list[str]
) -> Source:
    """Keep the dated rows of one output type, and append a count of the others to `notes`."""

    def skip_rows(source: Source, is_skipped: pl.Expr | pl.Series, reason: str) -> Source:
        frame = source.frame.remove(is_skipped)
        if skipped_count := source.frame.height - frame.height:
            notes.append(f"Skipped {format_count(skipped_count, 'row')} {reason}.")
        return source.with_frame(frame)

    if options.target:
        source = skip_rows(source, ~_match_target(source, config, options.target), "of other targets")
    source = skip_rows(source, pl.col(_TARGET_DATE).is_null(), "without a target date")
    source = skip_rows(source, pl.col("value").is_null(), "without a value")
    if source.frame.is_empty():
        raise TableError(f"{source.name} has no quantiles, medians or means with a target date.")
    output_types = [name for name in BLENDABLE_TYPES if (source.frame["output_type"] == name).any()]
    for name in output_types[1:]:
        source = skip_rows(source, pl.col("output_type") == name, f"of output type {name}")

    issued = read_dates(source, layout.issued, options)
    file_dates = source.frame[FILE_DATE].cast(pl.String).str.to_datetime("%F", strict=False)
    if 2 * (issued == file_dates).sum() >= source.frame.height:  # the hub names files by this date
        source = skip_rows(
            source, issued < file_dates, f"whose {layout.issued} is earlier than their file's date"
        )
    targets = f" of {format_names(_list_targets(source))}" if "target" in source.columns else ""
    notes.append(f"The {output_types[0]} rows{targets} are blended.")
    return source


def _list_targets(source: Source) -> list[str]:
    return sorted(source.frame["target"].drop_nulls().unique()) if "target" in source.columns else []


def _match_target(source: Source, config: HubConfig, name: str) -> pl.Expr:
    if name in _list_targets(source):
        return pl.col("target").ne_missing(name).not_()
    if matching := [target for target in config.targets if target.name == name]:
        return matching[0].match_rows(source.columns)
    names = _list_targets(source) or list(dict.fromkeys(target.name for target in config.targets))
    problem = (
        f"{source.name} has no target {name!r} to blend. The targets are: {format_names(names) or 'none'}."
    )
    raise TableError(problem, *({"target": name} for name in names[:8]))


def _add_streams_and_horizons(
    source: Source, layout: _Layout, stream_tasks: list[str], options: TableOptions, notes: list[str]
) -> Source:
    streams = pl.lit(DEFAULT_STREAM)
    if stream_tasks:
        streams = pl.concat_str(
            pl.col(stream_tasks).cast(pl.String), separator=STREAM_SEPARATOR, ignore_nulls=True
        )
    frame = source.frame.with_columns(streams.cast(pl.Categorical).alias(_STREAM))
    tasks = frame.select(
        target=pl.col("target") if "target" in frame.columns else pl.lit(0),
        stream=_STREAM,
        round=_TARGET_DATE,
        issued=read_dates(source, layout.issued, options),
        horizon=pl.col(layout.horizon) if layout.horizon else pl.lit(None, pl.Categorical),
    )
    return source.with_frame(
        frame.with_columns(resolve_horizons(tasks, notes).alias(layout.horizon or _HORIZON))
    )


def _open_target_data(hub: Path, source: Source, layout: _Layout, options: TableOptions) -> Source:
    """Return the first target data that distinguishes the hub's targets."""
    paths = list_target_data(hub, options)
    targets = _list_targets(source)
    for path in paths:
        target_data = read_target_data(path, options)
        if len(targets) <= 1 or "target" in target_data.columns:
            return target_data
    problem = f"{paths[0]} does not say which target it is for: {format_names(targets)}."
    raise TableError(problem, *({"target": name} for name in targets[:8]))


def _read_observation_dates(
    target_data: Source, layout: _Layout, config: HubConfig, options: TableOptions
) -> pl.Series:
    for name in (layout.round, config.date_column, *_TARGET_DATE_COLUMNS):
        if name in target_data.columns and not (
            name == layout.issued and layout.horizon in target_data.columns
        ):
            return read_dates(target_data, name, options)
    if layout.horizon and {layout.issued, layout.horizon} <= set(target_data.columns):
        return derive_target_dates(target_data, layout.issued, layout.horizon, config, options)
    names = [name for name in target_data.columns if name != "as_of" and has_date_shape(target_data, name)]
    if len(names) != 1:
        raise TableError(
            f"{target_data.name} must have one column of dates, or one called target_end_date or date. "
            f"The columns are {_format_columns(target_data)}."
        )
    return read_dates(target_data, names[0], options)


def _join_outcomes(
    source: Source,
    target_data: Source,
    layout: _Layout,
    config: HubConfig,
    options: TableOptions,
    notes: list[str],
) -> Source:
    observed = _find_column(target_data, "outcome", options.outcome, [*OBSERVATION_COLUMNS])
    if observed is None:
        raise TableError(
            f"{target_data.name} has no column {' or '.join(OBSERVATION_COLUMNS)}. Name one of "
            f"{_format_columns(target_data)} with {format_option('outcome')}."
        )
    frame = target_data.frame.drop_nulls(observed)
    if "output_type" in frame.columns:  # for pmf and cdf, the oracle value is a probability
        frame = frame.remove(pl.col("output_type").is_in(["pmf", "cdf"]))
    target_data = target_data.with_frame(frame)
    dates = _read_observation_dates(target_data, layout, config, options)
    keys = [_TARGET_DATE, *(task for task in layout.tasks if task in frame.columns)]
    frame = frame.with_columns(dates.alias(_TARGET_DATE), pl.col(observed).alias(_OUTCOME))
    if "as_of" in frame.columns:
        frame = frame.with_columns(as_of=read_dates(target_data, "as_of", options))
        latest = frame.filter(pl.col("as_of").eq_missing(pl.col("as_of").max().over(keys)))
        notes.append(
            "Outcomes are the latest versions, which forecasters had not seen at the time. "
            f"Skipped {format_count(frame.height - latest.height, 'row')} of earlier versions."
        )
        frame = latest
    frame = frame.join(
        source.frame.select(keys).unique(), keys, how="semi", nulls_equal=True, maintain_order="left"
    )
    if frame.is_empty():
        raise TableError(
            f"{target_data.name} has no outcome for any forecast. "
            f"Compare its {' and '.join(['dates', *keys[1:]])}."
        )
    is_conflict = frame.select(pl.col(_OUTCOME) != pl.col(_OUTCOME).first().over(keys)).to_series()
    target_data.with_frame(frame).reject_cells(
        observed, is_conflict, "differs from another row for the same task and date."
    )
    for task in layout.tasks:
        if task not in keys and source.frame[task].n_unique() > 1:
            notes.append(f"{target_data.name} has no column {task}, so every {task} has the same outcomes.")
    outcomes = frame.select(*keys, _OUTCOME).unique(keys)
    frame = source.frame.join(outcomes, keys, how="left", nulls_equal=True, maintain_order="left")
    return source.with_frame(frame)
