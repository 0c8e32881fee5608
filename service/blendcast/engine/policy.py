"""A group's settings: which streams it takes, how they learn, and when their rounds close."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from blendcast.engine.limits import MAX_EXPERTS, MAX_NAME_LENGTH
from blendcast.learning.spec import Learning

_UNITS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_TERM = r"\s*(\d+(?:\.\d+)?)\s*(ms|[wdhms])\s*"


def parse_duration(text: object) -> int:
    """Milliseconds, from such as "200ms", "1.5s" or "1h30m"."""
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_TERM})+", text.lower()):
        raise ValueError(
            f'{text!r} is not a duration; write a number and a unit, such as "200ms", "10s" or "2h"'
        )
    return round(sum(float(count) * _UNITS[unit] for count, unit in re.findall(_TERM, text.lower())))


def format_duration(milliseconds: int) -> str:
    unit = next(unit for unit, size in _UNITS.items() if milliseconds % size == 0)
    return f"{milliseconds // _UNITS[unit]}{unit}"


def _parse_or_off(text: object) -> int | None:
    return None if text in (None, "off") else parse_duration(text) or None


_Milliseconds = Annotated[int, Field(ge=1, le=2**50), PlainSerializer(format_duration)]
Duration = Annotated[_Milliseconds, BeforeValidator(parse_duration)]
DurationOrOff = Annotated[_Milliseconds | None, BeforeValidator(_parse_or_off)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Percents = Annotated[
    tuple[Annotated[int, Field(ge=1, le=99)], ...],
    AfterValidator(lambda percents: tuple(sorted(set(percents)))),
]


class Policy(Learning):
    """Durations are written as text and held as milliseconds."""

    name: Name = "default"
    match: Name = "*"
    experts: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_EXPERTS)] | None = None
    intervals: Percents = ()  # the coverages of prediction intervals
    wait: Duration = 10_000
    late: Literal["revise", "ignore"] = "revise"
    settle: DurationOrOff = None
    expire: DurationOrOff = None
    max_pending: Annotated[int, Field(ge=1)] = 100_000
    max_stream_mb: Annotated[int, Field(ge=1, le=4096)] = 256
    remember: Annotated[int, Field(ge=1, le=10_000)] = 128
    round_order: Literal["auto", "none"] = "auto"
    retire_after: Annotated[int, Field(ge=1)] = 10_000
    forget_after: DurationOrOff = 1825 * _UNITS["d"]

    @model_validator(mode="after")
    def _experts_differ(self) -> Self:
        if self.experts and len(set(self.experts)) < len(self.experts):
            raise ValueError("`experts` names an expert twice")
        return self

    def learning_changes(self, other: Policy) -> list[str]:
        """The settings whose difference makes state learned under one policy meaningless under the other."""
        return [name for name in Learning.model_fields if getattr(self, name) != getattr(other, name)]
