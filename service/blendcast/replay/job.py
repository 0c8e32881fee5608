"""The parameters of a replay."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from os import PathLike
from pathlib import Path

from blendcast.engine import Policy
from blendcast.errors import BlendcastError
from blendcast.replay.outputs import BLEND_SUFFIXES, WEIGHT_SUFFIXES
from blendcast.tables.options import TableOptions, format_option
from blendcast.util.files import check_output_path, is_same_file

type ProgressCallback = Callable[[str, float], None]
"""Takes the name of a stage and the fraction of it that is done."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """The fields have the names of the command's flags and of the API's keywords."""

    rules: Mapping[str, Sequence[Policy]]
    """The settings to compare, by name. Blends and state come from the first."""
    table: TableOptions = field(default_factory=TableOptions)
    config: Path | None = None
    strict: bool = False
    drop_each: bool | None = None
    """Whether to replay again without each expert. None does so for small inputs."""
    out: Path | None = None
    weights_out: Path | None = None
    hub_out: Path | None = None
    report: Path | None = None
    """Checked with the other outputs, but written by the caller."""
    load_state: Path | None = None
    save_state: Path | None = None
    relearn: bool = False
    report_progress: ProgressCallback = lambda stage, fraction: None

    @property
    def main_policies(self) -> Sequence[Policy]:
        return next(iter(self.rules.values()))

    def format_notes(self) -> Iterator[str]:
        """Yield a note for each group whose settings are the same under all the rules."""
        for policy in self.main_policies if len(self.rules) > 1 else ():
            is_shared = all(policy in policies for policies in self.rules.values())
            if is_shared and policy is not self.main_policies[-1]:
                yield f"Group {policy.name!r} sets its own rule, so its streams use {policy.rule} throughout."

    def check(self, input_path: Path | None) -> None:
        """Raise `BlendcastError` for what would fail after a long run, or would overwrite another file."""
        for name, suffixes in (("out", BLEND_SUFFIXES), ("weights_out", WEIGHT_SUFFIXES)):
            if (path := getattr(self, name)) and path.suffix.lower() not in suffixes:
                choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
                raise BlendcastError(f"{format_option(name)} needs a name that ends in {choices}")
        if len(self.rules) > 1 and (self.load_state or self.save_state):
            raise BlendcastError(f"a state belongs to one rule; give {format_option('rule')} only one")
        if self.hub_out and not (input_path and input_path.is_dir()):
            raise BlendcastError(f"{format_option('hub_out')} needs a hub's directory as input")
        self._check_outputs(input_path)

    def _check_outputs(self, input_path: Path | None) -> None:
        names = ("out", "weights_out", "report", "save_state")
        outputs: dict[str, Path] = {name: path for name in names if (path := getattr(self, name))}
        inputs = [input_path, self.config, self.table.outcomes, self.table.target_data]
        if input_path and input_path.is_dir():
            inputs += [*input_path.glob("model-output/*/*"), *input_path.glob("target-data/**/*")]
        input_paths = [Path(path) for path in inputs if isinstance(path, str | PathLike)]
        for name, path in outputs.items():
            check_output_path(path, *input_paths)
            if name != "save_state" and self.load_state and is_same_file(path, self.load_state):
                raise BlendcastError(f"{path} is the state; choose another name for {format_option(name)}")
        for (name, path), (other_name, other_path) in combinations(outputs.items(), 2):
            if is_same_file(path, other_path):
                options = f"{format_option(name)} and {format_option(other_name)}"
                raise BlendcastError(f"{options} both name {path}; give each its own file")
