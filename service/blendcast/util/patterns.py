"""Selection of names by glob patterns."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

_MAX_CACHED_NAME_COUNT = 200_000


class NameFilter:
    """`matches(name)` tells whether `name` equals or matches one of `patterns`. No patterns select all."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = list(patterns)
        self.matches = lru_cache(maxsize=_MAX_CACHED_NAME_COUNT)(self._match_patterns)

    def _match_patterns(self, name: str) -> bool:
        return (
            not self.patterns
            or name in self.patterns
            or any(fnmatchcase(name, pattern) for pattern in self.patterns)
        )
