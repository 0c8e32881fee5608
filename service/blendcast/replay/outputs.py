"""Writes frames of blends and weights. Every file is replaced atomically."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from blendcast.errors import BlendcastError
from blendcast.util.files import replace_atomically

BLEND_SUFFIXES = (".jsonl", ".csv", ".parquet")
WEIGHT_SUFFIXES = (".csv", ".parquet")

_OPTIONAL_COLUMNS = {"horizon", "quantile", "revision"}
_SPOOL_ROW_COUNT = 50_000
# Text that a spreadsheet would evaluate. A sign before plain digits, as in a horizon of -1, is harmless.
_FORMULA_PATTERN = r"^([=@\t\r]|[-+].*[(!|])"


def write_frame(frame: pl.DataFrame | pl.LazyFrame, path: Path) -> None:
    """Write `frame` as Parquet, Arrow or CSV, according to the suffix of `path`."""
    with replace_atomically(path) as file:
        match path.suffix.lower():
            case ".parquet":
                frame.lazy().sink_parquet(file)
            case ".arrow":
                frame.lazy().sink_ipc(file, compat_level=pl.CompatLevel.oldest())
            case _:
                frame.lazy().with_columns(pl.col(pl.String).str.replace(_FORMULA_PATTERN, "'$1")).sink_csv(
                    file
                )


def write_submissions(submissions: Mapping[str, pl.DataFrame], directory: Path) -> None:
    """Write the frames in `submissions` to `directory`, under their file names."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BlendcastError(f"cannot create {directory}: {error.strerror}") from None
    for file_name, frame in submissions.items():
        write_frame(frame, directory / file_name)


def find_unused_columns(frame: pl.DataFrame) -> set[str]:
    """Return the optional columns of `frame` that are all null, or for `revision` all zero."""
    unused = {name for name in _OPTIONAL_COLUMNS & {*frame.columns} if not frame[name].count()}
    if "revision" in frame.columns and not (frame["revision"] > 0).any():
        unused.add("revision")
    return unused


@contextmanager
def spool_frames(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that takes frames, at least one, and on exit write them to `path`.

    They wait on disk, because only the end of the input shows which optional columns are used.
    """
    with TemporaryDirectory(prefix=".blendcast-", dir=path.parent) as directory:
        spool = _Spool(Path(directory))
        yield spool.append
        write_frame(spool.scan(), path)


class _Spool:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths: list[Path] = []
        self._frames: list[pl.DataFrame] = []
        self._row_count = 0
        self._unused_columns = set(_OPTIONAL_COLUMNS)

    def append(self, frame: pl.DataFrame) -> None:
        if self._row_count >= _SPOOL_ROW_COUNT:
            self._flush()
        if frame.height or not self._frames:
            self._frames.append(frame)
            self._row_count += frame.height

    def scan(self) -> pl.LazyFrame:
        self._flush()
        parts = [pl.scan_ipc(path, glob=False) for path in self._paths]
        return pl.concat(parts, how="diagonal").drop(self._unused_columns)

    def _flush(self) -> None:
        frame = pl.concat(self._frames, how="diagonal", rechunk=True)
        self._unused_columns &= find_unused_columns(frame)
        self._paths.append(self._directory / f"{len(self._paths)}.arrow")
        frame.write_ipc(self._paths[-1], compression="lz4")
        self._frames.clear()
        self._row_count = 0
