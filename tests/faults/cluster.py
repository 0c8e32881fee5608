"""Real brokers that a test may kill or isolate, each with a listener that clients reach through a proxy."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager

from blendcast.local.broker import SMALL_JVM, Broker, free_port
from tests.faults.peer_network import Listener, PeerNetwork
from tests.faults.proxy import Proxy

_PROXIED_LISTENERS = ("PROXIED", *Listener)


class Cluster:
    """`size` nodes, each a broker and a controller. A broker's index in `brokers` is its node id."""

    def __init__(self, size):
        self._listen_ports = [
            {name: free_port() for name in ("PLAINTEXT", *_PROXIED_LISTENERS)} for _ in range(size)
        ]
        self._proxy_ports = [{name: free_port() for name in _PROXIED_LISTENERS} for _ in range(size)]
        self.brokers = []
        for node_id, ports in enumerate(self._listen_ports):
            broker = Broker(
                self._create_properties(node_id),
                format_options=(),
                port=ports["PLAINTEXT"],
                cluster_id=self.brokers[0].cluster_id if self.brokers else None,
                # These brokers restart too often to gain from the optimizing compiler.
                jvm_options=(*SMALL_JVM, "-XX:TieredStopAtLevel=1"),
            )
            self.brokers.append(broker)
        self.bootstrap = ",".join(broker.bootstrap for broker in self.brokers)
        self.proxy_bootstrap = ",".join(f"127.0.0.1:{ports['PROXIED']}" for ports in self._proxy_ports)

    def __enter__(self):
        self.network = PeerNetwork()
        try:
            for node_id, ports in enumerate(self._proxy_ports):
                for listener in Listener:
                    self.network.add_route(
                        node_id, listener, ports[listener], self._listen_ports[node_id][listener]
                    )
            with ThreadPoolExecutor() as executor:
                list(executor.map(Broker.start, self.brokers))
            for broker in self.brokers:
                broker.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for broker in self.brokers:
            broker.remove()
        self.network.close()

    @asynccontextmanager
    async def start_proxy(self):
        async with aclosing(Proxy()) as proxy:
            for proxy_ports, listen_ports in zip(self._proxy_ports, self._listen_ports, strict=True):
                await proxy.listen(proxy_ports["PROXIED"], listen_ports["PROXIED"])
            yield proxy

    @asynccontextmanager
    async def stop_broker(self, broker):
        """Kill `broker` with SIGKILL, and start it on its old data afterwards."""
        broker.kill()
        try:
            yield
        finally:
            await asyncio.to_thread(broker.start)
            await asyncio.to_thread(broker.wait_until_ready)

    def _create_properties(self, node_id):
        size = len(self._listen_ports)
        listen_ports = self._listen_ports[node_id]
        voters = (
            f"{voter_id}@127.0.0.1:{ports['CONTROLLER']}" for voter_id, ports in enumerate(self._proxy_ports)
        )
        return {
            "node.id": node_id,
            "listeners": _format_listeners(listen_ports),
            "advertised.listeners": _format_listeners(listen_ports | self._proxy_ports[node_id]),
            "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in listen_ports),
            "inter.broker.listener.name": Listener.INTERNAL,
            "controller.quorum.bootstrap.servers": "",
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": size,
            "offsets.topic.replication.factor": size,
            "transaction.state.log.replication.factor": size,
            "transaction.state.log.num.partitions": size,
            "min.insync.replicas": size // 2 + 1,
            "transaction.state.log.min.isr": size // 2 + 1,
            # Short intervals, so that the cluster reacts to a fault within seconds.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "replica.lag.time.max.ms": 3000,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "quota.window.num": 2,
            "log.cleaner.backoff.ms": 2000,
        }


def _format_listeners(ports):
    return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
