"""The column names that Nixtla's libraries write."""

import re
from collections.abc import Sequence

LEVEL_DECIMALS = 9
"""Levels are rounded, because counting in steps of 0.05 gives values such as 0.15000000000000002."""

NIXTLA_COLUMNS = {"stream": "unique_id", "round": "ds", "issued": "cutoff", "outcome": "y"}

_NUMBER = r"(\d+(?:\.\d+)?(?:e-\d+)?)"
# A suffix, and the offset and factor that convert its number to a quantile level.
_LEVEL_SUFFIXES = (
    (rf"[-_ ]lo[-_ ]{_NUMBER}", 0.5, -1 / 200),  # all libraries: the bounds of a central interval
    (rf"[-_ ]hi[-_ ]{_NUMBER}", 0.5, 1 / 200),
    (rf"-q-{_NUMBER}", 0.0, 1 / 100),  # TimeGPT: a percentile
    (rf"[-_]ql{_NUMBER}", 0.0, 1.0),  # neuralforecast: quantile losses and conformal quantiles
    (rf"_q{_NUMBER}_d[\d.]+", 0.0, 1.0),  # neuralforecast: HuberQLoss
)
_MEDIAN_SUFFIX = "-median"
# Samples from hierarchicalforecast, and distribution parameters from neuralforecast.
_PARAMETER_SUFFIX = re.compile(
    r"-(?:loc|scale|df|logits|total_count|log_mu|beta_[lr]"
    r"|(?:sample|lambda|weight|mu|std|total_count|probs)-\d+|(?:spline_knot|spline_height|quantile_knot)_\d+)$"
)


def find_quantile_columns(columns: Sequence[str]) -> dict[str, tuple[str, float]]:
    """Return the model and the quantile level of each quantile or interval bound in `columns`."""
    quantiles = {}
    for column in columns:
        if column.endswith(_MEDIAN_SUFFIX):
            quantiles[column] = (column.removesuffix(_MEDIAN_SUFFIX), 0.5)
        for suffix, offset, factor in _LEVEL_SUFFIXES:
            if match := re.fullmatch(f"(.+){suffix}", column, re.IGNORECASE):
                quantiles[column] = (match[1], round(offset + factor * float(match[2]), LEVEL_DECIMALS))
    return quantiles


def find_non_point_columns(columns: Sequence[str]) -> dict[str, str]:
    """Return those of `columns` that are not point forecasts, each with a description.

    `MODEL-median` is a point forecast if there is no column `MODEL`, as under a multi-quantile loss.
    """
    quantiles = find_quantile_columns(columns)
    names = set(columns)
    descriptions = {
        column: "a quantile"
        for column, (model, _) in quantiles.items()
        if model in names or not column.endswith(_MEDIAN_SUFFIX)
    }
    for column in columns:
        model, _, suffix = column.rpartition("_")
        if suffix in ("lower", "upper") and model in names:  # as Prophet writes beside `ds` and `cutoff`
            descriptions[column] = "an interval bound"
    models = names | {model for model, _ in quantiles.values()}
    for column in columns:
        if (match := _PARAMETER_SUFFIX.search(column)) and column[: match.start()] in models:
            descriptions[column] = "a sample or distribution parameter"
    return descriptions
