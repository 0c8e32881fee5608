"""What the operator's commands print. Names come from producers, so they must not steer the terminal."""

import shlex
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from blendcast.errors import printable


def print_json(data: object) -> None:
    import json

    import msgspec

    # json escapes all but ASCII, which covers the control codes that JSON itself lets through.
    print(json.dumps(msgspec.to_builtins(data, str_keys=True), indent=2))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        sys.stdout.buffer.write(f"{printable(line)}\n".encode(sys.stdout.encoding, "backslashreplace"))


def shell_command(words: Iterable[str]) -> str:
    """Safe to print, and to paste into bash or zsh."""
    return " ".join(map(_shell_word, words))


def columns(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> Iterator[str]:
    """`align` has < or > for each column."""
    table = [[printable(_cell(value)) for value in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (c + gap if side == "<" else gap + c for c, gap, side in zip(row, gaps, align, strict=True))
        yield ("  " + "  ".join(cells)).rstrip()


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    spelled = (
        letter
        if letter.isprintable() and letter not in "'\\!"
        else "\\x" + letter.encode().hex(" ").replace(" ", "\\x")
        for letter in word
    )
    return f"$'{''.join(spelled)}'"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.5g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
