"""Writes the CSV files beside this script with statsforecast, from the outcomes in examples/load.csv.

It needs `pip install statsforecast`. The committed files come from statsforecast 2.1.1 on Python 3.14.
"""

from pathlib import Path

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS, HistoricAverage, SeasonalNaive, Theta

DIRECTORY = Path(__file__).parent
HORIZON = 3
SEASON_LENGTH = 7

load = pd.read_csv(DIRECTORY.parent / "load.csv", parse_dates=["round"])
history = load.rename(columns={"stream": "unique_id", "round": "ds", "outcome": "y"})[
    ["unique_id", "ds", "y"]
]
history = history.dropna()
models = [AutoETS(SEASON_LENGTH), Theta(SEASON_LENGTH), SeasonalNaive(SEASON_LENGTH), HistoricAverage()]
forecaster = StatsForecast(models=models, freq="D")

cross_validation = forecaster.cross_validation(df=history, h=HORIZON, step_size=1, n_windows=40)
cross_validation.to_csv(DIRECTORY / "cross_validation.csv", index=False, float_format="%.1f")
forecast = forecaster.forecast(df=history, h=HORIZON)
forecast.to_csv(DIRECTORY / "forecast.csv", index=False, float_format="%.1f")
