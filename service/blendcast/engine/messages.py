"""The reason and the message of each problem that the state machine reports."""

from blendcast.engine.events import InvalidEventError, Reason, Rejection
from blendcast.engine.groups import Groups
from blendcast.engine.labels import compute_key, format_key
from blendcast.engine.limits import MAX_EXPERTS, MAX_HORIZONS, MAX_LEVELS, check_name
from blendcast.engine.machine.records import NONE, Entry, Event, Problem, RejectedEvent
from blendcast.engine.machine.state import EngineState
from blendcast.engine.symbols import Symbols
from blendcast.learning.losses import get_domain_error

NO_PENDING_ROUND_MESSAGE = "no prediction awaits this outcome"

_TEMPLATES = {
    Problem.NO_VALUES: (Reason.BAD_EVENT, "a prediction needs `expert` and `value`, or `values`"),
    Problem.OUTCOME_WITH_HORIZON: (
        Reason.BAD_EVENT,
        "an outcome has no `horizon`, since it settles every horizon; make `round` the predicted target",
    ),
    Problem.UNKNOWN_STREAM: (Reason.BAD_EVENT, "there is no such stream; check the spelling"),
    Problem.RETIRING_LISTED_EXPERT: (
        Reason.BAD_EVENT,
        "{expert!r} is in the `experts` setting; remove it there, or mute it",
    ),
    Problem.INVALID_LEVEL: (Reason.BAD_VALUE, "{expert!r} has a quantile level that is not between 0 and 1"),
    Problem.MIXED_VALUE_KINDS: (
        Reason.BAD_VALUE,
        "{expert!r} sent {sent_kind}, but this stream has {stream_kind}; use another stream",
    ),
    Problem.UNSCORABLE_PREDICTION: (Reason.UNSCORABLE, "{expert!r}: {loss_message}"),
    Problem.UNSCORABLE_OUTCOME: (Reason.UNSCORABLE, "{loss_message}"),
    Problem.TOO_MANY_ENTRIES: (
        Reason.LIMIT,
        f"the prediction has {{detail}} experts; use at most {MAX_EXPERTS}",
    ),
    Problem.TOO_MANY_EXPERTS: (
        Reason.LIMIT,
        f"{{expert!r}} cannot join: the stream has {MAX_EXPERTS} active experts; retire some",
    ),
    Problem.TOO_MANY_LEVELS: (
        Reason.LIMIT,
        f"{{expert!r}} would take the stream past {MAX_LEVELS} quantile levels",
    ),
    Problem.TOO_MANY_HORIZONS: (
        Reason.LIMIT,
        f"the stream already has {MAX_HORIZONS} horizons; use fewer, or more streams",
    ),
    Problem.TOO_MANY_MUTED: (
        Reason.LIMIT,
        f"the stream already has {MAX_EXPERTS} muted experts; unmute some",
    ),
    Problem.STREAM_TOO_LARGE: (
        Reason.LIMIT,
        "the stream's weights and this one round would take {megabytes:.1f} MB, and `max_stream_mb` is "
        "{policy.max_stream_mb}; raise it, or use fewer experts, levels or horizons",
    ),
    Problem.UNLISTED_EXPERT: (
        Reason.UNKNOWN_EXPERT,
        "{expert!r:.60} is not among the `experts` of group {policy.name!r}; add it there",
    ),
    Problem.UNKNOWN_EXPERT: (
        Reason.UNKNOWN_EXPERT,
        "the stream has no expert {expert!r:.60}; check the spelling",
    ),
    Problem.NOT_MUTED: (Reason.UNKNOWN_EXPERT, "{expert!r:.60} is not muted; check the spelling"),
    Problem.BLEND_IS_FINAL: (
        Reason.LATE,
        'the blend is final, since late = "ignore"; predict sooner or raise `wait`',
    ),
    Problem.HISTORY_FOR_LIVE_ROUND: (
        Reason.LATE,
        "the round is already live; send history before a stream's live rounds",
    ),
    Problem.AFTER_OUTCOME: (
        Reason.AFTER_OUTCOME,
        "the round's outcome is already known; send predictions before it",
    ),
    Problem.TOO_OLD: (
        Reason.TOO_OLD,
        "the round is before {boundary}, the earliest of the {policy.remember} settled rounds that the "
        "stream remembers, so it may have been learned already; if it is new, raise `remember` or set "
        'round_order = "none"',
    ),
    Problem.OUTCOME_REVISED: (
        Reason.OUTCOME_REVISED,
        "the round was already settled with another outcome; set `settle` to wait for revisions",
    ),
    Problem.ALL_SLEEPING: (Reason.BAD_VALUE, "every expert sleeps, so there is nothing to blend"),
    Problem.NO_PENDING_ROUND: (Reason.BAD_EVENT, NO_PENDING_ROUND_MESSAGE),
}


def describe_rejection(state: EngineState, symbols: Symbols, groups: Groups, row_index: int) -> Rejection:
    """Return row `row_index` of `state.rejections` with its message. Its batch must still be loaded."""
    rejected = state.read_row("rejections", RejectedEvent, row_index)
    event = state.read_row("events", Event, rejected.event_index)
    stream_name = symbols.streams.values_by_symbol[event.stream]
    entry = None if rejected.entry_index == NONE else state.read_row("entries", Entry, rejected.entry_index)
    expert = symbols.experts.values_by_symbol[entry.expert] if entry and entry.expert != NONE else None
    try:
        match rejected.problem:
            case Problem.INVALID_STREAM:
                groups.admit_stream(stream_name)
            case Problem.INVALID_ROUND:
                compute_key(symbols.labels.values_by_symbol[event.label])
            case Problem.INVALID_HORIZON:
                compute_key(symbols.labels.values_by_symbol[event.horizon], "horizon")
            case Problem.INVALID_EXPERT:
                check_name("expert", expert or "")
    except InvalidEventError as error:
        return Rejection(rejected.event_index, error.reason, error.message, stream_name)

    policy = groups.policies[state.arrays["streams"]["group"][event.stream]]
    has_quantiles = entry is not None and entry.quantile_count > 0
    reason, template = _TEMPLATES[Problem(rejected.problem)]
    message = template.format(
        expert=expert,
        policy=policy,
        detail=rejected.detail,
        megabytes=8 * rejected.detail / 2**20,
        boundary=format_key(rejected.detail) if rejected.problem == Problem.TOO_OLD else None,
        sent_kind="quantiles" if has_quantiles else "a number",
        stream_kind="numbers" if has_quantiles else "quantiles",
        loss_message=entry and get_domain_error(policy.loss, entry.value, is_outcome=expert is None),
    )
    return Rejection(rejected.event_index, reason, message, stream_name)
