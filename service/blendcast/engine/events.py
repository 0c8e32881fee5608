"""The wire format: what goes into the engine and what comes out. Also the source of the JSON Schema."""

from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

Label = int | str
Quantiles = dict[float, float | None]
Value = float | Quantiles | None


class _Event(Struct, tag_field="type", omit_defaults=True, kw_only=True, gc=False):
    # When the broker received it. Only recordings are read for it: live, the broker itself tells.
    time: Any = None


class Prediction(_Event, tag="prediction"):
    """One expert's `value`, or several experts' `values`, for one round. With null, the expert sleeps."""

    stream: str
    round: Label
    expert: str | None = None
    value: Value | UnsetType = UNSET
    values: dict[str, Value] | None = None
    horizon: Label | None = None
    history: bool = False


class Outcome(_Event, tag="outcome"):
    """What really happened in a round. It settles every horizon."""

    stream: str
    round: Label
    value: float
    history: bool = False
    # The fields of a prediction, so that a mixed batch can be read a column at a time.
    expert: ClassVar[None] = None
    values: ClassVar[None] = None
    horizon: Annotated[Label | None, Meta(description="Must be absent or null.")] = None


class Tick(_Event, tag="tick"):
    """Only moves the clock."""


class Mute(_Event, tag="mute"):
    """Ignores an expert's predictions from here on, and keeps what was learned about it."""

    stream: str
    expert: str


class Unmute(_Event, tag="unmute"):
    """Listens to a muted expert again."""

    stream: str
    expert: str


class Retire(_Event, tag="retire"):
    """Forgets an expert. If it predicts again, it is a newcomer."""

    stream: str
    expert: str


class Reset(_Event, tag="reset"):
    """Forgets a stream's weights and scores, and keeps its rounds. History can then train it again."""

    stream: str


class Delete(_Event, tag="delete"):
    """Publishes a stream's open rounds, then forgets all about it."""

    stream: str


Control = Mute | Unmute | Retire | Reset | Delete
Event = Prediction | Outcome | Tick | Control

BlendReason = Literal["complete", "deadline", "outcome", "revised"]


class Blend(Struct, tag_field="type", tag="blend", omit_defaults=True, gc=False):
    """value = sum of weight * prediction, plus `offset`.

    For quantiles, `value`, `weights` and `offset` are objects keyed by level. `intervals` maps a coverage
    in percent to a low and a high limit.
    """

    stream: str
    round: Label
    value: float | dict[float, float]
    revision: int
    reason: BlendReason
    weights: dict[Any, Any]
    horizon: Label | None = None
    missing: list[str] | None = None
    offset: float | dict[float, float] | None = None
    intervals: dict[int, tuple[float, float]] | None = None


class Reason(StrEnum):
    """Why something was rejected."""

    BAD_JSON = "bad_json"
    BAD_EVENT = "bad_event"
    BAD_VALUE = "bad_value"
    UNSCORABLE = "unscorable"
    LIMIT = "limit"
    WRONG_PARTITION = "wrong_partition"
    UNKNOWN_EXPERT = "unknown_expert"
    LATE = "late"
    AFTER_OUTCOME = "after_outcome"
    TOO_OLD = "too_old"
    OUTCOME_REVISED = "outcome_revised"


class Rejection(Struct, frozen=True, gc=False):
    """`index` is that of the record or event in its batch."""

    index: int
    reason: Reason
    message: str
    stream: str | None = None


class InvalidEventError(Exception):
    """A producer's error, with a `message` that says how to correct it. It becomes a `Rejection`."""

    def __init__(self, reason: Reason, message: str) -> None:
        self.reason = reason
        self.message = message
