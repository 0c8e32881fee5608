"""Every transition of a round. No other module assigns a phase.

    OPEN         takes predictions, and has no blend yet
    HELD         is unpublished but blended, because the weights were about to change
    CLOSED       is published, and awaits its outcome
    HISTORY      is blended, awaits its outcome, and is never published
    PROVISIONAL  has an outcome that may still be revised

    from                  trigger                                to           function
    --------------------  -------------------------------------  -----------  ----------------------
    (none)                a live prediction                      OPEN         start_round
    (none)                a history prediction                   HISTORY      start_round
    HISTORY               a live prediction                      OPEN         make_round_live
    OPEN                  the weights or the layout will change  HELD         hold_open_rounds
    OPEN, HELD            every expected expert has reported     CLOSED       publish_if_complete
    OPEN, HELD            its outcome, eviction, or a request    CLOSED       close_round
    OPEN, HELD            `wait`, `expire`, or `delete`          CLOSED       close_rounds_opened_by
    HELD, HISTORY         a new or changed prediction            unchanged    apply_new_predictions
    CLOSED                a new or changed prediction            CLOSED       apply_new_predictions
    CLOSED, HISTORY       its outcome, with `settle`             PROVISIONAL  await_revisions
    CLOSED, HISTORY       its outcome                            (removed)    settle_round
    PROVISIONAL           `settle` has passed, or eviction       (removed)    settle_round
    all but PROVISIONAL   `expire`, eviction, or `delete`        (removed)    drop_round

Deadlines decide when a blend is published, never its value: a blend uses the weights in force at its round's
latest prediction. So whatever changes the model of a series calls `hold_open_rounds` first.
"""

from blendcast.engine.machine.attendance import count_missing, is_expected, record_attendance
from blendcast.engine.machine.blocks import (
    RESULT_CELL_COUNT,
    align_round,
    get_member,
    release_result_block,
    scan_reporters,
)
from blendcast.engine.machine.containers import insert_row, unlink_row
from blendcast.engine.machine.eviction import add_eviction_candidate
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.pool import allocate_block, release_block
from blendcast.engine.machine.records import (
    NONE,
    BlendReason,
    Event,
    OutcomeKind,
    Phase,
    Round,
    Series,
    StoredOutcome,
    Stream,
)
from blendcast.engine.machine.settled import observe_round_order, remember_round
from blendcast.engine.machine.state import MAX_CLOSING_ROUNDS, EngineState, Flags
from blendcast.engine.machine.steps import enqueue_blend, enqueue_update
from blendcast.engine.machine.storage import (
    append_round,
    create_round,
    find_round,
    remove_round,
    remove_stored_outcome,
    store_outcome,
    unlink_round,
)


@compiled
def is_unpublished(round_: Round) -> bool:
    """Return whether `round_` is in the list of open rounds."""
    return round_.phase == Phase.OPEN or round_.phase == Phase.HELD


@compiled
def start_round(state: EngineState, stream: Stream, series: Series, event: Event) -> Round:
    """Return a new, empty round for the prediction `event`."""
    observe_round_order(state, stream, series, event.key)
    round_ = create_round(state, series, event.key, event.label, event.tag)
    enter_phase(state, series, round_, Phase.HISTORY if event.is_history else Phase.OPEN)
    _record_arrival(state, series, round_)
    return round_


@compiled
def make_round_live(state: EngineState, series: Series, round_: Round) -> None:
    """Open the HISTORY `round_`, as if its predictions had arrived just now."""
    unlink_round(state, series, round_)
    enter_phase(state, series, round_, Phase.OPEN)
    _record_arrival(state, series, round_)


@compiled
def enter_phase(state: EngineState, series: Series, round_: Round, phase: int) -> None:
    """Put `round_`, which is in no list, at the end of the lists of `series` for `phase`."""
    round_.phase = phase
    append_round(state, series, round_)
    if is_unpublished(round_):
        insert_row(series.open_rounds, state.open_links, round_.index, NONE)


@compiled
def apply_new_predictions(state: EngineState, series: Series, round_: Round) -> None:
    """Blend or publish `round_` after predictions have been written to it."""
    if round_.phase == Phase.HISTORY:
        release_result_block(state, enqueue_blend(state, series, round_))
    elif round_.phase == Phase.CLOSED:
        reason = BlendReason.REVISED if round_.revision >= 0 else BlendReason.DEADLINE
        _publish_round(state, series, round_, reason, scan_reporters(state, series, round_))
    else:
        if round_.phase == Phase.HELD:
            release_result_block(state, round_.held_address)
            round_.held_address = enqueue_blend(state, series, round_)
        publish_if_complete(state, series, round_)


@compiled
def hold_open_rounds(state: EngineState, series: Series) -> None:
    """Blend the OPEN rounds of `series` with its current weights, to be published later."""
    round_index = series.open_rounds.last
    while round_index != NONE and state.rounds[round_index].phase == Phase.OPEN:
        round_ = state.rounds[round_index]
        round_.held_address = enqueue_blend(state, series, round_)
        round_.phase = Phase.HELD
        round_.is_saved = False
        round_index = state.open_links[round_index].previous


@compiled
def publish_if_complete(state: EngineState, series: Series, round_: Round) -> None:
    """Publish the unpublished `round_` if every expected expert has reported, and some expert is awake."""
    if series.is_new or round_.reported_count < series.expected_count:
        return
    is_reported = scan_reporters(state, series, round_)
    if round_.awake_count and count_missing(state, series, is_reported) == 0:
        _publish_round(state, series, round_, BlendReason.COMPLETE, is_reported)
        record_attendance(state, series, is_reported)


@compiled
def publish_complete_rounds(state: EngineState, series: Series) -> None:
    """Publish the rounds of `series` that are complete now that it expects fewer experts."""
    round_index = series.open_rounds.first
    while round_index != NONE:
        next_index = state.open_links[round_index].next
        publish_if_complete(state, series, state.rounds[round_index])
        round_index = next_index
        state.registers.work += 1


@compiled
def close_round(state: EngineState, series: Series, round_: Round, reason: int) -> None:
    """End the wait for predictions to `round_`. Unless it is HISTORY, publish it with the experts present."""
    is_reported = scan_reporters(state, series, round_)
    if round_.phase != Phase.HISTORY:
        _publish_round(state, series, round_, reason, is_reported)
    if record_attendance(state, series, is_reported):
        publish_complete_rounds(state, series)


@compiled
def close_rounds_opened_by(state: EngineState, series: Series, latest_open_time: int) -> bool:
    """Publish up to MAX_CLOSING_ROUNDS rounds opened by `latest_open_time`. Return whether there were any.

    Attendance is recorded afterwards, so that all of them name the same experts as missing.
    """
    closed_count = 0
    while series.open_rounds.length and closed_count < MAX_CLOSING_ROUNDS:
        round_ = state.rounds[series.open_rounds.first]
        if round_.open_time > latest_open_time:
            break
        _publish_round(state, series, round_, BlendReason.DEADLINE, scan_reporters(state, series, round_))
        state.closing_rounds[closed_count] = round_.index
        closed_count += 1
    expects_fewer = False
    for round_index in state.closing_rounds[:closed_count]:
        is_reported = scan_reporters(state, series, state.rounds[round_index])
        expects_fewer |= record_attendance(state, series, is_reported)
    if expects_fewer:
        publish_complete_rounds(state, series)
    return closed_count > 0


@compiled
def await_revisions(state: EngineState, stream: Stream, key: int, outcome: float) -> None:
    """Store `outcome` as provisional for the round `key`, which is closed in every series."""
    store_outcome(state, stream, OutcomeKind.PROVISIONAL, key, outcome)
    series_index = stream.series.first
    while series_index != NONE:
        round_index = find_round(state, state.series[series_index], key)
        if round_index != NONE:
            state.rounds[round_index].phase = Phase.PROVISIONAL
            state.rounds[round_index].is_saved = False
        series_index = state.series_links[series_index].next


@compiled
def settle_round(state: EngineState, stream: Stream, key: int, outcome: float) -> None:
    """Learn `outcome` for the round `key`, which is closed in every series. Remove and remember the round."""
    series_index = stream.series.first
    while series_index != NONE:
        series = state.series[series_index]
        round_index = find_round(state, series, key)
        if round_index != NONE:
            round_ = state.rounds[round_index]
            align_round(state, series, round_)
            if round_.awake_count:
                hold_open_rounds(state, series)
                enqueue_update(state, series, round_, outcome)
            remove_round(state, series, round_)
        series_index = state.series_links[series_index].next
    remember_round(state, stream, key, outcome)


@compiled
def settle_stored_outcome(state: EngineState, stream: Stream, outcome: StoredOutcome) -> None:
    """Settle the round of the PROVISIONAL or BACKFILL `outcome`.

    The rounds of a backfill are blended again first, so they teach what they would in chronological order.
    """
    series_index = stream.series.first if outcome.kind == OutcomeKind.BACKFILL else NONE
    while series_index != NONE:
        series = state.series[series_index]
        round_index = find_round(state, series, outcome.key)
        if round_index != NONE:
            round_ = state.rounds[round_index]
            align_round(state, series, round_)
            apply_new_predictions(state, series, round_)
            close_round(state, series, round_, BlendReason.OUTCOME)
        series_index = state.series_links[series_index].next
    remove_stored_outcome(state, stream, outcome)
    settle_round(state, stream, outcome.key, outcome.value)


@compiled
def drop_round(state: EngineState, series: Series, round_: Round) -> None:
    """Remove `round_` without an outcome. If it is unpublished, publish it first."""
    if is_unpublished(round_):
        close_round(state, series, round_, BlendReason.DEADLINE)
    remove_round(state, series, round_)


@compiled
def _record_arrival(state: EngineState, series: Series, round_: Round) -> None:
    series.last_round_serial += 1
    round_.serial = series.last_round_serial
    round_.open_time = state.registers.clock
    add_eviction_candidate(state, series, round_)


@compiled
def _publish_round(
    state: EngineState, series: Series, round_: Round, reason: int, is_reported: Flags
) -> None:
    """Publish the next revision of `round_`, unless every expert in it sleeps, and make it CLOSED."""
    is_held = round_.phase == Phase.HELD
    result_address = round_.held_address if is_held else enqueue_blend(state, series, round_)
    if is_unpublished(round_):
        unlink_row(series.open_rounds, state.open_links, round_.index)
    round_.phase = Phase.CLOSED
    round_.held_address = NONE
    round_.is_saved = False
    if result_address == NONE:
        state.counters.empty += 1
        return
    if not state.registers.is_synchronous:
        enqueue_output(state, series, round_, result_address, reason, is_reported)
    round_.revision += 1
    release_result_block(state, result_address)


@compiled
def enqueue_output(
    state: EngineState, series: Series, round_: Round, result_address: int, reason: int, is_reported: Flags
) -> None:
    """Queue the next revision of `round_`, which `collect_output` fills in from `result_address`."""
    registers = state.registers
    blend = state.queued_blends[registers.queued_blend_count]
    registers.queued_blend_count += 1
    blend.stream = series.stream
    blend.horizon = series.horizon
    blend.label = round_.label
    blend.tag = round_.tag
    blend.revision = round_.revision + 1
    blend.reason = reason
    blend.result_address = result_address
    blend.missing_count = count_missing(state, series, is_reported)
    registers.queued_output_cells += (
        int(state.cells[result_address + RESULT_CELL_COUNT]) + blend.missing_count
    )
    if blend.missing_count:
        blend.missing_address = allocate_block(state, blend.missing_count)
        release_block(state, blend.missing_address, blend.missing_count)
        address = blend.missing_address
        for expert_index in range(len(is_reported)):
            member = get_member(state, series, expert_index)
            if is_expected(member) and not is_reported[expert_index]:
                state.key_cells[address] = member.symbol
                address += 1
