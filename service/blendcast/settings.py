"""One TOML file, BLENDCAST_* variables and flags, in rising priority."""

import difflib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from blendcast.engine.policy import Duration, Policy
from blendcast.errors import BlendcastError
from blendcast.learning.rules import RULE_SETTINGS
from blendcast.security import Security

PREFIX = "BLENDCAST_"
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Kafka(Section, Security):
    bootstrap: Annotated[str, Field(min_length=1)] = "localhost:9092"
    group: Annotated[str, Field(min_length=1)] = "blendcast"
    partitions: Annotated[int, Field(ge=1)] | None = None
    partitioner: Literal["murmur2", "crc32"] = "murmur2"
    input_topic: Topic = "blendcast.events"
    blends_topic: Topic = "blendcast.blends"
    rejected_topic: Topic = "blendcast.rejected"
    state_topic: Topic = "blendcast.state"
    session_timeout: Duration = 8000
    timeout: Duration = 10_000
    transaction_timeout: Duration = 300_000  # enough to write a million streams in one transaction
    compression: Literal["zstd", "lz4", "gzip", "none"] = "zstd"

    @property
    def timeout_seconds(self) -> float:
        return self.timeout / 1000

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if len({self.input_topic, self.blends_topic, self.rejected_topic, self.state_topic}) < 4:
            raise ValueError("the input, blends, rejected and state topics must all differ")
        if self.transaction_timeout % 1000:
            raise ValueError("transaction_timeout must be a whole number of seconds")
        for address in self.bootstrap.split(","):
            host, _, port = address.strip().rpartition(":")
            if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
                raise ValueError(f"bootstrap needs HOST:PORT, not {address!r}")
        return self


class Metrics(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 9464
    watch: tuple[str, ...] = ()
    max_streams: Annotated[int, Field(ge=0)] = 200


class Worker(Section):
    memory_limit_mb: Annotated[int, Field(ge=1)] | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(Section):
    kafka: Kafka = Kafka()
    metrics: Metrics = Metrics()
    worker: Worker = Worker()
    defaults: Policy = Policy()
    groups: tuple[Policy, ...] = ()

    @property
    def policies(self) -> list[Policy]:
        return [*self.groups, self.defaults]

    @model_validator(mode="before")
    @classmethod
    def _groups_inherit(cls, fields: dict[str, Any]) -> dict[str, Any]:
        defaults, groups = fields.get("defaults", {}), fields.get("groups", [])
        if not (isinstance(defaults, dict) and isinstance(groups, list)):
            return fields
        return {**fields, "groups": [_inherit(defaults, group) for group in groups]}

    @model_validator(mode="after")
    def _groups_are_distinct(self) -> Self:
        if self.defaults.match != "*":
            raise ValueError("`match` belongs in a group, not in [defaults]")
        names = [policy.name for policy in self.policies]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two groups are named {twice!r}")
        return self


SECTIONS: dict[str, type[BaseModel]] = {
    "kafka": Kafka,
    "metrics": Metrics,
    "worker": Worker,
    "defaults": Policy,
}
_OF_THE_RULE = {*RULE_SETTINGS, "loss_bound"}


def load_settings(file: Path | None = None, **flags: Mapping[str, object]) -> Settings:
    """Flags come by section, as in `kafka={"bootstrap": ...}`. Those that are None were not given."""
    file = file or (Path(path) if (path := os.environ.get(f"{PREFIX}CONFIG")) else None)
    fields = _read_file(file) if file else {}
    given = [(section, key, value) for section, keys in flags.items() for key, value in keys.items()]
    for section, key, value in (*_read_environment(), *given):
        if value is not None and isinstance(fields.setdefault(section, {}), dict):
            fields[section][key] = value
    try:
        return Settings.model_validate(fields)
    except ValidationError as error:
        raise BlendcastError(f"bad setting: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """One line. It never quotes the input, which may be a secret."""
    problem = error.errors()[0]
    place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        known = [*Settings.model_fields, *(f"{name}.{key}" for name, key in _all_keys())]
        wanted = place if problem["loc"][0] != "groups" else f"defaults.{problem['loc'][-1]}"
        guess = difflib.get_close_matches(wanted, known, n=1, cutoff=0.75)
        return f"there is no {place}" + (
            f"; did you mean {guess[0].removeprefix('defaults.')}?" if guess else ""
        )
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def _inherit(defaults: dict[str, Any], group: object) -> object:
    """A group starts from the defaults, but takes none of their tuning if it names another rule."""
    if not isinstance(group, dict):
        return group
    if "match" not in group:
        raise ValueError('every group needs a pattern, such as match = "price/*"')
    same_rule = group.get("rule") in (None, defaults.get("rule", Policy.model_fields["rule"].default))
    inherited = {key: value for key, value in defaults.items() if same_rule or key not in _OF_THE_RULE}
    return {**inherited, "name": group["match"], **group}


def _read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BlendcastError(f"cannot read the settings in {file}: {error}") from None


def _all_keys() -> Iterator[tuple[str, str]]:
    return ((name, key) for name, section in SECTIONS.items() for key in section.model_fields)


def _read_environment() -> Iterator[tuple[str, str, object]]:
    """BLENDCAST_SECTION_KEY, where the section may be left out for [kafka] and [defaults]."""
    names = {f"{PREFIX}{section}_{key}".upper(): (section, key) for section, key in _all_keys()}
    names |= {
        f"{PREFIX}{key}".upper(): (section, key) for section, key in _all_keys() if section != "metrics"
    }
    for variable, text in os.environ.items():
        if place := names.get(variable.replace("__", "_")):
            yield (
                *place,
                _parse_variable(variable, text, SECTIONS[place[0]].model_fields[place[1]].annotation),
            )
        elif (
            variable.startswith(PREFIX) and variable != f"{PREFIX}CONFIG" and not _set_by_kubernetes(variable)
        ):
            guess = difflib.get_close_matches(variable, names, n=1)
            raise BlendcastError(
                f"bad setting: there is no {variable}" + "".join(f"; did you mean {g}?" for g in guess)
            )


def _parse_variable(variable: str, text: str, kind: object) -> object:
    if not text:
        return None
    if not any(collection in str(kind) for collection in ("tuple[", "dict[")):
        return text
    try:
        return json.loads(text) if text[0] in "[{" else [item.strip() for item in text.split(",")]
    except ValueError as error:
        raise BlendcastError(f"bad setting: {variable} is not JSON: {error}") from None


def _set_by_kubernetes(variable: str) -> bool:
    """A Service named blendcast puts its address in the variables of every pod."""
    return "_SERVICE_" in variable or variable.startswith(f"{PREFIX}PORT")
