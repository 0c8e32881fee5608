"""Every metric, declared once. The endpoint, its docs page and the checks on dashboards all read this."""

from dataclasses import dataclass
from typing import Literal

Scope = Literal["stream", "group", "worker"]
Kind = Literal["gauge", "counter", "histogram"]

# The bounds that keep a scrape small, whatever the number of streams and experts.
MAX_STREAM_EXPERTS = 1400  # pairs of a stream and an expert
MAX_GROUP_EXPERTS = 200  # pairs of a group and an expert
MAX_MISSING_EXPERTS = 100

SILENT_AFTER = 3  # rounds
SEASONED_AFTER = 10  # learned rounds; before that a stream's relative regret is mostly chance

PREDICTORS = ("blend", "best_expert", "mean", "median")
BASELINES = PREDICTORS[2:]
# Regret as a share of the blend's loss: each band's name and upper edge.
REGRET_BANDS = {"0% or less": 0.0, "0-2%": 0.02, "2-5%": 0.05, "5-20%": 0.2, "over 20%": 1.0}
INTERVALS = (0.5, 0.8, 0.9, 0.95)  # central ones, by their nominal coverage
STATES = ("restoring", "running", "stalled", "halted")


@dataclass(frozen=True)
class Metric:
    name: str
    scope: Scope
    kind: Kind
    labels: tuple[str, ...]
    meaning: str
    buckets: tuple[float, ...] = ()


CATALOGUE: list[Metric] = []


def _declare(scope: Scope, name: str, labels: str, meaning: str, buckets: tuple[float, ...] = ()) -> Metric:
    kind: Kind = "histogram" if buckets else "counter" if name.endswith("_total") else "gauge"
    CATALOGUE.append(Metric(f"blendcast_{name}", scope, kind, tuple(labels.split()), meaning, buckets))
    return CATALOGUE[-1]


STREAM_INFO = _declare(
    "stream",
    "stream_info",
    "stream horizon group key",
    "Always 1. The key is stream/horizon, each percent-encoded, so that any name is safe in a query.",
)
REGRET = _declare(
    "stream",
    "regret",
    "stream horizon",
    "The blend's total loss minus the best expert's, over the learned rounds in which that expert took part.",
)
REGRET_BOUND = _declare(
    "stream",
    "regret_bound",
    "stream horizon",
    "The limit that the rule's theorem puts on regret. Absent where no theorem applies.",
)
LOSS = _declare(
    "stream",
    "loss",
    "stream horizon predictor",
    f"Total loss over the learned rounds, for each predictor: {', '.join(PREDICTORS)}.",
)
ROUNDS = _declare("stream", "learned_rounds", "stream horizon", "Rounds that the stream has learned from.")
REJECTED_OUTCOMES = _declare(
    "stream",
    "rejected_outcomes",
    "stream horizon",
    "Outcomes that `auto` rejected as outliers. They are not in the losses or regrets.",
)
OFFSET = _declare(
    "stream",
    "offset",
    "stream horizon",
    "What `auto` added to the weighted mean in the last learned round. For quantiles, the mean over levels.",
)
COVERAGE = _declare(
    "stream",
    "interval_coverage",
    "stream horizon nominal",
    "For quantiles and `intervals`, the share of outcomes inside the blend's central intervals nearest to "
    f"{', '.join(map(str, INTERVALS))}.",
)
INTERVAL_SCORE = _declare(
    "stream",
    "weighted_interval_score",
    "stream horizon",
    "For quantiles, the blend's mean weighted interval score: twice its mean pinball loss.",
)
EXPERT_WEIGHT = _declare(
    "stream",
    "expert_weight",
    "stream horizon expert",
    "The weight in force if every expected expert reports. For quantiles, the mean over levels.",
)
EXPERT_REGRET = _declare(
    "stream",
    "expert_regret",
    "stream horizon expert",
    "The blend's total loss minus this expert's, over the rounds in which it took part.",
)
EXPERT_SILENCE = _declare(
    "stream",
    "expert_silent_rounds",
    "stream horizon expert",
    "Rounds learned since the expert last took part. Absent while that is 0.",
)
EXPERT_EXCLUDED = _declare(
    "stream",
    "expert_excluded_predictions",
    "stream horizon expert",
    "Predictions that `auto` excluded as outliers. Absent while that is 0.",
)

GROUP_INFO = _declare("group", "group_info", "group rule loss", "Always 1. Names the group's rule and loss.")
GROUP_STREAMS = _declare("group", "group_streams", "group", "Streams that have weights.")
GROUP_ROUNDS = _declare(
    "group", "group_learned_rounds", "group", "Rounds that the streams have learned from."
)
GROUP_REJECTED_OUTCOMES = _declare(
    "group", "group_rejected_outcomes", "group", "Outcomes that `auto` rejected as outliers."
)
GROUP_PENDING = _declare("group", "pending_rounds", "group", "Rounds that await their outcomes.")
GROUP_LOSS = _declare(
    "group", "group_loss", "group predictor", "The streams' total losses added up, for each predictor."
)
GROUP_REGRET = _declare(
    "group",
    "group_streams_by_regret",
    "group band",
    f"Scored streams by regret as a share of their own loss, in bands: {', '.join(REGRET_BANDS)}.",
)
GROUP_LOSING = _declare(
    "group",
    "group_losing_streams",
    "group baseline",
    "Streams whose blend has a higher total loss than the baseline: mean or median.",
)
GROUP_OVER_LOSS_BOUND = _declare(
    "group",
    "group_rounds_over_loss_bound",
    "group",
    "Learned rounds with a loss above the loss_bound setting, which voids a stream's regret bound.",
)
GROUP_INTERVALS = _declare(
    "group",
    "group_intervals",
    "group nominal",
    f"Scored blends with a central interval of this nominal coverage: {', '.join(map(str, INTERVALS))}.",
)
GROUP_COVERED = _declare(
    "group", "group_covering_intervals", "group nominal", "Those of them that held the outcome."
)
GROUP_EXPERT_STREAMS = _declare(
    "group", "group_expert_streams", "group expert", "Streams that know the expert."
)
GROUP_EXPERT_WEIGHT = _declare(
    "group",
    "group_expert_weight_share",
    "group expert",
    "The expert's mean weight over all the group's streams.",
)
GROUP_EXPERT_MISSED = _declare(
    "group",
    "group_expert_missed_share",
    "group expert",
    "The share of its streams' learned rounds that the expert had no part in, even those before it joined.",
)
GROUP_EXPERT_EXCLUDED = _declare(
    "group",
    "group_expert_excluded_predictions",
    "group expert",
    "The expert's predictions that `auto` excluded as outliers.",
)
GROUP_EXPERT_SILENT = _declare(
    "group",
    "group_expert_silent_streams",
    "group expert",
    f"Streams in which the expert missed the last {SILENT_AFTER} rounds and is not muted.",
)

EVENTS = _declare("worker", "events_total", "type", "Events read, by type. One event may hold many values.")
BLENDS = _declare("worker", "blends_total", "reason", "Blends published, by reason.")
REJECTED = _declare("worker", "rejected_total", "reason", "Rejections, by reason.")
DROPPED = _declare(
    "worker", "dropped_rounds_total", "cause", "Rounds given up before their outcomes came, by cause."
)
MISSING = _declare(
    "worker",
    "expert_missing_total",
    "expert",
    "Blends published without this expert, although it was expected.",
)
UNMATCHED = _declare("worker", "unmatched_outcomes_total", "", "Outcomes that matched no prediction.")
DUPLICATES = _declare("worker", "duplicates_total", "", "Exact repeats, which had no effect.")
REVISED = _declare("worker", "revised_outcomes_total", "", "Outcomes that changed while settle held them.")
MUTED = _declare(
    "worker", "muted_predictions_total", "", "Predictions ignored because their expert is muted."
)
EMPTY = _declare("worker", "empty_rounds_total", "", "Rounds that closed without a blend, as all slept.")
RETIRED = _declare("worker", "retired_experts_total", "", "Experts that a stream forgot.")
FORGOTTEN = _declare("worker", "forgotten_streams_total", "", "Streams forgotten after forget_after.")
STREAMS = _declare("worker", "streams", "", "Streams in memory.")
LAG = _declare("worker", "lag_records", "partition", "Input records that wait to be read.")
STATE = _declare(
    "worker", "partition_state", "partition state", f"Always 1. The state is one of: {', '.join(STATES)}."
)
READY = _declare("worker", "ready", "", "1 while /readyz is green.")
HEALTHY = _declare("worker", "healthy", "", "1 while /healthz is green.")
JOINED = _declare("worker", "joined", "", "1 while the worker is in its consumer group.")
MEMORY_PAUSED = _declare("worker", "memory_paused", "", "1 while reading is paused near the memory limit.")
FAILURES = _declare(
    "worker", "transaction_failures_total", "", "Producer errors. Each is followed by a restore."
)
RESTORING = _declare(
    "worker", "restoring_seconds", "", "How long the oldest restore in progress has run, or 0."
)
SURVEY_AGE = _declare(
    "worker",
    "scores_age_seconds",
    "",
    "How long the oldest committed change has waited to show in the group metrics, or 0.",
)
BLEND_LATENCY = _declare(
    "worker",
    "blend_latency_seconds",
    "",
    "From the broker receiving the record that caused a blend until the blend is committed.",
    (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600),
)
COMMIT_TIME = _declare(
    "worker",
    "commit_seconds",
    "",
    "The time to send and commit one transaction.",
    (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 20),
)
RESTORE_TIME = _declare(
    "worker",
    "restore_seconds",
    "",
    "The time to restore one partition.",
    (0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900),
)
