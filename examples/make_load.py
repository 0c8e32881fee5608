"""Writes load.csv: a year of made-up daily electricity load in four regions, and four forecasts of it."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

DAYS = pl.date_range(date(2026, 1, 1), date(2026, 12, 31), eager=True)
USUAL_LOAD = {"north": 5200, "south": 3100, "east": 1800, "west": 950}


def region(name: str, rng: np.random.Generator) -> pl.DataFrame:
    day = np.arange(len(DAYS))

    def noise(size: float, memory: float = 0.0) -> np.ndarray:
        shocks = rng.normal(0, size * np.sqrt(1 - memory**2), len(day))
        return np.convolve(shocks, memory**day)[: len(day)]

    calendar = 1 + 0.18 * np.cos(2 * np.pi * day / 365) - 0.08 * (DAYS.dt.weekday().to_numpy() > 5)
    weather = noise(0.04, memory=0.7)
    load = calendar + weather + noise(0.012)
    # In the north and south, the weather model's feed goes stale for three months.
    stale = (day > 130) & (day < 225) & (name in ("north", "south"))
    columns = {
        "outcome": load,
        "calendar": calendar + noise(0.005),
        "weather": calendar + np.where(stale, 0.07, weather) + noise(0.012),
        "boosted": calendar + 0.8 * weather + noise(0.022, memory=0.3),
        # It joins in April, and misses a day now and then.
        "neural": np.where((day < 90) | (rng.random(len(day)) < 0.04), np.nan, load + noise(0.024)),
    }
    numbers = {key: (USUAL_LOAD[name] * column).round(1) for key, column in columns.items()}
    return pl.DataFrame({"stream": name, "round": DAYS, **numbers}).fill_nan(None)


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    pl.concat(region(name, rng) for name in USUAL_LOAD).write_csv(Path(__file__).with_name("load.csv"))
