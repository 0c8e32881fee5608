"""From what a Python caller passes to what the engine takes."""

import math
from collections.abc import Mapping
from datetime import date
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from blendcast.engine.events import Label, Value
from blendcast.engine.policy import Policy
from blendcast.errors import BlendcastError
from blendcast.settings import Settings, describe, load_settings

File = str | PathLike[str]
AnyLabel = int | str | date
Points = Mapping[str, float | None]
Quantiles = Mapping[str, Mapping[float, float] | None]


def policies_from(config: File | None, settings: Mapping[str, object]) -> list[Policy]:
    """Without a file, BLENDCAST_* variables have no say in what a program computes."""
    if config is not None:
        return load_settings(Path(config), defaults=settings).policies
    try:
        return Settings.model_validate({"defaults": dict(settings)}).policies
    except ValidationError as error:
        raise BlendcastError(f"bad setting: {describe(error).replace('defaults.', '')}") from None


def label_from(label: object, what: str = "round") -> Label:
    if type(label) is int:
        return label
    if isinstance(label, str):
        return str(label)
    if isinstance(label, Integral) and not isinstance(label, bool):
        return int(label)
    if isinstance(label, date) and label == label:  # pandas' NaT passes for a date
        return label.isoformat()
    if isinstance(label, np.datetime64) and not np.isnat(label):
        return str(label)
    raise BlendcastError(f"the {what} is {label!r:.60}; use an integer, a text, a date or a time")


def values_from(values: Any) -> dict[str, Value]:
    """None and NaN both mean that the expert sleeps, as an empty cell does in a table."""
    if not hasattr(values, "items"):
        raise BlendcastError(f"predictions are a dict from expert to value, not a {type(values).__name__}")
    found: dict[str, Value] = {}
    for expert, value in values.items():
        if not isinstance(expert, str):
            raise BlendcastError(f"an expert's name must be text, and {expert!r:.60} is not")
        if type(value) is float and math.isfinite(value):
            found[str(expert)] = value
            continue
        whose = f"the value of {expert!r:.60}"
        if hasattr(value, "items"):
            levels = {number_from(level, "a quantile level"): number for level, number in value.items()}
            found[str(expert)] = {level: _or_asleep(number, whose) for level, number in levels.items()}
        else:
            found[str(expert)] = _or_asleep(value, whose)
    return found


def number_from(number: Any, what: str) -> float:
    try:
        if math.isfinite(number):
            return float(number)
    except TypeError, OverflowError:
        pass
    raise BlendcastError(f"{what} is {number!r:.60}; it must be a finite number")


def _or_asleep(number: object, what: str) -> float | None:
    is_nan = isinstance(number, float | np.floating) and math.isnan(number)
    return None if number is None or is_nan else number_from(number, what)
