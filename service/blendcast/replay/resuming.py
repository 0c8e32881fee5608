"""Continues a loaded state with a table, which often repeats rounds that the state has learned."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

import numpy as np

from blendcast.engine import Engine, Policy, StreamInfo, compute_key
from blendcast.replay.series_scores import SeriesScores
from blendcast.replay.table_source import TableSource
from blendcast.tables.ordering import Mask
from blendcast.tables.state import LoadedState
from blendcast.tables.table import Table


def describe_state(engine: Engine) -> LoadedState:
    """Return what `read_table` needs to know about `engine`."""
    scores = SeriesScores.read(engine)
    return LoadedState(
        metadata=engine.metadata, series=scores.series, expert_names=scores.list_expert_names()
    )


def find_relearned_streams(engine: Engine, policies: Sequence[Policy]) -> set[str]:
    """Return the streams of `engine` whose weights a switch to `policies` would discard."""
    return {
        name
        for name in engine.list_stream_names()
        if _find_policy(name, engine.policies).learning_changes(_find_policy(name, policies))
    }


def resume_source(
    source: TableSource, engine: Engine, relearned_streams: Collection[str] = ()
) -> TableSource:
    """Return `source` without the predictions of the rounds that `engine` has learned.

    Their outcomes stay while `engine` remembers them, so that it rejects a changed one. In
    `relearned_streams` those rounds are sent as history instead, which trains the new weights.
    """
    table = source.table
    is_remembered, is_forgotten = _find_learned_rounds(table, engine)
    reset_streams = [name for name in table.stream_names if name in relearned_streams]
    is_reset = np.array([name in relearned_streams for name in table.stream_names])[
        table.rounds.stream_indices
    ]
    is_learned = is_remembered | is_forgotten
    is_skipped = (is_learned & ~is_reset)[table.forecasts.round_indices]
    table = table.drop_events(forecasts=is_skipped, rounds=is_forgotten & ~is_reset)
    if skipped_count := np.count_nonzero(is_skipped):
        note = f"The state is already past {skipped_count:,} of these forecasts, so they are skipped."
        table = replace(table, notes=[*table.notes, note])
    return replace(source, table=table, reset_streams=reset_streams, is_history_round=is_learned & is_reset)


def _find_policy(stream: str, policies: Sequence[Policy]) -> Policy:
    return next((policy for policy in policies if fnmatchcase(stream, policy.match)), policies[-1])


def _has_full_memory(engine: Engine, stream: StreamInfo) -> bool:
    scorecards = (engine.get_scorecard(stream.name, series.horizon) for series in stream.series)
    return any(scorecard and scorecard.rounds >= stream.policy.remember for scorecard in scorecards)


def _find_learned_rounds(table: Table, engine: Engine) -> tuple[Mask, Mask]:
    """Return which of `table.rounds` the engine remembers as settled, and which it has since forgotten.

    The table knows the order of its rounds even where the engine does not. So a round counts as forgotten
    if it is not pending and precedes the first one that a full memory holds.
    """
    is_remembered = np.zeros(len(table.rounds.stream_indices), np.bool_)
    is_forgotten = np.zeros_like(is_remembered)
    labels = np.array(table.round_labels.labels.to_list(), object)[table.rounds.label_indices]
    starts = np.searchsorted(table.rounds.stream_indices, np.arange(len(table.stream_names) + 1))
    for name, (start, stop) in zip(table.stream_names, pairwise(starts.tolist()), strict=True):
        if not engine.has_stream(name):
            continue
        is_remembered[start:stop] = engine.find_settled(name, labels[start:stop])
        earlier_count = int(is_remembered[start:stop].argmax())
        if earlier_count and (stream := engine.describe_stream(name)) and _has_full_memory(engine, stream):
            pending_keys = {
                compute_key(round_.label)
                for series in stream.series
                for round_ in engine.iterate_rounds(name, series.horizon)
            }
            earlier = slice(start, start + earlier_count)
            is_forgotten[earlier] = [compute_key(label) not in pending_keys for label in labels[earlier]]
    return is_remembered, is_forgotten
