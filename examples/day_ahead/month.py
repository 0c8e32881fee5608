"""Prints four weeks of the jobs as a recording, so that the settings can be tried without waiting.

On the 10th the last job is three hours late. On the 20th the first is run again after the auction, when it
knows the prices.
"""

import json
from datetime import date, timedelta

from job import STREAM, prices

FINISHED = {"auction": "08:00", "weather": "09:00", "network": "10:00"}


def show(time: str, day: date, model: str, expert: str | None) -> None:
    """The day's 24 events, sent at that time on the day before."""
    kind = {"type": "prediction", "expert": expert} if expert else {"type": "outcome"}
    sent = f"{day - timedelta(days=1)}T{time}Z"
    for hour, price in prices(model, day).items():
        print(json.dumps({**kind, "stream": STREAM, "round": hour.isoformat(), "value": price, "time": sent}))


for number in range(1, 29):
    day = date(2027, 2, number)
    for model, time in FINISHED.items():
        show("13:00" if (model, number) == ("network", 10) else time, day, model, model)
    if number == 20:
        show("13:30", day, "actual", "auction")
    show("14:00", day, "actual", None)
