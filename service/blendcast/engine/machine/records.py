"""The row types of the engine's tables, and the enumerations that their fields hold.

Each class declares a numpy record dtype. In compiled code an instance is a reference to a table row, so
assigning to a field changes the table. Times are epoch milliseconds. An *address* is an index into the pool.
"""

from enum import IntEnum
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

import numpy as np
from msgspec import Struct

from blendcast.learning.layout import BLOCK_LAYOUT

Int8 = Annotated[int, np.int8]
Int16 = Annotated[int, np.int16]
Int32 = Annotated[int, np.int32]
Int64 = Annotated[int, np.int64]
Float = Annotated[float, np.float64]
Flag = Annotated[bool, np.bool_]

NONE = -(2**31)  # an absent index or address; unlike -1, it fails a bounds check
NEVER = 2**62  # a time that the clock does not reach
LOWEST_KEY = -(2**63)
POINT_LEVEL = 0.0  # the only level of a series of point predictions
INVALID_LEVEL = -1.0  # stands for a quantile level outside (0, 1)
MAX_MISSED_ROUNDS = 3  # an expert that misses this many consecutive rounds is no longer expected


class Record(Struct, gc=False):
    """Base class of the row types. An instance made in Python is a copy of a row."""


@cache
def get_dtype(record_type: type[Record]) -> np.dtype[np.void]:
    """Return the numpy dtype that the annotations of `record_type` declare."""
    fields = [
        (name, get_args(annotation)[1] if get_args(annotation) else get_dtype(annotation))
        for name, annotation in get_type_hints(record_type, include_extras=True).items()
    ]
    return np.dtype(fields, align=True)


class Phase(IntEnum):
    """The phase of a round; see `transitions`. Snapshots store these numbers."""

    OPEN = 0
    HELD = 1
    CLOSED = 2
    HISTORY = 3
    PROVISIONAL = 4


class OutcomeKind(IntEnum):
    """Why an outcome is stored instead of learned. Snapshots store these numbers."""

    PROVISIONAL = 0  # it may be revised until `settle` has passed
    UNMATCHED = 1  # no prediction has come for its round
    BACKFILL = 2  # it preceded the history predictions of its round, and more of those may follow


class EventType(IntEnum):
    PREDICTION = 0
    OUTCOME = 1
    TICK = 2
    MUTE = 3
    UNMUTE = 4
    RETIRE = 5
    RESET = 6
    DELETE = 7
    # Commands, which come from `Engine` and never from the log.
    DROP_ROUND = 8
    LEARN_BACKFILL = 9
    APPLY_SETTINGS = 10
    PREVIEW_BLENDS = 11
    ADVANCE_CLOCK = 12


class BlendReason(IntEnum):
    COMPLETE = 0
    DEADLINE = 1
    OUTCOME = 2
    REVISED = 3


class Status(IntEnum):
    DONE = 0  # from a handler, the event is finished; from `run_machine`, the batch is
    REPEAT = 1  # the handler did a bounded part of its work, and must be called again
    WORK_LIMIT = 2
    NEEDS_STEPS = 3  # the queued steps must run first
    NEEDS_CAPACITY = 4  # `required_queue_rows` or `required_cells` are not available
    NEEDS_RETIREMENT = 5  # silent experts of `retirement_series` must be flagged
    INVALID_REQUEST = 6  # `state.request` has an infinite value or no expert name


class Problem(IntEnum):
    """Why an event or one of its entries is rejected. `engine.messages` has the text of each."""

    INVALID_STREAM = 0
    INVALID_ROUND = 1
    INVALID_HORIZON = 2
    INVALID_EXPERT = 3
    NO_VALUES = 4
    OUTCOME_WITH_HORIZON = 5
    UNKNOWN_STREAM = 6
    RETIRING_LISTED_EXPERT = 7
    INVALID_LEVEL = 8
    MIXED_VALUE_KINDS = 9
    UNSCORABLE_PREDICTION = 10
    UNSCORABLE_OUTCOME = 11
    TOO_MANY_ENTRIES = 12
    TOO_MANY_EXPERTS = 13
    TOO_MANY_LEVELS = 14
    TOO_MANY_HORIZONS = 15
    TOO_MANY_MUTED = 16
    STREAM_TOO_LARGE = 17
    UNLISTED_EXPERT = 18
    UNKNOWN_EXPERT = 19
    NOT_MUTED = 20
    BLEND_IS_FINAL = 21
    HISTORY_FOR_LIVE_ROUND = 22
    AFTER_OUTCOME = 23
    TOO_OLD = 24
    OUTCOME_REVISED = 25
    ALL_SLEEPING = 26
    NO_PENDING_ROUND = 27


class Link(Record):
    previous: Int32
    next: Int32


class LinkedList(Record):
    """A doubly linked list of row indexes. Its links are in a separate table."""

    first: Int32
    last: Int32
    length: Int32


class RowAllocator(Record):
    used_count: Int32  # rows from this index on have never been used
    first_free: Int32


class IndexSlot(Record):
    key: Int64
    owner: Int32  # 0 in an empty slot
    row: Int32


class Symbol(Record):
    """An interned name or label. Its JSON text is in the table `symbol_text`."""

    key: Int64  # of a label, its round key; of a stream name, its group index
    text_start: Int64
    text_length: Int16
    utf8_length: Int16  # of a stream's name, which follows its JSON text
    is_valid: Flag
    is_marked: Flag


class Group(Record):
    """The settings of one group. A duration of 0 is off."""

    layout: Annotated[Any, BLOCK_LAYOUT]
    wait_ms: Int64
    settle_ms: Int64
    expire_ms: Int64
    forget_after_ms: Int64
    sweep_period_ms: Int64
    max_pending: Int64
    max_stream_cells: Int64
    remember: Int64
    retire_after: Int64
    min_prediction: Float  # the range of point values that the loss can score
    max_prediction: Float
    min_outcome: Float
    max_outcome: Float
    first_named_expert: Int32  # in the table `named_experts`; the listed experts come first
    listed_count: Int32
    named_count: Int32
    has_priors: Flag
    ignores_late: Flag
    has_round_order: Flag


class NamedExpert(Record):
    """An expert that a group's `experts` or `prior` setting names."""

    symbol: Int32
    prior: Float


class SettledRounds(Record):
    """A ring buffer of keys and outcome checksums; see `settled`."""

    highest_key: Int64
    first_key: Int64  # with `stride`, it gives every key while `keys_address` is NONE
    stride: Int64
    keys_address: Int64
    checksums_address: Int64
    capacity: Int16
    start: Int16
    length: Int16
    stale_count: Int16  # the leading entries that precede the last reset


class Stream(Record):
    """Its row index equals the symbol of its name."""

    index: Int32
    group: Int32
    exists: Flag
    is_dirty: Flag  # changed since its last snapshot
    has_unordered_integers: Flag
    muted_count: Int16
    round_count: Int32  # pending, in all series
    series: LinkedList  # the series without a horizon comes first
    provisional_outcomes: LinkedList
    unmatched_outcomes: LinkedList
    backfill_outcomes: LinkedList
    cell_count: Int64  # what counts towards `max_stream_mb`
    timer_time: Int64  # no timer of the stream is due earlier
    active_time: Int64  # of its creation, its last control event, or the last removal of a round
    settled: SettledRounds
    backfill_time: Int64  # of the last history prediction that found backfill outcomes waiting
    muted_address: Int64
    dirty_marker: Int64


class Member(Record):
    """One expert of a series. It takes two cells of the pool."""

    symbol: Int32
    serial: Int32  # rises with each expert that joins the series, from 1
    pending_count: Int32  # pending rounds to which it has reported
    missed_count: Int8  # consecutive rounds; at MAX_MISSED_ROUNDS it is not expected
    is_listed: Flag
    is_retiring: Flag


class EvictionQueue(Record):
    address: Int64
    scale: Int64  # the pending round count for which the priorities were computed
    capacity: Int32
    length: Int32


class Series(Record):
    """One horizon of a stream, with its own experts, levels, model and pending rounds."""

    index: Int32
    stream: Int32
    horizon: Int32  # a label symbol, or NONE
    expert_count: Int16
    level_count: Int16
    expected_count: Int16
    is_new: Flag  # no round has closed yet, so the expected experts are unknown
    last_expert_serial: Int32
    layout_version: Int32  # rises when an expert is retired or a level is added
    rounds: LinkedList  # all pending rounds, by serial
    open_rounds: LinkedList  # the HELD rounds, then the OPEN ones
    expiry_cursor: Int32  # every round before this one is PROVISIONAL
    layout_address: Int64  # of the members, followed by the levels
    model_address: Int64  # NONE until the first blend
    last_round_serial: Int64
    highest_key: Int64
    step_epoch: Int64  # equals the register while a queued step refers to the series
    eviction_queue: EvictionQueue


class Round(Record):
    """A pending round. It keeps the layout that it was written with; see `blocks`."""

    index: Int32
    series: Int32  # NONE in a free row
    key: Int64
    serial: Int64  # its order of arrival in the series
    open_time: Int64
    block_address: Int64
    held_address: Int64  # of the result that a HELD round will publish, or NONE
    label: Int32
    tag: Int32
    revision: Int32  # of the last published blend, or -1
    layout_version: Int32  # of the series when the block was last found aligned with it
    expert_count: Int16
    level_count: Int16
    reported_count: Int16
    awake_count: Int16
    phase: Int8
    is_saved: Flag  # unchanged since the last snapshot


class StoredOutcome(Record):
    index: Int32
    stream: Int32
    key: Int64
    value: Float
    arrival_time: Int64
    serial: Int64  # its order of arrival in its list
    kind: Int8
    is_saved: Flag


class Event(Record):
    """One row of the input batch. The names and labels are symbols."""

    type: Int32
    stream: Int32
    label: Int32
    horizon: Int32
    is_history: Flag
    entry_end: Int32  # its entries begin where those of the previous event end
    tag: Int32  # copied to the round that it opens, and from there to that round's output
    has_key: Flag  # if not, `key` is taken from the label
    key: Int64  # the round key; the commands use it for their argument
    timestamp: Int64


class Entry(Record):
    """One expert's value in a prediction. It also holds an outcome's value or a control event's expert."""

    value: Float  # NaN if the expert sleeps or sends quantiles
    expert: Int32
    expert_index: Int32  # the result of validation
    quantile_start: Int32
    quantile_count: Int32


class Quantile(Record):
    level: Float
    value: Float


class Admission(Record):
    """What the valid entries of the current prediction need; see `admission`."""

    accepted_count: Int64
    muted_count: Int64
    newcomer_count: Int64
    level_count: Int64  # of the table `merged_levels`
    added_cell_count: Int64


class RejectedEvent(Record):
    event_index: Int32
    entry_index: Int32  # NONE if the whole event is rejected
    problem: Int32
    detail: Int64  # a number that the message quotes


class QueuedBlend(Record):
    """A published blend whose result block is not computed yet."""

    stream: Int32
    horizon: Int32
    label: Int32
    tag: Int32
    revision: Int32
    reason: Int32
    missing_count: Int32
    missing_address: Int64
    result_address: Int64


class ReleasedBlock(Record):
    address: Int64
    cell_count: Int64


class BlendRow(Record):
    """A published blend. Its levels and missing experts begin where those of the previous row end."""

    stream: Int32
    horizon: Int32
    label: Int32
    tag: Int32
    revision: Int32
    reason: Int32
    level_end: Int64
    interval_end: Int64
    missing_end: Int64


class LevelRow(Record):
    """One level of a published blend. Its weights begin where those of the previous row end."""

    level: Float
    value: Float
    offset: Float
    weight_end: Int64


class IntervalRow(Record):
    """One prediction interval of a published blend."""

    percent: Int64
    low: Float
    high: Float


class LearnedRow(Record):
    """One level of a learned round. Its predictions begin where those of the previous row end."""

    stream: Int32
    horizon: Int32
    label: Int32
    tag: Int32
    starts_round: Flag  # it is the first row of its round
    level: Float
    outcome: Float
    blend: Float  # as published, or for history as computed
    blend_address: Int64  # where `collect_output` reads that from
    value_end: Int64


class JsonCursor(Record):
    text_length: Int64
    number_count: Int64


class Counters(Record):
    duplicates: Int64
    unmatched: Int64
    revised_outcomes: Int64
    muted: Int64
    empty: Int64
    retired: Int64
    forgotten: Int64
    dropped_max_pending: Int64
    dropped_max_stream_mb: Int64
    dropped_expired: Int64
    dropped_deleted: Int64
    dropped_unanswered: Int64
    dropped_early_outcome: Int64


class Registers(Record):
    """The engine's scalar state. `EngineState.read_register` relies on every leading field being Int64."""

    clock: Int64
    completed_time: Int64  # every timer up to this time has fired
    sweep_cursor: Int64
    event_index: Int64
    event_count: Int64
    work: Int64  # roughly the cells touched since the queues were last flushed
    step_epoch: Int64
    hash_seed: Int64
    dirty_marker: Int64
    is_synchronous: Int64  # see `requests`
    has_request: Int64
    collects_learned: Int64
    # The used length of each table.
    group_count: Int64
    stream_row_count: Int64
    stream_count: Int64
    index_count: Int64
    timer_count: Int64
    used_cell_count: Int64
    step_count: Int64
    queued_blend_count: Int64
    released_count: Int64
    rejection_count: Int64
    blend_count: Int64
    level_count: Int64
    interval_count: Int64
    weight_count: Int64
    missing_count: Int64
    learned_value_count: Int64
    learned_row_count: Int64
    completed_learned_count: Int64  # the rows that have their `blend`
    # Totals that Python needs to size tables.
    free_cell_count: Int64
    queued_output_cells: Int64
    # The parameters of a `Status`.
    required_queue_rows: Int64
    required_cells: Int64
    retirement_series: Int64
    retirement_shortfall: Int64
    has_checked_retirement: Int64
    # The round of the last synchronous prediction, and the address of its value if that is a point.
    last_round: Int64
    last_value_address: Int64
    # An unmatched outcome's stream and label, and the label of a round that awaits an outcome.
    mismatch_stream: Int64
    mismatch_label: Int64
    mismatch_pending_label: Int64
    series_rows: RowAllocator
    round_rows: RowAllocator
    outcome_rows: RowAllocator
