"""The parts of a hub's `hub-config/` files that say how to read and write its model output.

Field names follow https://github.com/hubverse-org/schemas. Every file is optional.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from blendcast.tables.options import TableError
from blendcast.tables.source import normalize_name


class ValueRange(msgspec.Struct):
    """The values that the hub accepts for one output type."""

    type: str = "double"
    minimum: float | None = None
    maximum: float | None = None


class _OutputType(msgspec.Struct):
    value: ValueRange = msgspec.field(default_factory=ValueRange)


class _TargetMetadata(msgspec.Struct):
    target_id: str = ""
    target_keys: dict[str, Any] | None = None
    time_unit: str | None = None


class _ModelTask(msgspec.Struct):
    task_ids: dict[str, Any] = {}
    output_type: dict[str, _OutputType] = {}
    target_metadata: list[_TargetMetadata] = []


class _Round(msgspec.Struct):
    round_id_from_variable: bool = False
    round_id: str = ""
    model_tasks: list[_ModelTask] = []


class _Tasks(msgspec.Struct):
    rounds: list[_Round] = []


class _Admin(msgspec.Struct):
    model_output_dir: str = "model-output"
    file_format: list[str] = []


class _TargetData(msgspec.Struct):
    date_col: str | None = None


@dataclass(frozen=True, kw_only=True)
class HubTarget:
    name: str
    keys: dict[str, str]
    """The task ID values that identify the target. Empty if the hub has only one."""
    time_unit: str | None
    value_ranges: dict[str, ValueRange]
    """By output type."""

    def match_rows(self, columns: list[str]) -> pl.Expr:
        """Return an expression that is true for this target's rows, in a frame with `columns`."""
        conditions = (
            pl.col(name) == value if name in columns else pl.lit(False) for name, value in self.keys.items()
        )
        return pl.all_horizontal(pl.lit(True), *conditions).fill_null(False)


@dataclass(frozen=True, kw_only=True)
class HubConfig:
    """Column names are normalized with `normalize_name`."""

    model_output_directory: str
    file_formats: list[str]
    round_id_columns: list[str]
    task_ids: set[str]
    date_column: str | None
    targets: list[HubTarget] = field(default_factory=list)


def read_hub_config(hub: Path) -> HubConfig:
    """Read the configuration of the hub in the directory `hub`."""
    admin = _read_json(hub / "hub-config/admin.json", _Admin)
    rounds = _read_json(hub / "hub-config/tasks.json", _Tasks).rounds
    date_column = _read_json(hub / "hub-config/target-data.json", _TargetData).date_col
    tasks = [task for hub_round in rounds for task in hub_round.model_tasks]
    targets = [
        HubTarget(
            name=target.target_id,
            keys={normalize_name(name): str(value) for name, value in (target.target_keys or {}).items()},
            time_unit=target.time_unit,
            value_ranges={name: output_type.value for name, output_type in task.output_type.items()},
        )
        for task in tasks
        for target in task.target_metadata or [_TargetMetadata()]
    ]
    return HubConfig(
        model_output_directory=admin.model_output_dir,
        file_formats=admin.file_format,
        round_id_columns=[normalize_name(item.round_id) for item in rounds if item.round_id_from_variable],
        task_ids={normalize_name(name) for task in tasks for name in task.task_ids},
        date_column=date_column and normalize_name(date_column),
        targets=targets,
    )


def _read_json[Config](path: Path, config_type: type[Config]) -> Config:
    if not path.is_file():
        return config_type()
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=config_type)
    except (msgspec.DecodeError, OSError, UnicodeError, RecursionError) as error:
        raise TableError(f"{path} cannot be read: {error}") from None
