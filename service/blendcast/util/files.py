"""Atomic replacement of files, and checks on output paths."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from blendcast.errors import BlendcastError


def is_same_file(path: Path, other_path: Path) -> bool:
    """Return whether `path` and `other_path` name one file, which need not exist."""
    if path.exists() and other_path.exists():
        return path.samefile(other_path)
    return path.resolve() == other_path.resolve()


def check_output_path(path: Path, *input_paths: Path | None) -> None:
    """Raise `BlendcastError` unless `path` can be replaced and is none of `input_paths`."""
    if not path.parent.is_dir():
        raise BlendcastError(f"cannot write {path}: no such directory")
    if path.exists() and not path.is_file():
        kind = "a directory" if path.is_dir() else "not a regular file"
        raise BlendcastError(f"cannot write {path}: it is {kind}")
    if path.exists() and any(input_path and is_same_file(path, input_path) for input_path in input_paths):
        raise BlendcastError(f"{path} is the input; choose another name to write to")


@contextmanager
def replace_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` once it is complete and synced to disk."""
    check_output_path(path)
    target_path = path.resolve()
    temporary_path = target_path.with_name(f".{target_path.name}.{os.getpid()}.part")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target_path.exists():
            temporary_path.chmod(target_path.stat().st_mode)
        temporary_path.replace(target_path)
    except OSError as error:
        raise BlendcastError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        temporary_path.unlink(missing_ok=True)
