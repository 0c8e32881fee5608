"""Assigns each column its role: a key, a time, the outcome or an expert."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile

import polars as pl

from blendcast.tables.headers import EPFTOOLBOX_OUTCOME
from blendcast.tables.nixtla import NIXTLA_COLUMNS, find_non_point_columns, find_quantile_columns
from blendcast.tables.numbers import SAMPLE_ROW_COUNT, contains_numbers, is_empty_column
from blendcast.tables.options import ROLE_OPTIONS, TableError, TableOptions, format_option
from blendcast.tables.source import Source, format_names, is_unnamed, normalize_name
from blendcast.tables.suggestions import find_candidates, has_date_shape, suggest_roles

_EMPTY = "empty"
_RESET_INDEX_NAME = re.compile(r"index|level_\d")  # from pandas' reset_index


@dataclass
class Roles:
    """The fields are keys of `blendcast replay --json`."""

    columns: dict[str, str]
    """The column for each role, such as `round`."""
    experts: list[str] = field(default_factory=list)
    """The expert columns of a wide table."""
    skipped: dict[str, str] = field(default_factory=dict)
    """For each unused column, the reason."""
    description: str | None = None
    """Text for the user, if `columns` are not the columns of their files."""
    levels: dict[str, tuple[str, float]] = field(default_factory=dict)
    """The expert and quantile level of each of `experts`, if they are columns such as `ETS-lo-90`."""
    key_parts: dict[str, list[str]] = field(default_factory=dict)
    """The columns of a stream or round key that has several."""

    @property
    def is_long(self) -> bool:
        return "expert" in self.columns

    def get_column_experts(self) -> list[str]:
        """Return the expert's name for each column in `experts`."""
        return [self.levels[column][0] for column in self.experts] if self.levels else self.experts

    def get_key_columns(self, role: str) -> list[str]:
        """Return the input's columns that have `role`: none, one or several."""
        return self.key_parts.get(role, [self.columns[role]] if role in self.columns else [])

    def list_free_columns(self, source: Source) -> list[str]:
        """Return the columns of `source` that have no role in `columns`."""
        used = {column for role in self.columns for column in self.get_key_columns(role)}
        return [column for column in source.columns if column not in used]


def assign_roles(source: Source, options: TableOptions, *, is_partial: bool, outcome_name: str = "") -> Roles:
    """Find the role of each column of `source`.

    `is_partial` permits a table without an outcome column or without experts. `outcome_name` is one more
    default name of the outcome column.
    """
    roles = find_role_columns(source, options, outcome_name)
    free_columns = roles.list_free_columns(source)
    may_lack_outcome = (
        "outcome" in roles.columns
        or options.no_outcome
        or options.outcomes is not None
        or _has_only_forecasts(source, roles, options, is_partial)
    )
    required_roles = ["round"] if may_lack_outcome else ["round", "outcome"]
    if roles.columns.keys() & {"expert", "value"}:
        required_roles += ["expert", "value"]
    require_roles(source, roles, required_roles, options)

    if roles.is_long:
        roles.skipped = dict.fromkeys(free_columns, "not needed in a long table")
    elif options.blend_quantiles:
        _assign_quantile_columns(source, roles, free_columns, options)
    else:
        _assign_expert_columns(source, roles, free_columns, options)
    if not (roles.is_long or roles.experts) and (
        "outcome" not in roles.columns or (roles.skipped and not is_partial)
    ):
        has_quantiles = find_quantile_columns(free_columns) and not options.blend_quantiles
        fixes = [{"blend_quantiles": True}] if has_quantiles else []
        raise TableError(f"{source.name}: no column of numbers is left to be an expert.", *fixes)
    return roles


def _has_only_forecasts(source: Source, roles: Roles, options: TableOptions, is_partial: bool) -> bool:
    """Return whether it is safe to assume that no column is the outcome, which would become an expert."""
    columns = [name for name in roles.list_free_columns(source) if not _matches_any(name, options.ignore)]
    if find_candidates(source, "outcome", columns):
        return False
    if roles.is_long:
        return True
    if "issued" in roles.columns and not is_partial:
        streams = {name: source.get_column(name) for name in roles.get_key_columns("stream")}
        windows = pl.DataFrame(
            streams | {roles.columns["issued"]: source.get_column(roles.columns["issued"])}
        )
        if windows.n_unique() > (pl.DataFrame(streams).n_unique() if streams else 1):
            return False  # several windows are a backtest
    is_nixtla = "stream" in roles.columns and normalize_name(roles.columns.get("round", "")) == "ds"
    return is_partial or is_nixtla


def find_role_columns(source: Source, options: TableOptions, outcome_name: str = "") -> Roles:
    """Return the roles that `options` or default names give to columns of `source`, without experts."""
    roles = Roles({})
    for role, name in options.get_mapped_columns().items():
        is_in_second_table = options.outcomes is not None and role in ("outcome", "available")
        if is_in_second_table and not find_column(source, name):
            continue
        parts = _resolve_columns(source, role, name)
        roles.columns[role] = ",".join(parts)
        if len(parts) > 1:
            roles.key_parts[role] = parts
    if "round" in roles.columns and roles.columns["round"] == roles.columns.get("outcome"):
        raise TableError(f"{source.name}: one column cannot be both the round and the outcome.")

    free_columns = {
        normalize_name(column): column
        for column in reversed(roles.list_free_columns(source))
        if not _matches_any(column, options.ignore)
    }
    keys = set(map(normalize_name, source.columns))
    is_nixtla = len(keys & set(NIXTLA_COLUMNS.values())) >= 2 and bool(keys & {"ds", "unique_id"})
    for role in ROLE_OPTIONS:
        names = [role, NIXTLA_COLUMNS.get(role, role) if is_nixtla else role]
        if role == "outcome":
            names += [EPFTOOLBOX_OUTCOME, normalize_name(outcome_name)]
        if column := next((free_columns[name] for name in names if name in free_columns), None):
            roles.columns.setdefault(role, column)
    if not roles.is_long and not options.value_column:
        roles.columns.pop("value", None)  # in a wide table, this may be an expert's name
    if "round" not in roles.columns:
        _assign_index_columns(source, roles, options)
    roles.columns = {role: roles.columns[role] for role in ROLE_OPTIONS if role in roles.columns}
    return roles


def require_roles(source: Source, roles: Roles, required_roles: list[str], options: TableOptions) -> None:
    """Raise a `TableError` with suggestions if `roles` lacks any of `required_roles`."""
    if missing_roles := [role for role in required_roles if role not in roles.columns]:
        free_columns = [
            name for name in roles.list_free_columns(source) if not _matches_any(name, options.ignore)
        ]
        problem = (
            f"{source.name}: no column is called {' or '.join(map(repr, missing_roles))}. "
            f"The columns are {format_names(source.columns, 20)}."
        )
        if missing_roles == ["outcome"]:
            problem += f" If the table has only forecasts, set {format_option('no_outcome', True)}."
        raise TableError(problem, *suggest_roles(source, missing_roles, free_columns))


def find_column(source: Source, name: str) -> str | None:
    """Return the column called `name`, or else the first that differs from it only in case and spacing."""
    if name in source.columns:
        return name
    return next((column for column in source.columns if normalize_name(column) == normalize_name(name)), None)


def select_experts(names: list[str], source_name: str, options: TableOptions) -> set[str]:
    """Return those of `names` that match `options.experts` and do not match `options.ignore`."""
    for pattern in options.experts if names else ():
        if not any(_matches_any(name, [pattern]) for name in names):
            raise TableError(
                f"{source_name}: no expert matches {pattern!r}. There are: {format_names(names, 20)}."
            )
    if not options.experts and not options.ignore:
        return set(names)
    patterns = options.experts or ["*"]
    return {name for name in names if _matches_any(name, patterns) and not _matches_any(name, options.ignore)}


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _resolve_columns(source: Source, role: str, name: str) -> list[str]:
    may_have_parts = role in ("stream", "round") and not find_column(source, name)
    columns = []
    for part in name.split(",") if may_have_parts else [name]:
        if not (column := find_column(source, part)):
            raise TableError(
                f"{source.name}: {format_option(ROLE_OPTIONS[role])} names {part!r}, "
                f"but the columns are {format_names(source.columns, 20)}."
            )
        columns.append(column)
    return list(dict.fromkeys(columns))


def _list_index_columns(source: Source) -> list[str]:
    """Return the leading columns without a name of their own, which is how pandas and R save an index."""
    leading = takewhile(lambda name: is_unnamed(name) or _RESET_INDEX_NAME.fullmatch(name), source.columns)
    return [name for name in leading if source.frame[name].count()]


def _assign_index_columns(source: Source, roles: Roles, options: TableOptions) -> None:
    """Use a saved index as the round. A second level that repeats is the stream."""
    free_columns = roles.list_free_columns(source)
    index_columns = [name for name in _list_index_columns(source) if name in free_columns]
    dated_columns = [name for name in index_columns if has_date_shape(source, name)]
    if not dated_columns:
        # Row numbers identify rounds only if there is one row for each round, and no column of times.
        has_other_keys = roles.columns.keys() & {"stream", "expert", "horizon", "quantile"}
        if len(index_columns) != 1 or has_other_keys or find_candidates(source, "round", free_columns):
            return
    elif len(dated_columns) > 1 or len(index_columns) > 2:
        return
    roles.columns["round"] = (dated_columns or index_columns)[0]
    for name in index_columns:
        has_repeats = source.frame[name].n_unique() < source.frame.height
        if name != roles.columns["round"] and has_repeats and not options.stream:
            roles.columns.setdefault("stream", name)


def _assign_expert_columns(source: Source, roles: Roles, columns: list[str], options: TableOptions) -> None:
    selected = select_experts(columns, source.name, options)
    index_columns = _list_index_columns(source)
    non_point_columns = find_non_point_columns(columns)
    for name in columns:
        column = source.frame[name]
        if name not in selected:
            roles.skipped[name] = "not chosen"
        elif name in options.experts:
            roles.experts.append(name)
        elif is_unnamed(name):
            roles.skipped[name] = "unnamed"
        elif name in index_columns:
            roles.skipped[name] = "an index"
        elif name in non_point_columns:
            roles.skipped[name] = non_point_columns[name]
        elif contains_numbers(column.head(SAMPLE_ROW_COUNT)) or contains_numbers(column):
            roles.experts.append(name)
        else:
            roles.skipped[name] = _EMPTY if is_empty_column(column) else "no numbers"
    if not roles.experts:  # the file may hold only the outcomes of earlier rounds
        roles.experts = [name for name, reason in roles.skipped.items() if reason == _EMPTY]
        roles.skipped = {name: reason for name, reason in roles.skipped.items() if reason != _EMPTY}


def _assign_quantile_columns(source: Source, roles: Roles, columns: list[str], options: TableOptions) -> None:
    quantiles = find_quantile_columns(columns)
    if "quantile" in roles.columns or (columns and not quantiles):
        raise TableError(
            f"{source.name}: {format_option('blend_quantiles', True)} needs columns such as MODEL-lo-90 or "
            "MODEL-q-10, and no quantile column."
        )
    models = select_experts(
        list(dict.fromkeys(model for model, _ in quantiles.values())), source.name, options
    )
    first_columns: dict[tuple[str, float], str] = {}
    for name in columns:
        model, level = quantiles.get(name, ("", 0.0))
        if not 0 < level < 1:
            roles.skipped[name] = "not a quantile"
        elif model not in models or _matches_any(name, options.ignore):
            roles.skipped[name] = "not chosen"
        elif first_columns.setdefault((model, level), name) != name:
            roles.skipped[name] = f"the same level as {first_columns[model, level]}"
        else:
            roles.experts.append(name)
            roles.levels[name] = (model, level)
