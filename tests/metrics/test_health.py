"""/healthz and /readyz, over HTTP."""

from http.client import HTTPConnection

import pytest

from blendcast.engine import Counts
from blendcast.errors import BlendcastError
from blendcast.metrics import serving
from blendcast.settings import Metrics
from tests.metrics.watching import Watched


class Probed(Watched):
    port = None

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", path)
        with connection.getresponse() as answer:
            return answer.status, answer.read().decode()

    def probes(self):
        """Whether it is healthy, and ready. The metrics must say the same."""
        green = tuple(self.get(path)[0] == 200 for path in ("/healthz", "/readyz"))
        assert green == (self.page_now().value("healthy"), self.page_now().value("ready"))
        return green


@pytest.fixture
def worker():
    probed = Probed()
    with serving(probed.monitor, Metrics(port=0)) as probed.port:
        yield probed


def test_an_idle_worker_is_ready_while_it_is_in_its_group(worker):
    worker.wait(3600)
    assert worker.probes() == (True, True)
    worker.monitor.joined = False
    assert worker.probes() == (True, False)
    assert worker.get("/readyz") == (503, "not in the consumer group\n")
    assert worker.get("/")[0] == 404


def test_a_long_restore_is_healthy_but_not_ready(worker):
    part = worker.monitor.claim(1)
    part.lag = 500
    worker.wait(900)
    assert worker.probes() == (True, False)
    assert worker.page_now().value("restoring_seconds") == 900
    part.restored()
    assert worker.probes() == (True, True)
    assert worker.page_now().value("restore_seconds_sum") == 900


def test_a_backlog_is_healthy_for_as_long_as_commits_go_on(worker):
    worker.parts[0].lag = 10**6
    for _ in range(3):
        worker.send([])
        worker.wait(59)
        assert worker.probes() == (True, True)
    worker.wait(2)
    assert worker.probes() == (False, False)
    assert "partition 0 is stalled" in worker.get("/healthz")[1]


def test_a_loop_of_failures_and_restores_is_a_stall(worker):
    for _ in range(8):
        assert worker.probes()[0]
        worker.parts[0].failed("could not commit")
        worker.parts[0].restoring()
        worker.wait(10)
    assert worker.probes() == (False, False)
    assert "last failure: could not commit" in worker.get("/healthz")[1]
    worker.parts[0].restored()
    assert worker.probes() == (True, True)


def test_a_long_restore_after_one_failure_is_not_cut_short(worker):
    worker.parts[0].failed()
    worker.parts[0].restoring()
    worker.wait(900)
    assert worker.probes() == (True, False)


def test_a_halted_partition_gives_its_cause(worker):
    worker.parts[0].halted("its input has expired")
    assert worker.get("/healthz") == (503, "partition 0 is halted: its input has expired\n")
    assert worker.page_now().by("state", "partition_state") == {"halted": 1}


def test_a_blocked_event_loop_is_noticed(worker):
    worker.now += 61
    assert worker.probes() == (False, False)


def test_latency_counts_each_blend(worker):
    worker.parts[0].committed(Counts(), 0.004, [(0.02, 3), (0.5, 1), (-1.0, 1)])
    buckets = worker.page_now().by("le", "blend_latency_seconds_bucket")
    assert [buckets[edge] for edge in ("0.01", "0.025", "0.25", "0.5", "+Inf")] == [1, 4, 4, 5, 5]


def test_a_port_in_use_is_named_with_the_fix(worker):
    with (
        pytest.raises(BlendcastError, match=f"127.0.0.1:{worker.port} .*--metrics-port"),
        serving(worker.monitor, Metrics(port=worker.port)),
    ):
        pass
