"""The README's bar chart, as an SVG that reads on light and dark pages."""

from collections.abc import Sequence
from html import escape

from benchmarks.throughput import Throughput

TITLES = {"single": "5 experts, one prediction a record", "wide": "10 experts in one record"}
_WIDTH, _LABELS, _LONGEST_BAR, _ROW = 720, 190, 440, 26
_STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 } .note { fill: #59636e }
.page { fill: #fff } .ours { fill: #0969da } .peer { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .page { fill: #0d1117 }
  .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def draw(results: Sequence[Throughput]) -> str:
    """One panel for each workload, all on one scale."""
    heading = "Input records per CPU second, on 10,000 streams"
    parts, y = [f'<text class="title" x="16" y="26">{heading}</text>'], 36
    most = max(result.per_cpu_second for result in results)
    for workload, title in TITLES.items():
        if not (own := [result for result in results if result.workload.name == workload]):
            continue
        parts.append(f'<text class="note" x="16" y="{(y := y + _ROW)}">{title}</text>')
        for result in sorted(own, key=lambda result: -result.per_cpu_second):
            y += _ROW
            length, kind = round(_LONGEST_BAR * result.per_cpu_second / most), result.contender.is_ours
            parts += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(result.contender.name)}</text>',
                f'<rect class="{"ours" if kind else "peer"}" x="{_LABELS}" y="{y - 14}" '
                f'width="{length}" height="18" rx="2"/>',
                f'<text x="{_LABELS + length + 8}" y="{y}">{round(result.per_cpu_second, -3):,.0f}</text>',
            ]
        y += _ROW // 2
    size = f'width="{_WIDTH}" height="{y + 8}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y + 8}" role="img">'
    page = [head, f"<title>{heading}</title>", f"<style>{_STYLE}</style>", f'<rect class="page" {size}/>']
    return "\n".join([*page, *parts, "</svg>\n"])
