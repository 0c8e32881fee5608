"""The input that a replay rejected: a count for each reason, and the first few locations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from blendcast.engine import Rejection
from blendcast.errors import BlendcastError

_MAX_EXAMPLE_COUNT = 5


class RejectionExample(NamedTuple):
    location: str
    """Such as `events.jsonl, line 7`."""
    message: str


@dataclass
class RejectionLog:
    """Collects rejections by reason. With `strict`, the first one raises `BlendcastError`."""

    strict: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    examples: defaultdict[str, list[RejectionExample]] = field(default_factory=lambda: defaultdict(list))

    def add_count(self, reason: str, count: int = 1) -> int:
        """Count rejections for `reason`, and return how many of them to pass to `add_example`."""
        free_count = max(_MAX_EXAMPLE_COUNT - self.counts[reason], 0)
        if count:
            self.counts[reason] += count
        return min(count, free_count)

    def add_example(self, reason: str, location: str, message: str) -> None:
        """Store the `location` and `message` of a rejection that was counted."""
        if self.strict:
            raise BlendcastError(f"{location}: {message} ({reason})")
        self.examples[reason].append(RejectionExample(location, message))

    def add_rejections(self, rejections: Iterable[Rejection], locate: Callable[[Rejection], str]) -> None:
        """Add an engine's `rejections`. `locate` gives the location of one in the input."""
        for rejection in rejections:
            if self.add_count(rejection.reason):
                self.add_example(rejection.reason, locate(rejection), rejection.message)

    def extend(self, other: RejectionLog) -> None:
        """Add the rejections in `other`."""
        for reason, count in other.counts.items():
            example_count = self.add_count(reason, count)
            self.examples[reason] += other.examples[reason][:example_count]

    def format_hint(self) -> str:
        """Return an example of the most common reason, to append to an error. Empty if there is none."""
        examples = (self.examples[reason][0] for reason, _ in self.counts.most_common(1))
        return "".join(f" For example, {location}: {message}" for location, message in examples)

    def to_json(self) -> dict[str, Any]:
        """Return the `rejections` object of `--json`."""
        return {
            reason: {
                "count": count,
                "first": [{"place": location, "message": text} for location, text in self.examples[reason]],
            }
            for reason, count in self.counts.most_common()
        }
