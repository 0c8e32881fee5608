"""Opens a hub's model output and target data. All columns but values are categorical text."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from blendcast.tables.files import ARROW_SUFFIXES, PARQUET_SUFFIXES, open_file
from blendcast.tables.hub_config import HubConfig
from blendcast.tables.labels import convert_to_labels
from blendcast.tables.numbers import read_numbers
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.roles import select_experts
from blendcast.tables.source import (
    ROW_INDEX,
    Source,
    concatenate_sources,
    format_count,
    format_names,
    is_unnamed,
    normalize_name,
)

BLENDABLE_TYPES = ("quantile", "median", "mean")
"""The output types that can be blended, in order of preference."""
OUTPUT_COLUMNS = ("output_type", "output_type_id", "value")
OBSERVATION_COLUMNS = ("observation", "oracle_value", "value")

# Added columns have a space in their name, which no normalized name has.
MODEL = "model directory"
FILE_DATE = "file date"

_OTHER_TYPES = ("pmf", "cdf", "sample")
_SUFFIXES = (".csv", ".gz", *PARQUET_SUFFIXES, *ARROW_SUFFIXES)
_NULL_LABELS = ("NA", "__HIVE_DEFAULT_PARTITION__")


@dataclass(frozen=True)
class Submissions:
    source: Source
    """The rows of `BLENDABLE_TYPES`, with the columns `MODEL` and `FILE_DATE`."""
    model_names: list[str]
    """Of all selected models, including those without such rows."""


def read_submissions(
    directory: Path, config: HubConfig, options: TableOptions, notes: list[str]
) -> Submissions:
    """Read the model output under `directory`, and append a count of all that is skipped to `notes`."""
    paths = [
        path for path in _list_files(directory) if not path.name.upper().startswith(("README", "LICENSE"))
    ]
    models = {
        path: path.relative_to(directory).parts[0].removeprefix("model_id=")
        for path in paths
        if path.suffix.lower() in _SUFFIXES and path.parent != directory
    }
    if not models:
        raise TableError(
            f"{directory.parent} is a directory, but not a hub: {directory.name}/<model>/ has no files."
        )
    if other_files := [path.relative_to(directory) for path in paths if path not in models]:
        count = format_count(len(other_files), "file")
        notes.append(f"Skipped {count} in an unknown format or location: {format_names(other_files, 4)}.")
    all_names = sorted(set(models.values()))
    selected_names = select_experts(all_names, str(directory), options)
    if not selected_names:
        raise TableError(f"{directory}: {format_option('ignore')} excludes every model.")
    if excluded := [name for name in all_names if name not in selected_names]:
        notes.append(
            f"Skipped {format_count(len(excluded), 'model')} not selected: {format_names(excluded)}."
        )

    type_counts: Counter[str] = Counter()
    sources = [
        _read_submission(path, directory, model, options, type_counts)
        for path, model in models.items()
        if model in selected_names
    ]
    for output_type, row_count in sorted(type_counts.items()):
        notes.append(f"Skipped {format_count(row_count, 'row')} of output type {output_type}.")
    source = concatenate_sources(str(directory.parent), sources)
    file_counts = Counter(column for part in sources for column in part.columns)
    extra_columns = [
        column
        for column, count in file_counts.items()
        if column not in (*OUTPUT_COLUMNS, MODEL, FILE_DATE)
        and (column not in config.task_ids if config.task_ids else 2 * count <= len(sources))
    ]
    if extra_columns:
        reason = "are not task IDs of the hub" if config.task_ids else "at most half of the files have"
        notes.append(f"Skipped columns that {reason}: {format_names(extra_columns)}.")
    return Submissions(source.with_frame(source.frame.drop(extra_columns)), sorted(selected_names))


def _read_submission(
    path: Path, root: Path, model: str, options: TableOptions, type_counts: Counter[str]
) -> Source:
    source = _open_hub_file(path, root, options, ("value",))
    fix = {"ignore": model}
    if missing := [column for column in OUTPUT_COLUMNS if column not in source.columns]:
        raise TableError(
            f"{path} is not hubverse model output: it has no column {format_names(missing)}.", fix
        )
    output_types = source.frame["output_type"].cast(pl.String).fill_null("")
    is_unknown = ~output_types.is_in(BLENDABLE_TYPES + _OTHER_TYPES)
    source.reject_cells("output_type", is_unknown, "is not a hubverse output type.", fix)
    is_blendable = output_types.is_in(BLENDABLE_TYPES)
    type_counts.update(dict(output_types.filter(~is_blendable).value_counts().rows()))
    source = source.with_frame(source.frame.filter(is_blendable))
    file_date = re.match(r"\d{4}-\d\d-\d\d", path.name)
    frame = source.frame.with_columns(
        read_numbers(source, "value", fix),
        pl.lit(model, pl.Categorical).alias(MODEL),
        pl.lit(file_date and file_date[0], pl.Categorical).alias(FILE_DATE),
    )
    return source.with_frame(frame)


def list_target_data(hub: Path, options: TableOptions) -> list[Path]:
    """Return the files or partitioned directories that may hold the outcomes, in order of preference."""
    if options.target_data:
        return [Path(options.target_data)]
    paths = sorted(
        path for path in hub.glob("target-data/[!.]*") if path.is_dir() or path.suffix.lower() in _SUFFIXES
    )
    standard = [
        path
        for stem in ("time-series", "oracle-output")
        for path in paths
        if path.name.partition(".")[0] == stem
    ]
    files = [path for path in paths if path.is_file()]
    if standard or len(files) == 1:
        return standard or files
    problem = (
        f"holds {format_names([path.name for path in files])}"
        if files
        else "has no CSV, Parquet or Arrow file"
    )
    fixes = [{"target_data": name} for name in [str(path) for path in files[:8]] or ["FILE"]]
    raise TableError(f"{hub / 'target-data'} {problem}. Name the file with the outcomes.", *fixes)


def read_target_data(path: Path, options: TableOptions) -> Source:
    """Read the file at `path`, or a directory that is partitioned like `target=flu/part-0.parquet`."""
    paths = (
        [file for file in _list_files(path) if file.suffix.lower() in _SUFFIXES] if path.is_dir() else [path]
    )
    if not paths:
        raise TableError(f"{path} has no CSV, Parquet or Arrow file.")
    value_columns = (normalize_name(options.outcome),) if options.outcome else OBSERVATION_COLUMNS
    sources = []
    for file in paths:
        source = _open_hub_file(file, path, options, value_columns)
        numbers = [read_numbers(source, name) for name in value_columns if name in source.columns]
        sources.append(source.with_frame(source.frame.with_columns(numbers)))
    return concatenate_sources(str(path), sources)


def _list_files(directory: Path) -> list[Path]:
    paths = directory.glob("**/*", recurse_symlinks=True)
    return sorted(path for path in paths if path.is_file() and not path.name.startswith((".", "_")))


def _open_hub_file(path: Path, root: Path, options: TableOptions, value_columns: tuple[str, ...]) -> Source:
    """Open `path` with normalized column names, and a column for each `name=value` directory below `root`."""
    source = open_file(path, replace(options, skip_rows=0), as_text=True).drop_blank_rows()
    partitions = (part.partition("=") for part in path.relative_to(root).parent.parts)
    columns = {
        normalize_name(name): pl.repeat(unquote(value), source.frame.height, eager=True)
        for name, separator, value in partitions
        if separator
    }
    columns |= {
        normalize_name(name): source.get_column(name) for name in source.columns if not is_unnamed(name)
    }
    columns.pop("model_id", None)
    if not columns:
        raise TableError(f"{path} has no header.")
    for name in columns.keys() - value_columns:
        labels = convert_to_labels(columns[name])
        if name == "output_type":
            labels = labels.str.to_lowercase()
        if name == "horizon":  # pandas writes 1.0 if the column has empty cells
            labels = labels.str.strip_suffix(".0")
        if name != "location":  # NA is Namibia
            labels = labels.replace(_NULL_LABELS, None)
        columns[name] = labels.cast(pl.Categorical)
    return source.with_frame(pl.DataFrame({ROW_INDEX: source.frame[ROW_INDEX], **columns}))
