"""Is blending paying off, where is it not, and which experts are away?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from deploy.grafana.panels import board, choice, lines, number, ranking, window

STREAM_LINK = (
    "/d/blendcast-stream?${datasource:queryparam}&${job:queryparam}&${__url_time_range}"
    "&var-stream=${__data.fields.stream:percentencode}&var-horizon=${__data.fields.horizon:percentencode}"
)


def of_groups(name: str, more: str = "") -> str:
    return f'blendcast_{name}{{job="$job", group=~"$group"{more and ", "}{more}}}'


def loss(predictor: str) -> str:
    return "sum by (group) (" + of_groups("group_loss", f'predictor="{predictor}"') + ")"


def recently_saved(baseline: str) -> str:
    return f"1 - delta({loss('blend')}[$window:]) / (delta({loss(baseline)}[$window:]) > 0)"


def not_losing(baseline: str) -> str:
    losing = of_groups("group_losing_streams", f'baseline="{baseline}"')
    return f"1 - sum({losing}) / sum({of_groups('group_streams_by_regret')})"


def overview() -> Dashboard:
    streams, known = of_groups("group_streams"), of_groups("group_expert_streams")
    weight, missed = of_groups("group_expert_weight_share"), of_groups("group_expert_missed_share")
    total_weight = f"{weight} * ignoring (expert) group_left () {streams}"
    late = 'rate(blendcast_expert_missing_total{job="$job"}[$__rate_interval])'
    by_expert = "sum by (group, expert)"
    headline = [
        number(
            "Streams", "Streams that have weights. Each horizon counts as one.", "short", f"sum({streams})"
        ),
        *(
            number(
                f"Streams as good as the {baseline}",
                f"Scored streams whose total loss is no higher than that of the experts' plain {baseline}.",
                "percentunit",
                not_losing(baseline),
                red_below=0.5,
            )
            for baseline in ("mean", "median")
        ),
        number(
            "Rounds awaiting outcomes",
            "Predicted and not yet learned from.",
            "short",
            f"sum({of_groups('pending_rounds')})",
        ),
        *(
            lines(
                f"Loss saved against the {baseline}",
                f"Over the window, by group. Above zero the blend beats the experts' plain {baseline}. "
                "Streams with large values count for more.",
                "percentunit",
                {"{{group}}": recently_saved(baseline)},
            )
            for baseline in ("mean", "median")
        ),
    ]
    covering, intervals = (
        f"sum by (group, nominal) ({of_groups(name)})"
        for name in ("group_covering_intervals", "group_intervals")
    )
    coverage = lines(
        "Interval coverage",
        "The share of outcomes inside the central interval. It should be near the nominal.",
        "percentunit",
        {"{{group}}: nominal {{nominal}}": f"{covering} / {intervals}"},
        width=24,
    ).no_value("Only for quantiles, or with intervals")
    worst = [
        ranking(
            "Worst streams",
            "Regret as a share of the stream's own loss: what following its best expert would have saved.",
            "percentunit",
            "regret",
            'topk(20, max by (stream, horizon) (blendcast_regret{job="$job"} / ignoring (predictor) '
            '(blendcast_loss{job="$job", predictor="blend"} > 0)) * on (stream, horizon) group_left (group) '
            f"topk by (stream, horizon) (1, {of_groups('stream_info')}))",
            link=STREAM_LINK,
        ),
        lines(
            "Spread of regret",
            "All scored streams, by regret as a share of their own loss. "
            "At 0% or less no expert beats the blend.",
            "short",
            {"{{band}}": f"sum by (band) ({of_groups('group_streams_by_regret')})"},
            stacked=True,
        ),
    ]
    experts = [
        lines(
            "Share of weight",
            "Each expert's mean weight over its group's streams.",
            "percentunit",
            {
                "{{group}}: {{expert}}": f"{by_expert} ({total_weight}) "
                f"/ on (group) group_left () sum by (group) ({streams})"
            },
        ),
        lines(
            "Silent experts",
            "The share of an expert's streams in which it missed the last three rounds. "
            "Muted experts do not count.",
            "percentunit",
            {
                "{{group}}: {{expert}}": f"{by_expert} ({of_groups('group_expert_silent_streams')}) "
                f"/ {by_expert} ({known})"
            },
        ),
        lines(
            "Late experts",
            "Blends that went out without an expected expert, at the deadline or the outcome. "
            "For all groups.",
            "ops",
            {"{{expert}}": f"sum by (expert) ({late})"},
        ),
        ranking(
            "Missed rounds",
            "The share of learned rounds that an expert had no part in, counting those before it joined.",
            "percentunit",
            "missed",
            f"{by_expert} ({missed} * {known}) / {by_expert} ({known})",
        ),
    ]
    excluded = of_groups("group_expert_excluded_predictions")
    outliers = [
        lines(
            "Rejected outcomes",
            "Outcomes that the rule did not learn from, over the window.",
            "short",
            {"{{group}}": f"delta(sum by (group) ({of_groups('group_rejected_outcomes')})[$window:])"},
        ),
        lines(
            "Excluded predictions",
            "Outliers that got no weight, over the window.",
            "short",
            {"{{group}}: {{expert}}": f"delta({by_expert} ({excluded})[$window:])"},
        ),
    ]
    return board(
        "overview",
        "overview",
        __doc__,
        [choice("group", 'blendcast_group_info{job="$job"}', several=True), window()],
        {
            "Is blending paying off?": headline,
            "Which streams are worst?": worst,
            "Who is missing or late?": experts,
            "Is any feed faulty?": outliers,
            "Can the intervals be trusted?": [coverage],
        },
    )
