import asyncio
import json
import runpy
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

from blendcast.api import replay
from blendcast.kafka import topics
from blendcast.settings import load_settings
from blendcast.worker import manager
from tests.examples.pages import blocks, run_line


@asynccontextmanager
async def serving(deployment, example):
    settings = load_settings(
        Path("examples", example, "blendcast.toml"), kafka=deployment.fields, metrics={"port": 0}
    )
    await topics.prepare_topics(deployment.kafka)
    stop = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(manager.serve(settings, stop))
        try:
            yield
        finally:
            stop.set()


async def test_a_month_of_day_ahead_jobs_gets_one_blend_an_hour(deployment, shell):
    for line in blocks("tutorial.md", "sh", deployment, "Day-ahead")[0].splitlines():
        await run_line(shell, line)

    blends = [json.loads(line) for line in Path("blends.jsonl").read_text().splitlines()]
    assert len({blend["round"] for blend in blends}) == len(blends) == 672
    incomplete = Counter((b["round"][:10], b["reason"], *b["missing"]) for b in blends if "missing" in b)
    assert incomplete == {("2027-02-10", "deadline", "network"): 24}
    result = replay("month.jsonl", config="examples/day_ahead/blendcast.toml")
    assert result.rejections.counts == {"late": 48}
    assert result.relative(result.rules[0]) < 0.9


async def test_day_ahead_jobs_are_blended_once_the_last_has_reported(deployment, monkeypatch):
    for name, value in deployment.variables.items():
        monkeypatch.setenv(name, value)
    published = []
    async with serving(deployment, "day_ahead"):
        for line in blocks("tutorial.md", "sh", deployment, "Day-ahead")[1].splitlines():
            _, script, *words = line.split()
            await asyncio.to_thread(runpy.run_path(script)["main"], *words)
            await deployment.wait_until_caught_up()
            published.append(Counter(blend["reason"] for blend in await deployment.read("blends")))
    assert published == [{}, {}, {"complete": 24}, {"complete": 24}]


async def test_each_request_gets_one_blend_and_the_few_outcomes_find_the_best_model(deployment, shell):
    traffic, inspect = blocks("tutorial.md", "sh", deployment, "Thousands")[0].splitlines()
    async with serving(deployment, "requests"):
        await run_line(shell, traffic)
        blends = await deployment.read("blends", at_least=6000)
        await deployment.wait_until_caught_up()
    [track] = json.loads(await run_line(shell, f"{inspect} --json"))["horizons"]

    outcomes = sum(event["type"] == "outcome" for event in await deployment.read("input"))
    assert len({blend["round"] for blend in blends}) == len(await deployment.read("blends")) == 6000
    assert {tuple(blend.get("missing", ())) for blend in blends} == {(), ("net",)}
    assert 60 < outcomes == track["rounds"] < 180
    assert track["awaiting_outcome"]["count"] == 6000 - outcomes
    assert next(iter(track["experts"])) == "gbm"
    assert track["losses"]["blend"] < track["losses"]["mean"]
