"""The settings that decide what is learned."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from blendcast.learning.losses import LossName
from blendcast.learning.rules import DEFAULT_RULE, select_rule

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Learning(BaseModel):
    """State learned under one value of these means nothing under another."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    rule: str = DEFAULT_RULE
    loss: LossName = "square"
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5  # the level of pinball loss on point predictions
    eta: Positive | None = None
    loss_bound: Positive | None = None
    gradient: bool | None = None
    half_life: Positive | None = None  # in learned rounds
    alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    penalty: Positive | None = None
    simplex: bool | None = None
    prior: dict[str, Annotated[float, Field(ge=1e-12, le=1e12)]] = {}

    @model_validator(mode="after")
    def _validate_rule_settings(self) -> Self:
        select_rule(self)
        return self
