"""Replays a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from blendcast.engine import Policy, Reason
from blendcast.errors import BlendcastError
from blendcast.replay.job import Job
from blendcast.replay.outputs import write_frame, write_submissions
from blendcast.replay.recording_replay import is_json_lines
from blendcast.replay.rejections import RejectionLog
from blendcast.replay.result import Result
from blendcast.replay.resuming import describe_state, find_relearned_streams, resume_source
from blendcast.replay.series_scores import BLEND_LOSS
from blendcast.replay.session import RERUN_NOTE, Session
from blendcast.replay.states import EngineFactory
from blendcast.replay.table_output import TableReader
from blendcast.replay.table_source import TableSource
from blendcast.tables.hub_output import build_submissions
from blendcast.tables.reading import read_table
from blendcast.tables.table import Table

_MAX_DEFAULT_DROP_COST = 2_000_000  # values times experts
_DAY_US = 86_400_000_000
_CLOCK_SETTINGS = ("wait", "settle", "expire", "deadline", "revision_window")


def replay_table(data: str | PathLike[str] | Any, job: Job) -> Result:
    """Replay the table at the path `data`, or the frame `data`, and write the outputs that `job` names."""
    job = replace(job, rules={name: _keep_idle_streams(policies) for name, policies in job.rules.items()})
    engines = EngineFactory(job.load_state, relearn=job.relearn)
    source = _read_source(data, job, engines)
    table = source.table
    session = Session(table.name, source, job, engines)
    reader = TableReader(table, session)
    needs_blends = job.out or job.hub_out or not isinstance(data, str | PathLike)
    result = session.score(
        reader,
        find_table_rejections(table, strict=job.strict),
        handle_output=reader.add_output if needs_blends else None,
        series_order=table.series,
    )
    if not (result.series or job.load_state):
        raise BlendcastError(
            f"{table.name} has no prediction that can be used.{result.rejections.format_hint()}"
        )
    result.table = table
    result.notes[:0] = [*table.notes, *_format_timing_notes(table, job)]

    final_state = session.take_final_state(table.metadata)
    if session.is_rerun(final_state):
        result.notes.append(RERUN_NOTE)
    else:
        _write_outputs(reader, result, table, job)
    session.save_state(final_state)

    value_count = len(table.values.values)
    session.drop_each_expert(result, is_small=lambda count: value_count * count <= _MAX_DEFAULT_DROP_COST)
    if _may_be_issued_daily(table) and not job.load_state:
        late_source = TableSource.from_table(table.delay_outcomes(_DAY_US))
        totals = session.rescore(late_source, job.rules, "Replaying a day late")
        result.day_late_losses = {
            rule: run[:, BLEND_LOSS] for rule, run in zip(result.rules, totals, strict=True)
        }
    return result


def find_table_rejections(table: Table, *, strict: bool) -> RejectionLog:
    """Return a log of the predictions that `table` left out of its events."""
    rejections = RejectionLog(strict)
    example_count = rejections.add_count(Reason.AFTER_OUTCOME, len(table.after_outcome_rows))
    for row in table.after_outcome_rows[:example_count]:
        message = "the prediction was issued after its outcome was available"
        rejections.add_example(Reason.AFTER_OUTCOME, table.source.locate_row(row), message)
    return rejections


def _keep_idle_streams(policies: Sequence[Policy]) -> list[Policy]:
    """Turn off `forget_after`, which would delete the scores of a stream that ends before the others."""
    return [policy.model_copy(update={"forget_after": None}) for policy in policies]


def _read_source(data: Any, job: Job, engines: EngineFactory) -> TableSource:
    job.report_progress("Reading", 0.0)
    earlier_output = [job.hub_out.resolve().name] if job.hub_out else []
    options = replace(job.table, ignore=[*job.table.ignore, *earlier_output])
    engine = engines.get_loaded_engine()
    if engine is None:
        return TableSource.from_table(read_table(data, options))
    source = TableSource.from_table(read_table(data, options, describe_state(engine)))
    return resume_source(
        source, engine, find_relearned_streams(engine, job.main_policies) if job.relearn else ()
    )


def _write_outputs(reader: TableReader, result: Result, table: Table, job: Job) -> None:
    if job.out and is_json_lines(job.out):
        reader.write_blend_events(job.out)
    elif job.out:
        write_frame(reader.get_blends(), job.out)
    if job.weights_out:
        write_frame(reader.get_weights(), job.weights_out)
    if job.hub_out:
        submissions = build_submissions(table, reader.get_blends(), job.hub_out.resolve().name)
        write_submissions(submissions.files, job.hub_out)
        result.notes.extend(submissions.notes)


def _format_timing_notes(table: Table, job: Job) -> Iterator[str]:
    default_policy = Policy()
    changed_settings = [
        f"`{name}`"
        for name in _CLOCK_SETTINGS
        if any(
            getattr(policy, name, None) != getattr(default_policy, name, None) for policy in job.main_policies
        )
    ]
    names = ", ".join(changed_settings)
    if changed_settings and not table.has_timestamps:
        yield f"The table has no dates or times, so these settings have no effect: {names}."
    elif changed_settings and table.predictions.issued.min(initial=1) <= 0:
        yield f"No time passes before 1970, so until then these settings have no effect: {names}."
    if not (table.timing_is_assumed or job.load_state or _learns_before_predicting(table)):
        yield "No outcome was known before a later prediction, so no blend could use what was learned."


def _learns_before_predicting(table: Table) -> bool:
    """Return whether some outcome precedes the last prediction of its stream."""
    rounds = table.rounds
    last_issued = np.full(len(table.stream_names), np.iinfo(np.int64).min)
    np.maximum.at(last_issued, rounds.stream_indices, rounds.last_issued)
    outcome_rounds = table.outcomes.round_indices
    limits = last_issued[rounds.stream_indices[outcome_rounds]]
    return bool(((table.outcomes.available <= limits) & (rounds.last_issued[outcome_rounds] < limits)).any())


def _may_be_issued_daily(table: Table) -> bool:
    """Rounds less than a day apart are often forecast in daily blocks, which the assumed timing flatters."""
    if not (table.timing_is_assumed and table.round_labels.kind.is_dated):
        return False
    gaps = np.diff(table.round_labels.keys[table.rounds.label_indices])
    is_same_stream = np.diff(table.rounds.stream_indices) == 0
    return bool((is_same_stream & (gaps < 0.9 * _DAY_US)).any())  # a 23-hour day does not count
