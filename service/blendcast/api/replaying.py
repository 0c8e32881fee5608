"""`blendcast replay` as a function."""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from blendcast.api.arguments import File, policies_from
from blendcast.errors import BlendcastError

# polars is slow to import, and a Blender does not need it.
lazy from blendcast.api.frames import collect_frame
lazy from blendcast.api.result import ReplayResult
lazy from blendcast.replay.job import Job
lazy from blendcast.replay.runner import run_replay
lazy from blendcast.replay.variants import RuleSelection, choose_policy_loader, resolve_rules
lazy from blendcast.tables.options import TableOptions, use_keyword_syntax


def replay(
    data: File | Any,
    *,
    rule: RuleSelection = None,
    loss: str | None = None,
    settings: Mapping[str, object] | None = None,
    config: File | None = None,
    drop_each: bool | None = False,
    strict: bool = False,
    load_state: File | None = None,
    save_state: File | None = None,
    relearn: bool = False,
    out: File | None = None,
    weights_out: File | None = None,
    hub_out: File | None = None,
    **table: Any,
) -> ReplayResult:
    """Backtest a pandas or polars frame, or any file that `blendcast replay` reads.

    Args:
        data: The frame, or the path of a table, recording or hub.
        rule: A rule, several rules to compare, or named variants such as `{"fast": {"rule": "ewa"}}`.
        loss: The loss function.
        settings: Other keys of `[defaults]`, such as `eta`.
        config: A settings file.
        drop_each: Whether to replay without each expert in turn. None does so for small inputs.
        strict: Whether the first rejection raises `BlendcastError`.
        load_state: A state file to start from.
        save_state: Where to write the final state.
        relearn: Whether to discard loaded weights that were learned under other settings.
        out: Where to write the blends.
        weights_out: Where to write the weights.
        hub_out: The directory for a hub's blends, as model output.
        **table: The command's flags for tables, such as `outcome="y"` or `delay="36h"`.
    """
    data = collect_frame(data)
    path = Path(data) if isinstance(data, str | PathLike) else None
    load_policies = choose_policy_loader(None if config else path, partial(policies_from, config))
    overrides = {**(settings or {}), **({"loss": loss} if loss else {})}
    job = Job(
        rules=resolve_rules(rule, overrides, load_policies),
        table=build_table_options(table),
        config=_to_path(config),
        strict=strict,
        drop_each=drop_each,
        load_state=_to_path(load_state),
        save_state=_to_path(save_state),
        relearn=relearn,
        out=_to_path(out),
        weights_out=_to_path(weights_out),
        hub_out=_to_path(hub_out),
    )
    with use_keyword_syntax():
        result = run_replay(data, job)
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    return ReplayResult(**values, input_frame=None if path else data)


def build_table_options(keywords: Mapping[str, Any]) -> TableOptions:
    """Return the `TableOptions` for a caller's `keywords`. `experts` and `ignore` may be single names."""
    known_names = [field.name for field in fields(TableOptions)]
    for name in keywords:
        if name not in known_names:
            raise BlendcastError(
                f"replay has no option {name!r}; a setting goes in settings={{...}}, "
                f"and a table's options are {', '.join(known_names)}"
            )
    lists = {name: [keywords[name]] for name in ("experts", "ignore") if isinstance(keywords.get(name), str)}
    return TableOptions(**{**keywords, **lists})


def _to_path(file: File | None) -> Path | None:
    return Path(file) if file else None
