"""What replays of tables and of recordings share: scoring, dropping experts, and saving state."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from blendcast.engine import Counts, Engine, OutputBatch, Policy, save_engine
from blendcast.learning.jit import Floats
from blendcast.replay.analysis import merge_analyses
from blendcast.replay.histories import read_histories
from blendcast.replay.job import Job
from blendcast.replay.passes import PartResult, PassOptions, run_pass
from blendcast.replay.rejections import RejectionLog
from blendcast.replay.result import History, Result, RoundReader, RuleScores
from blendcast.replay.series_scores import BLEND_LOSS, ROUND_COUNT, SeriesScores
from blendcast.replay.sources import EventSource
from blendcast.replay.states import EngineFactory, merge_engines
from blendcast.replay.verdict import compute_typical_ratio
from blendcast.tables.options import format_option
from blendcast.tables.table import Series
from blendcast.util.files import replace_atomically

RERUN_NOTE = "The input holds nothing new, so the output files are left as they were."


class Session:
    """Replays `source`, which is called `name`, as `job` says. Call `score` first."""

    def __init__(self, name: str, source: EventSource, job: Job, engines: EngineFactory) -> None:
        self.name = name
        self.source = source
        self.job = job
        self.counts = Counts()
        self._engines = engines
        self._parts: list[PartResult] = []
        self._series: list[Series] = []
        self._round_counts: Floats = np.empty(0)

    def create_engine(self) -> Engine:
        """Return an engine of the main rule, in the initial state."""
        return self._engines.create_engine(self.job.main_policies)

    def score(
        self,
        round_reader: RoundReader,
        rejections: RejectionLog,
        *,
        handle_output: Callable[[OutputBatch], None] | None,
        encodes_output: bool = False,
        series_order: Sequence[Series] = (),
    ) -> Result:
        """Run all rules. `handle_output` gets the main rule's output, and `rejections` its rejections.

        The result lists the series of `series_order` in that order, and then any others.
        """
        options = PassOptions(
            rules=self.job.rules,
            engines=self._engines,
            report_progress=partial(self.job.report_progress, "Replaying"),
            analyzes=True,
            strict=self.job.strict,
            keeps_engine=self.job.save_state is not None,
            handle_output=handle_output,
            encodes_output=encodes_output,
        )
        parts = self._parts = run_pass(self.source, options)
        for part in parts:
            self.counts += part.counts
            rejections.extend(part.rejections)
        engine_series = [series for part in parts for series in part.scores[0].series]
        present = set(engine_series)
        self._series = [
            series for series in dict.fromkeys([*series_order, *engine_series]) if series in present
        ]
        runs = {rule: self._collect_scores(parts, index) for index, rule in enumerate(self.job.rules)}
        self._round_counts = next(iter(runs.values())).totals[:, ROUND_COUNT]

        result_indices = {series: index for index, series in enumerate(self._series)}
        analyses = []
        for part in parts:
            indices = np.array([result_indices[series] for series in part.scores[0].series], np.int64)
            analyses += [analysis.renumber_series(indices) for analysis in part.analyses]
        is_quantile = np.concatenate([part.scores[0].level_counts for part in parts]) > 0
        point_loss = " and ".join(dict.fromkeys(policy.loss for policy in self.job.main_policies))
        counts = self.counts.to_dict()
        score_tables = [batch.scores for part in parts for batch in part.scores[0].batches if batch.scores]
        return Result(
            name=self.name,
            loss="pinball" if is_quantile.any() and is_quantile.all() else point_loss,
            series=self._series,
            runs=runs,
            analysis=merge_analyses(analyses, self._round_counts),
            round_reader=round_reader,
            has_quantiles=bool(is_quantile.any()),
            has_intervals=any(policy.intervals for policy in self.job.main_policies),
            rejected_outcome_count=int(sum(table.rejected_counts.sum() for table in score_tables)),
            excluded_prediction_count=int(sum(table.excluded_counts.sum() for table in score_tables)),
            rejections=rejections,
            notes=self._format_notes(),
            counts={key: counts[key] for key in sorted(counts) if not key.startswith("rejected")},
        )

    def rescore(self, source: EventSource, rules: Mapping[str, Sequence[Policy]], stage: str) -> list[Floats]:
        """Run `rules` on another `source`. Return the totals of each, for the series of the result."""
        options = PassOptions(
            rules=rules, engines=self._engines, report_progress=partial(self.job.report_progress, stage)
        )
        parts = run_pass(source, options)
        return [self._collect_scores(parts, index).totals for index in range(len(rules))]

    def drop_each_expert(self, result: Result, *, is_small: Callable[[int], bool]) -> None:
        """Fill `result.dropped` if the job asks for it, or leaves it open and `is_small(expert_count)`.

        It compares losses per round, since the rounds that only the dropped expert predicted go missing.
        """
        experts = list(
            dict.fromkeys(name for part in self._parts for name in part.scores[0].list_expert_names())
        )
        if self.job.drop_each is False or len(experts) < 2 or self._engines.state is not None:
            return
        if self.job.drop_each is None and not is_small(len(experts)):
            result.notes.append(
                f"Add {format_option('drop_each', True)} to see what leaving out each expert would change."
            )
            return
        totals = result.runs[result.main_rule].totals
        for number, expert in enumerate(experts, 1):
            policies = [_remove_listed_expert(policy, expert) for policy in self.job.main_policies]
            stage = f"Leaving out expert {number} of {len(experts)}"
            [reduced] = self.rescore(self.source.exclude_expert(expert), {"": policies}, stage)
            with np.errstate(invalid="ignore"):
                losses = (run[:, BLEND_LOSS] / run[:, ROUND_COUNT] for run in (reduced, totals))
                result.dropped[expert] = compute_typical_ratio(*losses) - 1

    def get_histories(self, series_indices: Sequence[int], max_round_count: int) -> list[History]:
        """Return at most `max_round_count` rounds of each series in `series_indices`."""
        round_counts = {self._series[index]: int(self._round_counts[index]) for index in series_indices}
        return read_histories(self.source, self.create_engine, round_counts, max_round_count)

    def take_final_state(self, metadata: Mapping[str, str]) -> bytes | None:
        """Return the state file with `metadata` added, or None if the job saves no state."""
        engines = [part.engine for part in self._parts if part.engine]
        for part in self._parts:
            part.engine = None
        if not engines:
            return None
        engine = merge_engines(engines)
        engine.metadata |= metadata
        return save_engine(engine)

    def is_rerun(self, final_state: bytes | None) -> bool:
        """Return whether the input changed nothing, so that its output would replace a file with nothing."""
        is_unchanged = final_state is not None and final_state == self._engines.state
        return is_unchanged and any(path and path.exists() for path in (self.job.out, self.job.weights_out))

    def save_state(self, final_state: bytes | None) -> None:
        """Write `final_state`. Call it after writing all else, so that a failed run can be repeated."""
        if self.job.save_state and final_state is not None:
            with replace_atomically(self.job.save_state) as file:
                file.write(final_state)

    def _collect_scores(self, parts: list[PartResult], rule_index: int) -> RuleScores:
        scores = SeriesScores.concatenate([part.scores[rule_index] for part in parts])
        indices_by_series = {series: index for index, series in enumerate(scores.series)}
        # A series that this run lacks gets the index -1, which selects an appended row.
        indices = np.array([indices_by_series.get(series, -1) for series in self._series], np.int64)
        errors = np.concatenate([*(part.absolute_errors[rule_index] for part in parts), [np.nan]])
        return RuleScores(
            totals=np.pad(scores.totals, ((0, 1), (0, 0)))[indices],
            absolute_errors=errors[indices],
            get_scorecard=lambda index: scores.get_scorecard(indices_by_series[self._series[index]]),
        )

    def _format_notes(self) -> list[str]:
        notes = list(self.job.format_notes())
        if self._engines.state is not None:
            notes.append("The scores cover all rounds since the state began.")
            if self.job.out and self.counts.other["duplicates"]:
                notes.append("Blends that an earlier run wrote are not written again.")
        if unmatched_count := self.counts.other["unmatched"]:
            mismatch = next((part.mismatch for part in self._parts if part.mismatch), None)
            example = (
                " In {!r}, one came for round {!r} while {!r} awaited one.".format(*mismatch)
                if mismatch
                else ""
            )
            notes.append(f"Outcomes that matched no prediction: {unmatched_count:,}.{example}")
        if self.counts.dropped:
            causes = ", ".join(f"{count:,} ({cause})" for cause, count in self.counts.dropped.most_common())
            notes.append(f"Dropped without being learned: {causes}.")
        return notes


def _remove_listed_expert(policy: Policy, expert: str) -> Policy:
    others = tuple(name for name in policy.experts or () if name != expert)
    return policy.model_copy(update={"experts": others}) if others else policy
