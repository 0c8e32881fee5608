"""The registry. Each module lists its accepted `SETTINGS`, and has a `select_rule` for its variants."""

from types import ModuleType

from blendcast.learning.rule import Rule
from blendcast.learning.rules import auto, boa, ewa, fixed_share, mean, median, mlewa, mlpol, ogd, prod, ridge
lazy from blendcast.learning.spec import Learning

RULES: dict[str, ModuleType] = {
    "auto": auto,
    "ewa": ewa,
    "prod": prod,
    "mlpol": mlpol,
    "mlewa": mlewa,
    "boa": boa,
    "fixed-share": fixed_share,
    "ridge": ridge,
    "ogd": ogd,
    "mean": mean,
    "median": median,
}
DEFAULT_RULE = "auto"
# The settings that some rules take and others do not.
RULE_SETTINGS = tuple(dict.fromkeys(setting for module in RULES.values() for setting in module.SETTINGS))


def select_rule(learning: Learning) -> Rule:
    """Return the rule that `learning` selects. Raise ValueError for a setting that it does not accept."""
    if learning.rule not in RULES:
        raise ValueError(f"there is no rule {learning.rule!r}; choose from {', '.join(RULES)}")
    for setting in RULE_SETTINGS:
        accepting = [name for name, module in RULES.items() if setting in module.SETTINGS]
        if getattr(learning, setting) not in (None, {}) and learning.rule not in accepting:
            raise ValueError(
                f"rule {learning.rule} takes no {setting}; drop it, or set rule to {' or '.join(accepting)}"
            )
    rule: Rule = RULES[learning.rule].select_rule(learning)
    return rule
