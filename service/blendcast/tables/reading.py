"""Reads a file, a hub or a data frame as a `Table`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from blendcast.tables.building import build_table
from blendcast.tables.checks import check_limits, find_warnings
from blendcast.tables.files import open_file
from blendcast.tables.frames import open_frame
from blendcast.tables.hubverse import read_hub
from blendcast.tables.keys import add_key_columns
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.outcome_files import append_outcomes, check_outcomes_match
from blendcast.tables.roles import assign_roles
from blendcast.tables.rows import parse_rows
from blendcast.tables.source import Source
from blendcast.tables.state import OUTCOME_COLUMN_KEY, LoadedState, check_weights_are_used
from blendcast.tables.table import Table

_HUB_OPTIONS = ("target", "target_data", "horizon_unit")


def read_table(
    data: str | PathLike[str] | Any, options: TableOptions | None = None, state: LoadedState | None = None
) -> Table:
    """Read `data`: the path of a CSV, Parquet, Arrow or xlsx file or of a hub, or a pandas or polars frame.

    `state` describes the weights that the table will continue from. With it, horizons are derived as they
    were for those weights, the table may hold only forecasts or only outcomes, and a table that would not
    use the weights is rejected. Every rejection is a `TableError`.
    """
    options = options or TableOptions()
    if isinstance(data, str | PathLike) and Path(data).is_dir():
        table = read_hub(Path(data), options, state or LoadedState())
    else:
        table = _read_source(_open_source(data, options), options, state)
    check_limits(table)
    table.notes.extend(find_warnings(table))
    if state:
        table.notes.extend(check_weights_are_used(table, state, options))
    return table


def _open_source(data: str | PathLike[str] | Any, options: TableOptions, frame_name: str = "frame") -> Source:
    if isinstance(data, str | PathLike):
        return open_file(Path(data), options)
    return open_frame(data, options, frame_name)


def _read_source(source: Source, options: TableOptions, state: LoadedState | None) -> Table:
    for name in _HUB_OPTIONS:
        if getattr(options, name):
            raise TableError(f"{format_option(name)} applies to a hub's directory, not to {source.name}.")
    source = source.drop_blank_rows()
    if source.frame.is_empty():
        raise TableError(f"{source.name} has a header but no rows.")
    outcome_name = state.metadata.get(OUTCOME_COLUMN_KEY, "") if state else ""
    roles = assign_roles(source, options, is_partial=state is not None, outcome_name=outcome_name)
    source = add_key_columns(source, roles)
    if options.outcomes is not None:
        outcomes = _open_source(options.outcomes, replace(options, skip_rows=0, sheet=None), "outcomes")
        source = append_outcomes(source, roles, outcomes, options)
    notes: list[str] = []
    table = build_table(parse_rows(source, roles, options, notes), options, state or LoadedState(), notes)
    if options.outcomes is not None:
        table.notes.extend(check_outcomes_match(table, has_state=state is not None))
    return table
