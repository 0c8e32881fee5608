"""Turns the rules or named variants that a user asks for into lists of policies."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from blendcast.engine import Policy
from blendcast.errors import BlendcastError
from blendcast.learning.rules import RULE_SETTINGS, RULES
from blendcast.replay.states import read_recorded_policies
from blendcast.settings import describe

type Overrides = Mapping[str, object]
"""Keys of `[defaults]` with their values."""
type RuleSelection = str | Sequence[str] | Mapping[str, Overrides] | None
type PolicyLoader = Callable[[Overrides], Sequence[Policy]]


def resolve_rules(
    selection: RuleSelection, overrides: Overrides, load_policies: PolicyLoader
) -> dict[str, Sequence[Policy]]:
    """Return the policies of each rule or variant to compare, by name.

    Args:
        selection: Rule names, as a list or separated by commas, or a mapping from a variant's name to its
            settings. None selects the configured rule.
        overrides: Settings for all of them. One that only some of the rules take, such as `eta`, goes to
            those rules alone. A value of None is ignored.
        load_policies: Applies settings to the configuration.
    """
    shared = {key: value for key, value in overrides.items() if value is not None}
    variants = _parse_selection(selection)
    if not variants:
        policies = load_policies(shared)
        return {"+".join(dict.fromkeys(policy.rule for policy in policies)): policies}

    accepted_keys = {
        name: set(RULES[rule].SETTINGS)
        for name, settings in variants.items()
        if (rule := str(settings.get("rule", shared.get("rule")))) in RULES
    }
    rule_specific_keys = set().union(*accepted_keys.values())
    resolved = {}
    for name, settings in variants.items():
        foreign_keys = rule_specific_keys - accepted_keys.get(name, set())
        inherited = {key: value for key, value in shared.items() if key not in foreign_keys}
        resolved[name] = load_policies(inherited | dict(settings))
    _check_losses_match(resolved)
    return resolved


def choose_policy_loader(path: Path | None, fallback: PolicyLoader) -> PolicyLoader:
    """Return a loader of the settings in the recording at `path`, or `fallback` if it holds none."""
    policies = read_recorded_policies(path) if path else None
    return partial(_override_policies, policies) if policies else fallback


def _override_policies(policies: Sequence[Policy], overrides: Overrides) -> list[Policy]:
    """Apply `overrides` to each of `policies`. A policy whose rule changes loses its hyperparameters."""
    changed = []
    for policy in policies:
        keeps_rule = overrides.get("rule", policy.rule) == policy.rule
        excluded_keys = set() if keeps_rule else {*RULE_SETTINGS, "loss_bound"}
        fields = policy.model_dump(mode="json", exclude=excluded_keys)
        try:
            changed.append(Policy.model_validate(fields | dict(overrides)))
        except ValidationError as error:
            raise BlendcastError(f"bad setting: {describe(error)}") from None
    return changed


def _parse_selection(selection: RuleSelection) -> Mapping[str, Overrides]:
    if isinstance(selection, Mapping):
        for name, settings in selection.items():
            if not (isinstance(name, str) and isinstance(settings, Mapping)):
                raise BlendcastError(
                    f"rule maps {name!r:.60} to {settings!r:.60}; a variant is a name with a dict of "
                    "settings, such as {'fast': {'rule': 'ewa', 'eta': 0.5}}"
                )
        return selection
    text = selection if isinstance(selection, str) else ",".join(map(str, selection or ()))
    return {name: {"rule": name} for name in text.lower().replace(",", " ").split()}


def _check_losses_match(variants: Mapping[str, Sequence[Policy]]) -> None:
    losses = {name: [(policy.loss, policy.quantile) for policy in group] for name, group in variants.items()}
    first_name, *other_names = losses
    for name in other_names:
        if losses[name] != losses[first_name]:
            raise BlendcastError(
                f"the variants {first_name!r} and {name!r} differ in `loss` or `quantile`, so their scores "
                "cannot be compared; replay them separately"
            )
