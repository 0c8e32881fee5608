"""Options to suggest for a table whose required columns are not found by name."""

import re
from itertools import islice, product

import polars as pl

from blendcast.tables.labels import convert_to_text
from blendcast.tables.numbers import SAMPLE_ROW_COUNT, contains_numbers
from blendcast.tables.options import ROLE_OPTIONS, Fix
from blendcast.tables.source import Source, is_text_column, is_unnamed, normalize_name

_MAX_SUGGESTIONS = 4
_MAX_SCANNED_ROWS = 100_000
_PLACEHOLDER = "COLUMN"
_TIME_WORDS = r"date|time|^ds$|period|day|week|month|quarter|year|hour"
_NAME_PATTERNS = {
    "issued": (
        r"origin|issue|cutoff|reference|vintage|created|made|^run|init|as_?of"
        r"|(forecast|prediction)_?(date|time)"
    ),
    "available": r"availab|publish|release|known",
    "horizon": r"^(h|steps?|lead(_?time)?)$|horizon|ahead",
    "round": _TIME_WORDS,
    "outcome": r"actual|^obs|observ|truth|true|^real|^target|^y$",
    "value": r"forecast|predict|value|yhat",
    "expert": r"model|expert|team|method|forecaster",
}


def find_candidates(source: Source, role: str, columns: list[str]) -> list[str]:
    """Return those of `columns` whose name and cells fit `role`."""
    matching = [column for column in columns if re.search(_NAME_PATTERNS[role], normalize_name(column))]
    if role in ("outcome", "value"):
        matching = [column for column in matching if not re.search("date|time$", normalize_name(column))]
        return [
            column for column in matching if contains_numbers(source.frame[column].head(SAMPLE_ROW_COUNT))
        ]
    if role in ("issued", "available"):
        return [column for column in matching if has_date_shape(source, column)]
    if role == "round":
        other_times = {
            column
            for other in ("issued", "available", "horizon")
            for column in find_candidates(source, other, columns)
        }
        dated = [column for column in columns if column not in other_times and has_date_shape(source, column)]
        return dated or [column for column in matching if column not in other_times]
    return matching


def has_date_shape(source: Source, column: str) -> bool:
    """Return whether the first cells of `column` resemble dates or periods."""
    cells = source.frame[column].head(_MAX_SCANNED_ROWS).drop_nulls().head(SAMPLE_ROW_COUNT)
    if not is_text_column(cells):
        return cells.dtype in (pl.Date, pl.Datetime)
    pattern = r"^\d{4}[-/ ]?[QWM]?\d\d?\b|^\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}"
    return bool(convert_to_text(cells).str.contains(pattern).any())


def suggest_roles(source: Source, missing_roles: list[str], free_columns: list[str]) -> list[Fix]:
    """Return one fix for each plausible assignment of `free_columns` to `missing_roles`.

    Columns of issue times and horizons are included, because a backtest without them would use outcomes
    too early. A role without a plausible column gets a placeholder.
    """
    named_columns = [column for column in free_columns if not is_unnamed(column)]
    choices = {role: find_candidates(source, role, named_columns) or [_PLACEHOLDER] for role in missing_roles}
    if len(choices.get("round", ())) > 1:
        calendar = [column for column in choices["round"] if not has_date_shape(source, column)]
        if len(calendar) > 1:  # such as year and quarter, which identify a round only together
            choices["round"] = [",".join(calendar)]
    for role in ("issued", "available", "horizon"):
        if candidates := find_candidates(source, role, named_columns):
            choices[role] = candidates
    options = [ROLE_OPTIONS[role] for role in choices]
    assignments = islice(product(*choices.values()), _MAX_SUGGESTIONS)
    return [dict(zip(options, columns, strict=True)) for columns in assignments]
