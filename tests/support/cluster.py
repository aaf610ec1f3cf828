"""A Redis Cluster on loopback: three primaries, each with a replica."""

import subprocess
from contextlib import ExitStack

from tests.support.processes import RedisServer, free_port, wait_until

NODE_TIMEOUT_MS = 2000


class Cluster(ExitStack):
    def __init__(self, folder, *options):
        super().__init__()
        self._folder, self._options = folder, options

    def __enter__(self):
        with ExitStack() as starting:
            self.nodes = [starting.enter_context(self._node(place)) for place in range(6)]
            addresses = [f"127.0.0.1:{node.port}" for node in self.nodes]
            create = ["redis-cli", "--cluster", "create", *addresses, "--cluster-replicas", "1"]
            subprocess.run([*create, "--cluster-yes"], check=True, capture_output=True)
            wait_until(lambda: all(map(self._is_settled, self.nodes)))
            self.push(starting.pop_all())
        self.url = f"redis+cluster://{','.join(addresses[:3])}"
        return self

    def primaries(self):
        alive = (node for node in self.nodes if node.process.poll() is None)
        return [node for node in alive if node.client.info("replication")["role"] == "master"]

    def replica_of(self, primary):
        port = primary.client.info("replication")["slave0"]["port"]
        return next(node for node in self.nodes if node.port == port)

    def _node(self, place):
        (folder := self._folder / f"node-{place}").mkdir()
        return RedisServer(
            folder,
            *("--cluster-enabled", "yes", "--cluster-port", str(free_port())),
            *("--cluster-node-timeout", str(NODE_TIMEOUT_MS), "--repl-diskless-sync-delay", "0"),
            *self._options,
        )

    def _is_settled(self, node):
        state, own = node.client.cluster("nodes").values(), node.client.info("replication")
        replicas = sum("slave" in each["flags"] for each in state)
        linked = own.get("master_link_status", "up") == "up"
        return node.client.cluster("info")["cluster_state"] == "ok" and replicas == 3 and linked
