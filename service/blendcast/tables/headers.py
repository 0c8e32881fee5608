"""Finds the header row of a file, and the columns that must be read as text."""

from collections.abc import Sequence

from blendcast.tables.nixtla import NIXTLA_COLUMNS
from blendcast.tables.options import TableError, TableOptions
from blendcast.tables.source import normalize_name

HEADER_SEARCH_ROW_COUNT = 30
EPFTOOLBOX_OUTCOME = "real_price"
_LABEL_ROLES = ("stream", "round", "horizon", "issued", "available", "expert")
_KNOWN_LAYOUTS = (
    {"ds", "y"},
    {"ds", "unique_id"},
    {EPFTOOLBOX_OUTCOME},
    {"output_type", "value"},
    {"location", "value"},
)


def find_header_row(rows: Sequence[Sequence[str | None]], source_name: str, options: TableOptions) -> int:
    """Return the index of the first of `rows` with cells, unless a later one names more required columns."""
    cell_counts = [sum(bool(cell and cell.strip()) for cell in row) for row in rows[:HEADER_SEARCH_ROW_COUNT]]
    if not any(cell_counts):
        raise TableError(f"{source_name} is empty.")
    return max(
        range(len(cell_counts)),
        key=lambda index: (count_required_names(rows[index], options), min(cell_counts[index], 2)),
    )


def count_required_names(row: Sequence[str | None], options: TableOptions) -> int:
    """Return how many cells of `row` name a column that a table requires."""
    keys = {normalize_name(cell) for cell in row if cell}
    mapped = options.get_mapped_columns()
    required = set().union(*(_get_name_keys(mapped.get(role, role)) for role in ("round", "outcome")))
    return max(len(keys & required), *(len(layout) for layout in [set(), *_KNOWN_LAYOUTS] if layout <= keys))


def get_label_keys(options: TableOptions, roles: Sequence[str] = _LABEL_ROLES) -> set[str]:
    """Return the normalized names of all columns that may have one of `roles`."""
    mapped = options.get_mapped_columns()
    names = (name for role in roles for name in (role, mapped.get(role), NIXTLA_COLUMNS.get(role)) if name)
    return set().union(*map(_get_name_keys, names))


def _get_name_keys(name: str) -> set[str]:
    return {normalize_name(part) for part in (name, *name.split(","))}
