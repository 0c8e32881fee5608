"""Writes the files that follow from code: the dashboards' JSON and the tables of docs/metrics.md.

python -m deploy.generate
"""

import re
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from blendcast.metrics.catalogue import CATALOGUE
from deploy.grafana.health import health
from deploy.grafana.overview import overview
from deploy.grafana.stream import stream

ROOT = Path(__file__).parent.parent
METRICS_PAGE = ROOT / "docs" / "metrics.md"


def generated() -> dict[Path, str]:
    encode = JSONEncoder(sort_keys=True, indent=1).encode
    files = {
        ROOT / "deploy" / "grafana" / "dashboards" / f"{make.__name__}.json": encode(make().build()) + "\n"
        for make in (overview, stream, health)
    }
    marked = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    page = re.sub(marked, lambda at: at[1] + _table(at[2]) + at[3], METRICS_PAGE.read_text(), flags=re.DOTALL)
    return files | {METRICS_PAGE: page}


def _table(scope: str) -> str:
    rows = [
        f"| `{metric.name}` | {metric.kind} | {', '.join(metric.labels)} | {metric.meaning} |\n"
        for metric in CATALOGUE
        if metric.scope == scope
    ]
    return "| Metric | Type | Labels | Meaning |\n| --- | --- | --- | --- |\n" + "".join(rows)


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
