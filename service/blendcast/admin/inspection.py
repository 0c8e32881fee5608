"""`blendcast inspect`: what the workers have committed about a stream, or a summary of many.

The field names of these structs are the keys of `--json`.
"""

from msgspec import Struct

from blendcast.admin.streams import PartitionCopy, restore_stream, restore_streams
from blendcast.admin.timestamps import format_timestamp
from blendcast.engine import Engine, Label, Phase, Policy, RoundInfo, SeriesInfo, StreamInfo
from blendcast.kafka.service import open_service
from blendcast.settings import Kafka
from blendcast.util.patterns import NameFilter


class ExpertView(Struct):
    weight: float
    regret: float | None
    rounds: int
    silent_rounds: int | None
    excluded_predictions: int
    status: str  # expected, absent or muted


class RoundView(Struct):
    round: Label
    opened: str
    deadline: str | None  # of a round that is still open
    heard: list[str]
    missing: list[str]


class Rounds(Struct):
    count: int
    oldest: list[RoundView]


class SeriesView(Struct):
    """One horizon. Losses are means per round, and regrets are sums, without rejected outcomes."""

    horizon: Label | None
    rounds: int
    losses: dict[str, float]
    regret: float
    regret_bound: float | None
    rejected_outcomes: int
    offset: float | None
    coverage: dict[float, float]
    experts: dict[str, ExpertView]
    open: Rounds
    awaiting_outcome: Rounds


class StreamView(Struct):
    stream: str
    group: str
    rule: str
    loss: str
    partition: int
    offset: int
    time: str
    lag: int
    muted: list[str]
    too_old_before: list[Label]  # for each kind of ordered label, the earliest round that is accepted
    unmatched_outcomes: int
    horizons: list[SeriesView]


class StreamSummary(Struct):
    stream: str
    partition: int
    experts: int
    rounds: int
    pending: int
    loss: float | None  # per round
    relative_regret: float | None  # as a share of the blend's own loss


async def inspect_stream(kafka: Kafka, name: str, max_rounds: int) -> StreamView:
    """Describe the stream `name`, listing at most `max_rounds` of each kind of pending round."""
    async with open_service(kafka) as service:
        copy = await restore_stream(service, name)
        lag = await service.get_input_reader(copy.partition).get_end_offset() - copy.checkpoint.next_offset
    [stream] = copy.describe_streams()
    policy = stream.policy
    return StreamView(
        stream=name,
        group=policy.name,
        rule=policy.rule,
        loss=policy.loss,
        partition=copy.partition,
        offset=copy.checkpoint.next_offset,
        time=format_timestamp(copy.checkpoint.clock_ms),
        lag=max(0, lag),
        muted=stream.muted,
        too_old_before=stream.too_old_boundaries,
        unmatched_outcomes=stream.unmatched_outcome_count,
        horizons=[_describe_series(copy.engine, stream, series, max_rounds) for series in stream.series],
    )


async def list_streams(kafka: Kafka, pattern: str) -> list[StreamSummary]:
    """Summarize the streams that match `pattern`, highest relative regret first."""
    async with open_service(kafka) as service:
        copies = await restore_streams(service, NameFilter([pattern]).matches)
    summaries = [_summarize_stream(copy, stream) for copy in copies for stream in copy.describe_streams()]
    return sorted(
        summaries, key=lambda item: (item.relative_regret is None, -(item.relative_regret or 0), item.stream)
    )


def _describe_series(engine: Engine, stream: StreamInfo, series: SeriesInfo, max_rounds: int) -> SeriesView:
    scores = engine.get_scorecard(stream.name, series.horizon)
    weights = engine.compute_weights(stream.name, series.horizon)
    expected = set(series.expected_experts)
    experts = {
        name: ExpertView(
            weight=weights.get(name, 0.0),
            regret=scores.accepted.expert_regret.get(name) if scores else None,
            rounds=scores.expert_rounds.get(name, 0) if scores else 0,
            silent_rounds=scores.silent_rounds.get(name) if scores else None,
            excluded_predictions=scores.excluded_predictions.get(name, 0) if scores else 0,
            status="muted" if name in stream.muted else "expected" if name in expected else "absent",
        )
        for name in sorted(series.experts, key=lambda name: -weights.get(name, 0.0))
    }
    losses = {}
    if scores and (accepted := scores.accepted).rounds:
        totals = accepted.blend_loss, accepted.best_expert_loss, accepted.mean_loss, accepted.median_loss
        names = "blend", "best_expert", "mean", "median"
        losses = {name: total / accepted.rounds for name, total in zip(names, totals, strict=True)}
    open_rounds = Rounds(count=0, oldest=[])
    published_rounds = Rounds(count=0, oldest=[])
    for round_ in engine.iterate_rounds(stream.name, series.horizon):
        if round_.phase != Phase.PROVISIONAL:
            rounds = open_rounds if round_.phase <= Phase.HELD else published_rounds
            rounds.count += 1
            if rounds.count <= max_rounds:
                rounds.oldest.append(_describe_round(round_, stream.policy))
    return SeriesView(
        horizon=series.horizon,
        rounds=scores.accepted.rounds if scores else 0,
        losses=losses,
        regret=scores.accepted.regret if scores else 0.0,
        regret_bound=scores.regret_bound if scores else None,
        rejected_outcomes=scores.rejected_outcomes if scores else 0,
        offset=scores.offset if scores else None,
        coverage=scores.coverage if scores else {},
        experts=experts,
        open=open_rounds,
        awaiting_outcome=published_rounds,
    )


def _describe_round(round_: RoundInfo, policy: Policy) -> RoundView:
    timeout_ms = min(policy.wait, policy.expire or policy.wait)
    return RoundView(
        round=round_.label,
        opened=format_timestamp(round_.open_time),
        deadline=format_timestamp(round_.open_time + timeout_ms) if round_.phase <= Phase.HELD else None,
        heard=round_.reported,
        missing=round_.missing,
    )


def _summarize_stream(copy: PartitionCopy, stream: StreamInfo) -> StreamSummary:
    scorecards = [
        scores.accepted
        for series in stream.series
        if (scores := copy.engine.get_scorecard(stream.name, series.horizon))
    ]
    round_count = sum(scores.rounds for scores in scorecards)
    loss = sum(scores.blend_loss for scores in scorecards)
    return StreamSummary(
        stream=stream.name,
        partition=copy.partition,
        experts=len({expert for series in stream.series for expert in series.experts}),
        rounds=round_count,
        pending=sum(series.pending_count for series in stream.series),
        loss=loss / round_count if round_count else None,
        relative_regret=sum(scores.regret for scores in scorecards) / loss if loss else None,
    )
