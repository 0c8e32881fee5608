"""The options for reading a table, and the error that suggests which to set."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from os import PathLike
from typing import Any

from blendcast.errors import BlendcastError

type Fix = Mapping[str, object]
"""Values by `TableOptions` field that together resolve an error."""

ROLE_OPTIONS = {
    "stream": "stream_column",
    "round": "round",
    "horizon": "horizon",
    "quantile": "quantile",
    "issued": "issued",
    "available": "available",
    "outcome": "outcome",
    "expert": "expert_column",
    "value": "value_column",
}
"""For each role of a column, the `TableOptions` field that names the column."""

_NEGATIVE_FLAGS = {"decimal_comma": "--decimal-point", "derive_horizons": "--no-derive-horizons"}
_uses_keywords = ContextVar("uses_keywords", default=False)


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table. A column that is not named here is found by its default name."""

    round: str | Sequence[str] | None = None
    """One column, or several as a sequence or separated by commas."""
    outcome: str | None = None
    stream_column: str | Sequence[str] | None = None
    """One column, or several as a sequence or separated by commas."""
    horizon: str | None = None
    quantile: str | None = None
    issued: str | None = None
    available: str | None = None
    expert_column: str | None = None
    value_column: str | None = None

    stream: str | None = None
    """The stream's name, for a table without a stream column."""
    experts: Sequence[str] = ()
    """Names or patterns of the experts to use. Empty means all."""
    ignore: Sequence[str] = ()
    """Names or patterns of the columns or experts to exclude."""
    delay: str | int | None = None
    """How long after its round an outcome is known: a number of rounds, or a duration such as `36h`."""
    outcomes: str | PathLike[str] | Any = None
    """A second file or data frame that holds the outcomes."""
    no_outcome: bool = False
    """Confirms that the table has no outcome column."""
    derive_horizons: bool | None = None
    """Whether each step after `issued` is a horizon. None derives horizons if forecast windows overlap."""
    blend_quantiles: bool = False
    """Blend interval and quantile columns such as `ETS-lo-90`, instead of the point forecasts."""

    date_format: str | None = None
    timezone: str | None = None
    """The IANA time zone of times without an offset."""
    decimal_comma: bool | None = None
    """Whether numbers are written like 1.234,5. None infers it from the cells."""
    encoding: str = "utf-8"
    skip_rows: int = 0
    sheet: str | None = None
    target: str | None = None
    """The target to read from a hub."""
    target_data: str | None = None
    """The file or directory that holds a hub's outcomes."""
    horizon_unit: str | None = None
    """The duration of one horizon step in a hub without target dates, such as `1w`."""

    def get_mapped_columns(self) -> dict[str, str]:
        """Return the column for each role that the options name. Several columns are joined by commas."""
        values = {role: getattr(self, field) for role, field in ROLE_OPTIONS.items()}
        return {
            role: name if isinstance(name, str) else ",".join(name) for role, name in values.items() if name
        }


@contextmanager
def use_keyword_syntax() -> Iterator[None]:
    """Make errors and notes that are created in this context name Python keywords instead of flags."""
    token = _uses_keywords.set(True)
    try:
        yield
    finally:
        _uses_keywords.reset(token)


def format_option(name: str, value: object = None) -> str:
    """Return the option `name` with an optional `value`, as `--skip-rows 2` or as `skip_rows=2`."""
    if _uses_keywords.get():
        return f"{name}={'...' if value is None else repr(value)}"
    return shlex.join(build_arguments({name: value}))


def build_arguments(fix: Fix) -> list[str]:
    """Return the command-line arguments that set the options in `fix`."""
    arguments = []
    for name, value in fix.items():
        arguments.append(_NEGATIVE_FLAGS[name] if value is False else f"--{name.replace('_', '-')}")
        if value is not None and not isinstance(value, bool):
            arguments.append(str(value))
    return arguments


class TableError(BlendcastError):
    """A table cannot be read with the given options.

    `problem` states the cause. `fixes` holds one entry for each possible reading of the table.
    """

    def __init__(self, problem: str, *fixes: Fix) -> None:
        separator = ", " if _uses_keywords.get() else " "
        suggestions = [separator.join(format_option(*item) for item in fix.items()) for fix in fixes]
        super().__init__(f"{problem} Try: {' or '.join(suggestions)}" if fixes else problem)
        self.problem = problem
        self.fixes = fixes
