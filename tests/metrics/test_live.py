"""A real worker's page."""

import asyncio

from blendcast.local.worker import WorkerProcess
from blendcast.util.waiting import wait_until
from tests.kafka.deployment import DeploymentFixture, outcome, prediction, rounds
from tests.metrics.watching import Page


async def test_counts_are_exact_and_learning_survives_a_kill(broker):
    site = DeploymentFixture(broker.bootstrap, session_timeout="1s")
    late, lost = prediction(0, a=7.0), outcome(99, 1.0)
    await site.send([*rounds(range(20)), late, lost, outcome(19, 19), prediction(20, a=1.0)])

    async def run_until_all_shows(rounds_blended):
        async def complete():
            page = Page(await asyncio.to_thread(worker.get, "/metrics"))
            shown = page.by(None, "learned_rounds"), page.by(None, "pending_rounds")
            blends = sum(page.by("reason", "blends_total").values())
            return shown == ({None: 20}, {None: 1}) and blends == rounds_blended and page

        variables = site.variables | {"BLENDCAST_WAIT": "100ms"}
        with WorkerProcess(broker.bootstrap, "--rule", "ewa", variables=variables) as worker:
            await asyncio.to_thread(worker.wait_until_ready)
            return await wait_until(complete)

    first = await run_until_all_shows(21)
    assert first.by("type", "events_total").items() >= {"prediction": 22, "outcome": 22}.items()
    assert first.by("reason", "blends_total") == {"complete": 19, "outcome": 1, "deadline": 1, "revised": 0}
    assert first.by("expert", "expert_missing_total") == {"a": 0, "b": 1}
    assert first.value("rejected_total", reason="after_outcome") == 1
    assert (first.value("unmatched_outcomes_total"), first.value("duplicates_total")) == (1, 1)
    assert (first.value("blend_latency_seconds_count"), first.value("lag_records")) == (21, 0)
    published = await site.read("blends")
    loss = sum((blend["value"] - blend["round"]) ** 2 for blend in published[:20])
    assert abs(first.value("loss", predictor="blend") - loss) < 1e-9

    second = await run_until_all_shows(0)
    assert second.value("events_total", type="prediction") == 0
    for label, name in [("predictor", "loss"), ("expert", "expert_weight"), ("predictor", "group_loss")]:
        assert second.by(label, name) == first.by(label, name)
