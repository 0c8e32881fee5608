"""A short campaign, and proof that its audit can fail. `make campaign` runs the long one."""

import pytest

from tests.faults import fault_injection
from tests.faults.campaign import run_campaign

SHORT_SCHEDULE = [
    "kill before commit",
    "delay a commit",
    "kill after commit",
    "pause before send",
    "drop a send's response",
    "kill after loading",
    "reject sends to blends",
    "throttle fetches",
    "close connections",
    "drop a commit's response",
    "start four workers",
    "kill",
    "restart a broker",
]


async def test_no_blend_is_lost_duplicated_or_changed(cluster):
    async with run_campaign(cluster, seed=1) as campaign:
        for name in SHORT_SCHEDULE:
            await campaign.inject_fault(name)

    reasons = {blend["reason"] for blend in await campaign.deployment.read("blends")}
    assert reasons == {"complete", "deadline", "outcome", "revised"}
    assert campaign.audit_totals.rejected > 0


@pytest.mark.parametrize(
    ("mutation", "fault_name"),
    [
        (fault_injection.disable_fencing, "pause before send"),
        (fault_injection.disable_send_check, "reject sends to blends"),
    ],
)
async def test_audit_fails_when_a_guard_is_disabled(cluster, mutation, fault_name):
    with pytest.raises(AssertionError, match=r"the blends of .* differ"):
        async with run_campaign(
            cluster, seed=1, worker_count=2, partition_count=1, mutation=mutation
        ) as campaign:
            # A fault can hit a transaction that holds no blend, which changes no output.
            for _ in range(4):
                await campaign.inject_fault(fault_name)
                await campaign.wait_for_recovery()
