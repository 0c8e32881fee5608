"""Backtests statsforecast's cross-validation output, and then blends its next forecast."""

from pathlib import Path

import pandas as pd

from blendcast.api import Blender, replay

DIRECTORY = Path(__file__).parent

# The frames that StatsForecast.cross_validation and StatsForecast.forecast return.
cross_validation = pd.read_csv(DIRECTORY / "cross_validation.csv", parse_dates=["ds", "cutoff"])
forecast = pd.read_csv(DIRECTORY / "forecast.csv", parse_dates=["ds"])

result = replay(cross_validation, rule=["auto", "mlpol"])
print(result)
backtest = result.to_frame()  # `cross_validation` with a `blend` column
print(result.get_weights().groupby("expert")["weight"].mean())

# A nightly job calls `blender.save` here, and starts with `Blender.load` the next night.
blender = Blender().learn_frame(cross_validation)
blended_forecast = blender.predict_frame(forecast)
print(blended_forecast)
