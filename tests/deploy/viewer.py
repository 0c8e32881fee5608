"""Does with a dashboard's JSON what Grafana would: resolves its variables, and runs its queries."""

import json
import math
import re
import time
from urllib.parse import quote

from tests.deploy.programs import ROOT

BOARDS = {file.stem: json.loads(file.read_text()) for file in (ROOT / "deploy/grafana/dashboards").iterdir()}


def panels(board):
    return [panel for panel in BOARDS[board]["panels"] if panel["type"] != "row"]


class Viewer:
    """A variable that is not chosen takes its saved value, or else the first on offer."""

    def __init__(self, prometheus, board, **chosen):
        self._prometheus, self._board = prometheus, board
        self.values, self.offered = {"__rate_interval": "4s"}, {}
        for variable in BOARDS[board]["templating"]["list"]:
            name = variable["name"]
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                found = prometheus.ask(f"label/{label}/values", **{"match[]": self._fill(series)})
                self.offered[name] = sorted(found or [])
            saved = variable.get("current", {}).get("value")
            first = next(iter(self.offered.get(name, ())), "")
            self.values[name] = chosen.get(
                name, variable["allValue"] if saved == "$__all" else saved or first
            )

    def show(self):
        """For each panel's title and query's legend, the labels and last finite value of each series."""
        return {
            (panel["title"], target.get("legendFormat", "")): self._run(target)
            for panel in panels(self._board)
            for target in panel["targets"]
        }

    def empty(self):
        return [name for name, series in self.show().items() if not series]

    def _run(self, target):
        query, now = self._fill(target["expr"]), time.time()
        if target.get("instant"):
            found = [(labels, [value]) for labels, value in self._prometheus.query(query)]
        else:
            answer = self._prometheus.ask("query_range", query=query, start=now - 20, end=now, step=1)
            found = [
                (one["metric"], [float(value) for _, value in one["values"]]) for one in answer["result"]
            ]
        named = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
        assert all(label in labels for labels, _ in found for label in named), f"{query} lacks {named}"
        finite = [(labels, [*filter(math.isfinite, values)]) for labels, values in found]
        return [(labels, values[-1]) for labels, values in finite if values]

    def _fill(self, query):
        query = re.sub(r"\$\{(\w+):percentencode\}", lambda at: quote(self.values[at[1]], safe=""), query)
        return re.sub(r"\$(\w+)", lambda at: self.values[at[1]], query)
