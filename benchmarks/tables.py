"""How benchmarks print their results."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, with every column after the first aligned right."""
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
