"""A small forecast hub in the hubverse layout."""

from datetime import date, timedelta
from itertools import product

import numpy as np
import polars as pl

WEEKS = [date(2026, 1, 3) + timedelta(weeks=week) for week in range(14)]
LEVELS = {0.025: -1.96, 0.1: -1.28, 0.25: -0.67, 0.5: 0.0, 0.75: 0.67, 0.9: 1.28, 0.975: 1.96}
LOCATIONS = ("06", "US")
BIASES = {"team-good": 0, "team-high": 30, "team-low": -12}


def get_admissions(location, day):
    return 100 * (1 + LOCATIONS.index(location)) + 10 * WEEKS.index(day)


def make_hub(directory):
    rng = np.random.default_rng(0)
    for (model, bias), (week, issued) in product(BIASES.items(), enumerate(WEEKS[:-1])):
        rows = []
        for location, horizon in product(LOCATIONS, (0, 1)):
            day = WEEKS[week + horizon]
            median = get_admissions(location, day) + bias + rng.normal(0, 8)
            task = issued, "flu hosp", horizon, day, location
            rows += [(*task, "quantile", str(level), median + 8 * z) for level, z in LEVELS.items()]
            rows.append((issued, "flu trend", *task[2:], "pmf", "increase", 0.4))
        rows.append((issued, "flu peak", None, None, "US", "quantile", "0.5", 900.0))
        columns = "reference_date target horizon target_end_date location output_type output_type_id value"
        frame = pl.DataFrame(rows, columns.split(), orient="row")
        path = directory / "model-output" / model / f"{issued}-{model}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if model == "team-low":
            frame.select(reversed(frame.columns)).write_parquet(path.with_suffix(".parquet"))
        else:
            frame.write_csv(path.with_suffix(".csv"))
    truth = [(day, location, get_admissions(location, day)) for day in WEEKS[:-1] for location in LOCATIONS]
    (directory / "target-data").mkdir()
    frame = pl.DataFrame(truth, ["date", "location", "value"], orient="row")
    frame.write_csv(directory / "target-data" / "admissions.csv")
    return directory
