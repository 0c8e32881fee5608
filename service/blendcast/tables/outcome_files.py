"""Outcomes that are in a second file or frame."""

from dataclasses import replace

import polars as pl

from blendcast.tables.keys import add_key_columns, normalize_times
from blendcast.tables.labels import convert_to_text
from blendcast.tables.numbers import contains_numbers, read_numbers
from blendcast.tables.options import TableError, TableOptions, format_option
from blendcast.tables.roles import Roles, find_column, find_role_columns, require_roles
from blendcast.tables.source import (
    ROW_INDEX,
    Source,
    concatenate_sources,
    format_count,
    format_names,
    is_unnamed,
)
from blendcast.tables.table import Table


def append_outcomes(source: Source, roles: Roles, outcomes: Source, options: TableOptions) -> Source:
    """Return `source` followed by the rows of `outcomes`, and add their roles to `roles`."""
    outcomes = outcomes.drop_blank_rows()
    outcome_roles = _assign_roles(outcomes, roles, options)
    outcomes = add_key_columns(outcomes, outcome_roles)
    own_columns = []
    new_columns = [outcomes.frame[ROW_INDEX]]
    for role, name in outcome_roles.columns.items():
        is_shared = role in roles.columns
        if not is_shared:
            roles.columns[role] = name if name not in source.columns else f"{name} in {outcomes.name}"
        new_columns.append(_read_column(outcomes, role, name, options).alias(roles.columns[role]))
        if is_shared:
            own_columns.append(_read_column(source, role, roles.columns[role], options))
    for own_name, name in zip(
        roles.key_parts.get("round", []), outcome_roles.get_key_columns("round"), strict=False
    ):
        own_columns.append(_read_column(source, "round", own_name, options))
        new_columns.append(_read_column(outcomes, "round", name, options).alias(own_name))
    sources = [
        source.with_frame(source.frame.with_columns(own_columns)),
        outcomes.with_frame(pl.DataFrame(new_columns)),
    ]
    return concatenate_sources(source.name, sources)


def _assign_roles(outcomes: Source, roles: Roles, options: TableOptions) -> Roles:
    """Find the key columns under the forecasts' names or the default ones, and the outcome column."""
    names = {
        role: roles.columns[role]
        for role in ("stream", "round")
        if role in roles.columns
        and all(find_column(outcomes, name) and not is_unnamed(name) for name in roles.get_key_columns(role))
    }
    has_available = options.available and find_column(outcomes, options.available)
    own_options = TableOptions(
        stream_column=names.get("stream"),
        round=names.get("round"),
        outcome=options.outcome,
        available=options.available if has_available else None,
    )
    outcome_roles = find_role_columns(outcomes, own_options)
    free_columns = [name for name in outcome_roles.list_free_columns(outcomes) if not is_unnamed(name)]
    if len(free_columns) == 1 and contains_numbers(outcomes.frame[free_columns[0]]):
        outcome_roles.columns.setdefault("outcome", free_columns[0])
    for role in ("stream", "round"):
        if (role in roles.columns) != (role in outcome_roles.columns):
            raise TableError(
                f"{outcomes.name} must have the same {role} column as the forecasts "
                f"({roles.columns.get(role, 'none')}). Its columns are {format_names(outcomes.columns, 20)}."
            )
    require_roles(outcomes, outcome_roles, ["outcome"], own_options)
    used_roles = ("stream", "round", "available", "outcome")
    return replace(
        outcome_roles,
        columns={role: name for role, name in outcome_roles.columns.items() if role in used_roles},
    )


def _read_column(source: Source, role: str, name: str, options: TableOptions) -> pl.Series:
    if role == "outcome":
        return read_numbers(source, name)
    if role == "stream":
        return convert_to_text(source.get_column(name))
    return normalize_times(source, name, options)


def check_outcomes_match(table: Table, has_state: bool) -> list[str]:
    """Return a note on outcomes without a forecast. Raise if none has one, unless a state may hold them."""
    predicted_rounds = pl.Series(table.forecasts.round_indices).implode()
    unmatched_count = int((~pl.Series(table.outcomes.round_indices).is_in(predicted_rounds)).sum())
    if unmatched_count == len(table.outcomes.values) and not has_state:
        raise TableError(
            f"The table in {format_option('outcomes')} has no outcome for any forecast in {table.name}. "
            "Compare their streams and rounds."
        )
    return [f"No forecast in {table.name} matches {format_count(unmatched_count, 'outcome')}."] * bool(
        unmatched_count
    )
