"""Are the workers up, keeping pace, and getting sound input?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from deploy.grafana.panels import board, choice, lines, number

WORKERS = '{job="$job", instance=~"$instance"}'


def rate(name: str, by: str = "") -> str:
    return f"sum by ({by}) (rate(blendcast_{name}{WORKERS}[$__rate_interval]))"


def percentiles(name: str) -> dict[str, str]:
    buckets = rate(f"{name}_bucket", "le")
    return {f"p{share}": f"histogram_quantile({share / 100}, {buckets})" for share in (50, 99)}


def health() -> Dashboard:
    headline = [
        number(
            "Workers ready",
            "Of those that Prometheus knows, the share that is in the group with nothing restoring or stuck.",
            "percentunit",
            f"(sum(blendcast_ready{WORKERS}) or vector(0)) / count(up{WORKERS})",
            red_below=1,
        ),
        number("Lag", "Input records that wait to be read.", "short", f"sum(blendcast_lag_records{WORKERS})"),
        number("Blends", "Published and committed.", "ops", rate("blends_total")),
        number("Streams", "In the workers' memory.", "short", f"sum(blendcast_streams{WORKERS})"),
        lines(
            "Lag by partition",
            "If one partition alone falls behind, it holds a hot stream or is stuck.",
            "short",
            {"{{partition}}": f"max by (partition) (blendcast_lag_records{WORKERS})"},
        ),
        lines(
            "Partitions by state",
            "Stalled: work has waited a minute without a commit. Halted: see the worker's log.",
            "short",
            {"{{state}}": f"sum by (state) (blendcast_partition_state{WORKERS})"},
            stacked=True,
        ),
    ]
    traffic = [
        lines("Events", "Read and committed, by type.", "ops", {"{{type}}": rate("events_total", "type")}),
        lines(
            "Blends by reason",
            "Deadline and outcome mean that an expert was missing; revised, that a prediction came late.",
            "ops",
            {"{{reason}}": rate("blends_total", "reason")},
            stacked=True,
        ),
        lines(
            "Rejections",
            "Each is in the rejected topic, with its bytes and how to mend it.",
            "ops",
            {"{{reason}}": rate("rejected_total", "reason")},
            width=8,
        ),
        lines(
            "Not learned from",
            "Outcomes that matched no prediction, exact repeats, and rounds dropped before "
            "their outcomes came.",
            "ops",
            {
                "unmatched outcomes": rate("unmatched_outcomes_total"),
                "duplicates": rate("duplicates_total"),
                "dropped: {{cause}}": rate("dropped_rounds_total", "cause"),
            },
            width=8,
        ),
        lines(
            "Rounds awaiting outcomes",
            "A steady climb means that outcomes have stopped, or name their rounds differently.",
            "short",
            {"{{group}}": f"sum by (group) (blendcast_pending_rounds{WORKERS})"},
            width=8,
        ),
    ]
    speed = [
        lines(
            "Blend latency",
            "From the broker receiving the record that caused a blend until the blend is committed.",
            "s",
            percentiles("blend_latency_seconds"),
        ),
        lines("Commit time", "To send and commit one transaction.", "s", percentiles("commit_seconds")),
        lines(
            "Restore time",
            "The mean of a worker's finished restores, and the age of one in progress.",
            "s",
            {
                "mean {{instance}}": f"blendcast_restore_seconds_sum{WORKERS} "
                f"/ (blendcast_restore_seconds_count{WORKERS} > 0)",
                "in progress {{instance}}": f"blendcast_restoring_seconds{WORKERS}",
            },
        ),
        lines(
            "Failed transactions",
            "Each is followed by a restore, so nothing is lost or repeated.",
            "ops",
            {"{{instance}}": rate("transaction_failures_total", "instance")},
        ),
    ]
    resources = [
        lines(
            "CPU",
            "A worker can use about one core. Near 100% it needs company, and more partitions.",
            "percentunit",
            {"{{instance}}": f"rate(process_cpu_seconds_total{WORKERS}[$__rate_interval])"},
            width=8,
        ),
        lines(
            "Memory",
            "Resident memory. It grows with streams and with rounds that await outcomes.",
            "bytes",
            {"{{instance}}": f"process_resident_memory_bytes{WORKERS}"},
            width=8,
        ),
        lines(
            "Age of the scores",
            "How far the group metrics trail the committed work. It grows with the number of streams.",
            "s",
            {"{{instance}}": f"blendcast_scores_age_seconds{WORKERS}"},
            width=8,
        ),
    ]
    return board(
        "health",
        "service health",
        __doc__,
        [choice("instance", 'blendcast_ready{job="$job"}', several=True)],
        {"Now": headline, "Traffic": traffic, "Speed": speed, "Resources": resources},
    )
