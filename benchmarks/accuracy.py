"""Each rule's loss on real forecasts, relative to a baseline. docs/accuracy.md has the method.

The directory holds tables NAME.csv.gz, and losses.json, which maps each NAME to its loss. A table of
quantiles comes with NAME.truth.csv.gz, which has the final `outcome` and the `official` forecast of each row.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

from benchmarks.tables import print_table
from blendcast.api import replay
from blendcast.learning.jit import Floats
from blendcast.learning.rules import RULES

type Scores = dict[str, float]  # by data set

LABEL_COLUMNS = ("stream", "horizon", "round", "issued", "available")
BIAS_DECAY = 0.95
INTERVAL_PERCENTS = (50, 80, 95)
BASELINE_WINDOW = 100  # errors
MIN_KNOWN_OUTCOMES = 5

# A part of `auto` is disabled by giving a constant a value at which the part has no effect.
ABLATIONS = {
    "the offset's regression": ("offset.PENALTY", 1e30),
    "the last outcome": ("offset.MAX_OUTCOME_DISTANCE", 0.0),
    "widening by disagreement": ("offset.DISAGREEMENT", 0),
    "pooling levels": ("weights.POOLED_SHARE", 0),
    "learning the stretch": ("offset.STRETCH_RATE", 0),
    "the median candidate": ("weights.MEDIAN_SHARE", 1e-30),
    "moving the candidates' shares": ("weights.RAMP_ROUNDS", 1e30),
    "the regret guard": ("guard.ALLOWANCE", 1e30),
}


def read_losses(directory: Path) -> dict[str, str]:
    return dict(json.loads((directory / "losses.json").read_text()))


def read_table(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, infer_schema=False).with_columns(pl.exclude(LABEL_COLUMNS).cast(pl.Float64))


def join_blends(table: pl.DataFrame, blends: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with the columns of `blends`, and stop if a row has no blend."""
    labels = [column for column in ("stream", "horizon", "round") if column in table.columns]
    key = [*labels, "quantile"] if "quantile" in table.columns else labels
    blends = blends.with_columns(pl.col(labels).cast(pl.String))
    rows = table.join(blends, on=key, maintain_order="left")
    if rows.height != table.height:
        raise SystemExit(f"{table.height} rows have {rows.height} blends")
    return rows


def compute_pinball_loss(values: Floats, outcomes: Floats, levels: Floats) -> float:
    errors = values - outcomes
    return float((((errors > 0) - levels) * errors).sum())


def compute_loss(rows: pl.DataFrame, column: str, loss: str) -> float:
    if loss == "pinball":
        return compute_pinball_loss(*(rows[name].to_numpy() for name in (column, "outcome", "quantile")))
    errors = (rows[column] - rows["outcome"]).abs()
    return float(
        {"absolute": errors, "square": errors**2, "percentage": errors / rows["outcome"]}[loss].sum()
    )


def find_known_outcomes(rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices in order of availability, and how many were available when each was issued."""
    issued, available = (rows[name].to_numpy().astype("datetime64[s]") for name in ("issued", "available"))
    order = np.argsort(available, kind="stable")
    return order, np.searchsorted(available[order], issued, side="right")


def add_derived_experts(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the last known outcome, and a copy of each expert that is corrected by its recent mean error."""
    order, known_counts = find_known_outcomes(rows)
    experts = [column for column in rows.columns if column not in (*LABEL_COLUMNS, "outcome")]
    errors = rows[order].select(pl.col(experts) - pl.col("outcome"))
    biases = errors.select(pl.all().ewm_mean(alpha=1 - BIAS_DECAY, ignore_nulls=True).forward_fill())
    latest = pl.Series(known_counts - 1).replace(-1, None)
    return rows.with_columns(
        *((rows[name] - biases[name].gather(latest)).alias(f"{name} corrected") for name in experts),
        rows["outcome"][order].gather(latest).alias("last outcome"),
    )


def score_data_set(
    directory: Path, name: str, loss: str, rule: str, *, derives_experts: bool = False
) -> float:
    """Return the blend's loss over the baseline's, averaged geometrically over streams and horizons."""
    path = directory / f"{name}.csv.gz"
    source: Path | pl.DataFrame = path
    if loss == "pinball":
        table = read_table(directory / f"{name}.truth.csv.gz").rename({"official": "baseline"})
    else:
        table = read_table(path)
        if derives_experts:
            source = pl.concat(map(add_derived_experts, table.partition_by("stream")))
        table = table.with_columns(baseline=pl.mean_horizontal(pl.exclude(*LABEL_COLUMNS, "outcome")))
    rows = join_blends(table, replay(source, rule=rule, loss=loss).blends())
    return statistics.geometric_mean(
        compute_loss(series, "value", loss) / compute_loss(series, "baseline", loss)
        for series in rows.partition_by(
            [column for column in ("stream", "horizon") if column in rows.columns]
        )
    )


def score_rule(directory: Path, rule: str, *, derives_experts: bool = False) -> Scores:
    return {
        name: score_data_set(directory, name, loss, rule, derives_experts=derives_experts)
        for name, loss in read_losses(directory).items()
        if not (derives_experts and loss == "pinball")
    }


def score_with_constant(directory: Path, constant: str, value: float) -> Scores:
    with mock.patch(f"blendcast.learning.rules.auto.{constant}", value):
        return score_rule(directory, "auto")


def score_ablation(directory: Path, constant: str, value: float) -> Scores:
    """Constants are compiled into the kernel, so each value needs its own process and cache."""
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache_directory),
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        return pool.apply(score_with_constant, (directory, constant, value))


def score_stream_intervals(rows: pl.DataFrame) -> tuple[float, np.ndarray]:
    """Return the intervals' pinball loss over the baseline's, and whether each interval held each outcome."""
    order, known_counts = find_known_outcomes(rows)
    errors = (rows["outcome"] - rows["value"]).to_numpy()[order]
    is_scored = known_counts >= MIN_KNOWN_OUTCOMES
    rows = rows.filter(is_scored)
    counts = known_counts[is_scored]
    levels = np.array([0.5 + sign * percent / 200 for sign in (-1, 1) for percent in INTERVAL_PERCENTS])
    quantiles = {count: np.quantile(errors[:count][-BASELINE_WINDOW:], levels) for count in set(counts)}
    baseline = rows.select("value").to_numpy() + np.array([quantiles[count] for count in counts])
    limits = rows.select(
        f"{side}_{percent}" for side in ("lo", "hi") for percent in INTERVAL_PERCENTS
    ).to_numpy()
    outcomes = rows.select("outcome").to_numpy()
    lows, highs = np.hsplit(limits, 2)
    ratio = compute_pinball_loss(limits, outcomes, levels) / compute_pinball_loss(baseline, outcomes, levels)
    return ratio, (lows <= outcomes) & (outcomes <= highs)


def print_interval_scores(directory: Path) -> None:
    rows = []
    for name, loss in read_losses(directory).items():
        if loss != "pinball":
            path = directory / f"{name}.csv.gz"
            table = join_blends(
                read_table(path), replay(path, loss=loss, settings={"intervals": INTERVAL_PERCENTS}).blends()
            )
            ratios, is_covered = zip(*map(score_stream_intervals, table.partition_by("stream")), strict=True)
            shares = np.concatenate(is_covered).mean(axis=0)
            rows.append(
                [name, f"{statistics.geometric_mean(ratios):.3f}", *(f"{share:.0%}" for share in shares)]
            )
    print_table(["data set", "interval score", *(f"{percent}%" for percent in INTERVAL_PERCENTS)], rows)


def print_scores(title: str, scores_by_row: Mapping[str, Scores], losses: Mapping[str, str]) -> None:
    rows = []
    for label, scores in scores_by_row.items():
        points = [score for name, score in scores.items() if losses[name] != "pinball"]
        summary = [f"{statistics.geometric_mean(points):.3f}", f"{min(points):.3f} to {max(points):.3f}"]
        rows.append([label, *(f"{scores[name]:.3f}" if name in scores else "" for name in losses), *summary])
    print_table([title, *losses, "point sets", "range"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="with at least one table of point forecasts")
    parser.add_argument("--rules", nargs="+", default=[rule for rule in RULES if rule != "mean"])
    parser.add_argument("--parts", action="store_true", help="disable each part of auto in turn")
    parser.add_argument("--intervals", action="store_true", help="score the prediction intervals")
    options = parser.parse_args()
    directory = options.directory
    if options.intervals:
        print_interval_scores(directory)
    elif options.parts:
        rows = {part: score_ablation(directory, *change) for part, change in ABLATIONS.items()}
        print_scores("without", {"nothing": score_rule(directory, "auto"), **rows}, read_losses(directory))
    else:
        rows = {rule: score_rule(directory, rule) for rule in options.rules}
        rows["mlpol with derived experts"] = score_rule(directory, "mlpol", derives_experts=True)
        print_scores("rule", rows, read_losses(directory))


if __name__ == "__main__":
    main()
