"""`inspect`, `rejected` and `schema`."""

import json

import jsonschema
import pytest

from blendcast import Blender
from blendcast.engine import Engine
from blendcast.worker import snapshots
from tests.admin.commands import ODD, is_text
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds


async def test_inspect_shows_what_the_worker_has_learned_and_waits_for(deployment, shell, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_DIRTY_SECONDS", 1e6)
    await deployment.process_events(rounds(range(5), ["s", "other"]), wait="1h")
    async with deployment.worker(wait="1h"):  # which leaves these changes to be read again
        await deployment.send([*rounds(range(5, 9)), prediction(9, a=1.0, b=2.0), prediction(10, a=1.0)])
        await deployment.wait_until_caught_up()
        view, text = await shell.json("inspect", "s"), await shell("inspect", "s")

    twin = Blender(rule="ewa")
    for event in rounds(range(9)):
        twin.predict(event["values"]) if "values" in event else twin.learn(event["value"])
    [track] = view["horizons"]
    assert (view["rule"], view["lag"], track["rounds"]) == ("ewa", 0, 9)
    assert {name: one["weight"] for name, one in track["experts"].items()} == twin.weights()
    assert track["regret"] == twin.scorecard().regret
    assert [(one["round"], one["missing"]) for one in track["open"]["oldest"]] == [(10, ["b"])]
    assert [one["round"] for one in track["awaiting_outcome"]["oldest"]] == [9]
    assert f"{twin.weights()['a']:.3f}" in text
    assert "Open rounds: 1." in text


async def test_inspect_shows_each_horizon_and_limits_its_rounds(deployment, shell):
    values = {"a": {"0.1": 0.0, "0.9": 2.0}, "b": {"0.1": 1.0, "0.9": 5.0}}
    events = [prediction(n, **values) | {"horizon": horizon} for n in range(100) for horizon in (1, 2)]
    await deployment.process_events([*events, outcome(0, 1.0)], experts=["a", "b"])

    tracks = (await shell.json("inspect", "s", "--limit", 2))["horizons"]
    assert [(track["horizon"], track["coverage"]) for track in tracks] == [(1, {"0.8": 1}), (2, {"0.8": 1})]
    assert (tracks[0]["awaiting_outcome"]["count"], len(tracks[0]["awaiting_outcome"]["oldest"])) == (99, 2)
    assert "100.0% in the 80%" in await shell("inspect", "s")


async def test_inspect_shows_the_too_old_boundary_and_the_unmatched_outcomes(deployment, shell):
    events = [*rounds(range(10)), outcome(100, 1.0), outcome(101, 1.0), *rounds([0], ["new"])]
    await deployment.process_events(events, remember=4)

    view = await shell.json("inspect", "s")
    assert (view["too_old_before"], view["unmatched_outcomes"]) == ([6], 2)
    text = await shell("inspect", "s")
    assert "too_old: rounds before 6" in text
    assert "matched no prediction: 2" in text
    view = await shell.json("inspect", "new")
    assert (view["too_old_before"], view["unmatched_outcomes"]) == ([], 0)


async def test_streams_are_sorted_by_regret_and_a_misspelled_name_gets_a_suggestion(broker, shell):
    deployment = shell.deployment = DeploymentFixture(broker.bootstrap, partitions=2)
    even = [prediction(0, "load/even", a=1.0, b=1.0), outcome(0, 0.0, "load/even")]
    await deployment.process_events([*rounds(range(3), ["load/paris", "price/1"]), *even])

    listed = await shell.json("inspect", "--match", "load/*")
    assert [one["stream"] for one in listed["streams"]] == ["load/paris", "load/even"]
    assert "Streams: 3." in await shell("inspect")
    assert "did you mean 'load/paris'" in await shell.error("inspect", "load/Paris")


async def test_control_characters_in_names_are_escaped(deployment, shell):
    events = [prediction(n, ODD, **{ODD: 1.0, "b": 2.0}) for n in (ODD, 2)]
    await deployment.process_events([*events, outcome(2, 1.0, ODD), events[1], prediction(3, ODD, b=1.0)])

    for words in (["inspect", ODD], ["inspect"], ["rejected"]):
        text = await shell(*words)
        assert 'l\'été "東京"\\n\\x1b[31m$(x) [b]*' in text
        assert is_text(text)
        assert is_text(await shell(*words, "--json"))
    assert ODD in (await shell.json("inspect", ODD))["horizons"][0]["experts"]


async def test_rejected_records_are_counted_by_reason(deployment, shell):
    await deployment.process_events()
    assert "holds no records" in await shell("rejected")
    await deployment.produce("input", b"\xff\x1b[2J" + b"x" * 1000)
    await deployment.produce("rejected", b"a stranger's record")
    late = [prediction(0, stream, a=float(n)) for n, stream in enumerate("ssst")]
    await deployment.process_events([*rounds([0], "st"), *late])

    first, second = (await shell.json("rejected", "--limit", 2))["reasons"]
    assert (first["reason"], first["count"], first["streams"]) == ("after_outcome", 4, {"s": 3, "t": 1})
    assert [json.loads(one["text"]) for one in first["latest"]] == [late[3], late[2]]
    assert (second["reason"], second["latest"][0]["offset"]) == ("bad_json", 0)
    text = await shell("rejected", "--reason", "bad_json", "--since", "1h")
    assert "(1,005 bytes)" in text
    assert "after_outcome" not in text
    assert is_text(text)
    assert "after_outcome: 1," in await shell("rejected", "--stream", "t")
    await deployment.process_events([prediction(1, "u", a=float("nan"))])
    assert "bad_value: 1, most in u" in await shell("rejected", "--stream", "u")
    assert "no such records" in await shell("rejected", "--since", "2999-01-01")
    assert "takes one of" in await shell.error("rejected", "--reason", "tardy")


@pytest.mark.parametrize(
    ("record", "is_valid"),
    [
        (prediction("2027-01-03T10:00Z", a=1, b=None) | {"source": "unknown fields are fine"}, True),
        ([prediction(1, a={"0.1": 1.0}) | {"horizon": 1}, outcome(1, 2.0), {"type": "tick"}], True),
        ({"type": "prediction", "stream": "s", "round": 1, "expert": "a", "value": None}, True),
        ({"type": "mute", "stream": "s", "expert": "a"}, True),
        ({"type": "prediction", "stream": "s", "round": 1, "expert": "a"}, False),
        (prediction(1), False),
        (prediction(1, a="1.0"), False),
        (prediction(1, "", a=1.0), False),
        (prediction("x" * 300, a=1.0), False),
        (outcome(1, None), False),
        (outcome(1, 2.0) | {"horizon": 1}, False),
        (outcome(1, 2.0) | {"horizon": None}, True),
        ({"type": "forecast"}, False),
    ],
)
async def test_the_schema_and_the_engine_agree(shell, record, is_valid):
    schema = json.loads(await shell("schema"))
    assert jsonschema.Draft202012Validator(schema).is_valid(record) == is_valid
    assert (not Engine().process_records([json.dumps(record).encode()])) == is_valid


async def test_output_records_match_their_schemas(deployment, shell):
    quantiles = [prediction(0, "q", a={"0.5": 1.0}), outcome(0, 1.0, "q")]
    await deployment.process_events([*rounds([0]), *quantiles, prediction(0, a=1.0)])
    for topic in ("blends", "rejected"):
        for message in await deployment.read(topic, at_least=1):
            jsonschema.validate(message, json.loads(await shell("schema", topic)))
