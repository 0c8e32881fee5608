"""One stream in detail. Only the watched streams and the worst are exported by name."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from deploy.grafana.panels import board, choice, lines, number, window

# Producers choose the names, and Grafana would paste a quote or a line break into the query as it is.
CHOSEN = 'blendcast_stream_info{job="$job", key="${stream:percentencode}/${horizon:percentencode}"}'


def own(name: str, by: str = "", more: str = "") -> str:
    """One line, even when the stream moves to another worker."""
    series = f'blendcast_{name}{{job="$job"{more and ", "}{more}}}'
    return f"max by ({by}) ({series} and on (instance, stream, horizon) {CHOSEN})"


def loss(predictor: str) -> str:
    return own("loss", more=f'predictor="{predictor}"')


def stream() -> Dashboard:
    rounds, losses = own("learned_rounds"), own("loss", "predictor")
    weights, recent_rounds = own("expert_weight", "expert"), f"delta({rounds}[$window:])"
    headline = [
        number("Rounds learned", "Rounds whose outcome the weights reflect.", "short", rounds),
        *(
            number(
                f"Loss saved against the {name}",
                f"Over all learned rounds. {meaning}",
                "percentunit",
                f"1 - {loss('blend')} / ({loss(predictor)} > 0)",
                red_below=red_below,
            )
            for predictor, name, meaning, red_below in [
                ("mean", "mean", "Above zero the blend beats the experts' plain mean.", 0),
                ("median", "median", "Above zero the blend beats the experts' plain median.", 0),
                ("best_expert", "best expert", "The best is known only in hindsight.", None),
            ]
        ),
        lines(
            "Weights",
            "The weights in force if every expected expert reports. For quantiles, the mean over levels.",
            "percentunit",
            {"{{expert}}": weights},
            width=24,
            stacked=True,
        ),
    ]
    regret = [
        lines(
            "Regret and its bound",
            "The blend's total loss minus the best expert's. "
            "The bound is drawn only where a theorem applies.",
            "short",
            {"regret": own("regret"), "bound": own("regret_bound")},
        ),
        lines(
            "Regret against each expert",
            "A rising line is an expert that is doing better than the blend right now.",
            "short",
            {"{{expert}}": own("expert_regret", "expert")},
        ),
    ]
    errors = [
        lines(
            "Recent loss a round",
            "The mean loss over the window. The best expert is the best over all rounds so far.",
            "short",
            {"{{predictor}}": f"delta({losses}[$window:]) / on () group_left () ({recent_rounds} > 0)"},
        ),
        lines("Total loss", "Added up over all learned rounds.", "short", {"{{predictor}}": losses}),
        lines(
            "Silence",
            "Rounds learned since an expert last took part.",
            "short",
            {"{{expert}}": f"{own('expert_silent_rounds', 'expert')} or 0 * {weights}"},
            width=8,
        ),
        lines(
            "Weighted interval score",
            "For quantiles, the mean over all learned rounds, in the stream's own unit. Lower is better.",
            "short",
            {"blend": own("weighted_interval_score")},
            width=8,
        ).no_value("Only for quantiles"),
        lines(
            "Interval coverage",
            "The share of outcomes inside the central interval. It should be near the nominal one.",
            "percentunit",
            {"nominal {{nominal}}": own("interval_coverage", "nominal")},
            width=8,
        ).no_value("Only for quantiles, or with intervals"),
    ]
    corrections = [
        lines(
            "Rejected outcomes",
            "Outcomes that the rule did not learn from, in total. They are not in the losses or regrets.",
            "short",
            {"rejected": own("rejected_outcomes")},
            width=8,
        ),
        lines(
            "Excluded predictions",
            "Outliers that got no weight, in total.",
            "short",
            {"{{expert}}": f"{own('expert_excluded_predictions', 'expert')} or 0 * {weights}"},
            width=8,
        ),
        lines(
            "Offset",
            "What the rule added to the weighted mean in the last learned round, in the stream's own unit.",
            "short",
            {"offset": own("offset")},
            width=8,
        ).no_value("Only for the rule auto"),
    ]
    variables = [
        choice("stream", 'blendcast_stream_info{job="$job"}'),
        choice("horizon", 'blendcast_stream_info{job="$job", key=~"${stream:percentencode}/.+"}'),
        window(),
    ]
    return board(
        "stream",
        "stream",
        __doc__,
        variables,
        {"Blend": headline, "Regret": regret, "Losses": errors, "Outliers and offset": corrections},
    )
