"""What /metrics says about learning."""

import math
import random
from collections import Counter

import pytest
from rich.console import Console

from blendcast.demo import view
from blendcast.engine import Counts
from blendcast.learning.rules import RULES
from blendcast.metrics.catalogue import CATALOGUE, MAX_GROUP_EXPERTS, MAX_STREAM_EXPERTS
from blendcast.metrics.exposition import render
from tests.metrics.names import ODD_NAMES
from tests.metrics.watching import Watched, play, season


def test_one_round_worked_by_hand():
    watched = Watched(eta=1.0, loss_bound=100)
    watched.send(play("s", 1, 0, a=1, b=2, c=6))
    page = watched.page()

    losses = {"blend": 9, "best_expert": 1, "mean": 9, "median": 4}
    assert page.by("predictor", "loss", stream="s") == pytest.approx(losses)
    assert page.by("predictor", "group_loss", group="default") == pytest.approx(losses)
    assert page.value("regret", stream="s") == pytest.approx(8)
    assert page.value("regret_bound", stream="s") == pytest.approx(100 * (math.log(3) + 1 / 8))
    assert page.by("expert", "expert_regret") == pytest.approx({"a": 8, "b": 5, "c": -27})
    raw = {"a": math.exp(-0.01), "b": math.exp(-0.04), "c": math.exp(-0.36)}
    weights = {expert: value / sum(raw.values()) for expert, value in raw.items()}
    assert page.by("expert", "expert_weight") == pytest.approx(weights)
    assert page.by("baseline", "group_losing_streams") == {"mean": 0, "median": 1}
    assert page.value("group_streams_by_regret", band="over 20%") == 1
    assert not page.by(None, "weighted_interval_score") and not page.by(None, "group_intervals")


def test_rejected_outcome_and_excluded_prediction_are_counted_and_freeze_no_total():
    watched = Watched(rule="auto", intervals=[80])
    for round_index in range(40):
        outcome = 1e12 if round_index == 10 else 52 + round_index % 2
        watched.send(play("s", round_index, outcome, a=49, b=50, c=1e9 if round_index == 20 else 51))
    page = watched.page()
    assert page.value("rejected_outcomes", stream="s") == page.value("group_rejected_outcomes") == 1
    assert page.value("learned_rounds", stream="s") == page.value("group_learned_rounds") == 39
    assert page.by("expert", "expert_excluded_predictions") == {"c": 1}
    assert page.by("expert", "group_expert_excluded_predictions") == {"a": 0, "b": 0, "c": 1}
    assert (
        page.value("loss", predictor="median")
        == page.value("group_loss", predictor="median")
        == 19 * 4 + 20 * 9
    )
    assert page.value("regret", stream="s") <= page.value("regret_bound", stream="s") < 100
    assert 1 < page.value("offset", stream="s") < 3
    assert page.value("group_intervals", nominal="0.8") == 39
    assert page.value("interval_coverage", nominal="0.8") == pytest.approx(
        page.value("group_covering_intervals") / 39
    )


def test_a_bound_goes_once_its_assumption_fails():
    watched = Watched(eta=1.0, loss_bound=1)
    watched.send(play("within", 1, 0, a=0, b=1) + play("over", 1, 0, a=0, b=2))
    page = watched.page()
    assert page.by("stream", "regret_bound").keys() == {"within"}
    assert page.value("group_rounds_over_loss_bound") == 1


def test_the_interval_score_and_coverage_of_quantiles():
    watched, outcomes = Watched(), [0, 1, 1.5, 3, -7]
    forecast = {0.05: -2, 0.25: -1, 0.5: 0, 0.75: 1, 0.95: 2}
    for round_, outcome in enumerate(outcomes):
        watched.send(play("s", round_, outcome, a=forecast))
    watched.send(play("other", 1, 0, a={0.25: -1, 0.75: 1}) + play("odd", 1, 0, a={0.2: -1, 0.8: 1}))
    page = watched.page()

    def by_definition(outcome):
        intervals = [(0.1, 2), (0.5, 1)]  # alpha, and half the width
        scores = [
            alpha / 2 * (2 * half + 2 / alpha * max(0, abs(outcome) - half)) for alpha, half in intervals
        ]
        return (abs(outcome) / 2 + sum(scores)) / 2.5

    expected = sum(map(by_definition, outcomes)) / 5
    assert page.value("weighted_interval_score", stream="s") == pytest.approx(expected)
    assert page.by("nominal", "interval_coverage", stream="s") == pytest.approx({"0.5": 0.4, "0.9": 0.6})
    assert page.by("nominal", "interval_coverage", stream="odd") == {"0.6": 1}
    assert page.by("nominal", "group_intervals") == {"0.5": 6, "0.9": 5}
    assert page.by("nominal", "group_covering_intervals") == {"0.5": 3, "0.9": 3}


@pytest.mark.parametrize("rule", ["ewa", "ridge", *RULES.keys() & {"auto"}])
def test_the_groups_totals_are_the_sums_over_its_streams(rule):
    """Streams are read one by one, and groups in arrays."""
    watched, chance = Watched(partitions=2, rule=rule), random.Random(1)
    for number in range(24):
        for round_ in range(12):
            values = {name: chance.gauss(0, 1) for name in "abcd"[: 2 + number % 3] if chance.random() < 0.8}
            if number % 4 == 0 and rule != "ridge":
                values = {name: {0.1: at - 1, 0.5: at, 0.9: at + 1} for name, at in values.items()}
            events = play(f"s{number}", round_, chance.gauss(0, 1), round_ % 2 or None, **values)
            watched.send(events, number % 2)
    page = watched.page()

    def sums(name, label):
        totals = Counter()
        for one in page.samples:
            if one.name == f"blendcast_{name}":
                totals[one.labels.get(label)] += one.value
        return dict(totals)

    assert (page.value("streams"), page.value("group_streams")) == (24, 48)
    assert page.value("group_learned_rounds") == sums("learned_rounds", None)[None] > 200
    assert page.by("predictor", "group_loss") == pytest.approx(sums("loss", "predictor"))
    shares = {expert: total / 48 for expert, total in sums("expert_weight", "expert").items()}
    assert page.by("expert", "group_expert_weight_share") == pytest.approx(shares)


def test_an_expert_that_stops_is_silent_unless_it_is_muted():
    watched = Watched()
    for stream in ("s", "muted"):
        watched.send(play(stream, 0, 0, a=1, b=2))
    watched.send([{"type": "mute", "stream": "muted", "expert": "b"}])
    for round_ in range(1, 4):
        assert watched.page().by("expert", "group_expert_silent_streams") == {"a": 0, "b": 0}
        watched.send(play("s", round_, 0, a=1) + play("muted", round_, 0, a=1))
    page = watched.page()
    assert page.by("expert", "group_expert_silent_streams") == {"a": 0, "b": 1}
    assert page.by("expert", "expert_silent_rounds", stream="s") == {"b": 3}
    assert page.by("expert", "group_expert_missed_share") == {"a": 0, "b": 0.75}


def test_the_watched_streams_come_first_and_then_the_worst_of_all_partitions():
    watched = Watched(partitions=2, metrics={"max_streams": 4, "watch": ["fine", "eu/*"]}, rule="mean")
    watched.send(season("fine", 10, a=1, b=-1) + season("eu/fine", 10, a=1, b=-1))
    watched.send(season("worst", 10, a=0, b=0.01) + season("large but fair", 10, a=1000, b=1001))
    watched.send(season("bad", 10, a=1, b=3) + season("young", 1, a=0, b=9), partition=1)
    page = watched.page()
    assert page.by("stream", "regret").keys() == {"fine", "eu/fine", "worst", "bad"}
    assert page.value("group_streams") == 6


def test_a_stream_goes_from_the_page_with_its_deletion_or_its_partition():
    watched = Watched(partitions=2)
    watched.send(play("kept", 1, 0, a=1) + play("deleted", 1, 0, a=1))
    watched.send(play("moved", 1, 0, a=1), partition=1)
    assert len(watched.page().by("stream", "regret")) == 3
    watched.send([{"type": "delete", "stream": "deleted"}])
    watched.monitor.release(1)
    page = watched.page()
    assert page.by("stream", "regret").keys() == {"kept"}
    assert page.by("partition", "lag_records") == {"0": 0}


def test_work_shows_only_once_it_is_published():
    watched = Watched()
    watched.send(play("s", 1, 0, a=1))
    watched.page()
    watched.send(play("s", 2, 0, a=1))
    watched.wait(30)
    survey = watched.parts[0].survey(watched.engines[0])
    assert watched.page_now().value("learned_rounds") == 1
    watched.parts[0].publish(survey)
    assert watched.page().value("learned_rounds") == 2


def test_series_stay_under_10000_whatever_the_streams_and_experts():
    watched = Watched(groups=[{"match": f"{digit}*"} for digit in range(10)])
    forecast = {level: level for level in (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975)}
    for number in range(400):
        names = [f"{number}-{seat}" for seat in range(20)]
        watched.send(play(str(number), 0, 0, **dict.fromkeys(names, forecast)))
        watched.send(play(str(number), 1, 0, **{names[-1]: forecast}))
    watched.parts[0].committed(Counts(missing=Counter(map(str, range(5000)))), 0, [])
    counts = Counter(one.name for one in watched.page().samples)
    assert counts.total() < 10_000
    assert counts["blendcast_regret"] == 200
    assert counts["blendcast_expert_weight"] == MAX_STREAM_EXPERTS
    assert counts["blendcast_group_expert_streams"] == MAX_GROUP_EXPERTS


def test_short_of_places_a_stream_shows_its_best_expert_and_then_the_heaviest(monkeypatch):
    monkeypatch.setattr("blendcast.metrics.catalogue.MAX_STREAM_EXPERTS", 2)
    watched = Watched(eta=1e-6, prior={"light": 2, "heavy": 9, "best": 1})
    watched.send(play("s", 0, 0, light=1, heavy=1, best=0))
    assert watched.page().by("expert", "expert_weight").keys() == {"best", "heavy"}


def test_every_metric_of_the_catalogue_is_exported_with_its_labels():
    watched = Watched(rule="auto", experts=["a", "b", "c"])
    forecast = {0.25: -1, 0.75: 1}
    outlier = {0.25: 1e9, 0.75: 2e9}
    watched.send(play("s", 0, 0, 1, a=forecast, b=forecast, c=outlier) + play("s", 1, 0, 1, a=forecast))
    exported = {one.name.removesuffix("_count"): set(one.labels) for one in watched.page().samples}
    assert {one.name: exported.get(one.name) for one in CATALOGUE} == {
        one.name: set(one.labels) for one in CATALOGUE
    }


def test_counters_start_at_zero_so_that_their_first_rise_is_seen():
    watched = Watched()
    watched.send(play("s", 0, 0, a=1) + play("s", 1, 0, a="x"))
    page = watched.page()
    assert page.by("reason", "rejected_total").items() >= {"late": 0, "bad_value": 1}.items()
    assert page.by("expert", "expert_missing_total") == {"a": 0}


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_stay_text(name):
    watched = Watched()
    watched.send(play(name, 1, 0, name, **{name: 1}))
    page = watched.page()
    assert page.by("expert", "expert_weight", stream=name, horizon=name) == {name: 1}
    assert page.value("ready") == 1


def test_odd_names_cannot_steer_the_demos_terminal():
    watched = Watched()
    for name in ODD_NAMES:
        watched.send(play(name, 1, 0, **{name: 1}))
    watched.page()
    console = Console(width=200, record=True)
    console.print(view.draw(render(watched.monitor).decode(), ""))
    shown = console.export_text()
    assert all(line.isprintable() for line in shown.split("\n"))
    assert all(text in shown for text in ("[bold]$job", "\\x1b[2J", "负荷/北京"))


def test_half_a_character_in_one_name_spoils_no_scrape():
    watched = Watched()
    watched.send(play("\ud83d", 1, 0, a=1) + play("s", 1, 0, **{"\ud83d": 1}) + play("fine", 1, 0, a=1))
    assert watched.page().value("loss", stream="fine", predictor="blend") == 1


def test_the_largest_values_spoil_no_scrape():
    watched = Watched()
    for size in (1e100, 1e150, 1e154, 1e308):
        watched.send(season(str(size), 3, a=size, b=-size / 2))
    watched.send(play("fine", 1, 0, a=1))
    assert watched.page().value("loss", stream="fine", predictor="blend") == 1
