"""The connection to a Redis Cluster."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from redis import RedisError, exceptions
from redis.cluster import ClusterNode, RedisCluster

from nextpick.storage.base import STORE_BATCH_SIZE
from nextpick.storage.health import CircuitBreaker
from nextpick.storage.redis.connection import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    MAX_CONNECTIONS,
    RedisCommand,
    RedisConnection,
    client_options,
    translate_url_errors,
    url_options,
)

REDIRECT_ERRORS = (exceptions.AskError, exceptions.MovedError, exceptions.TryAgainError)
NODE_TIMEOUT_SHARE = 2 / 3
"""The share of the write timeout that one node is given to answer.

A write that meets a frozen node then ends before the caller sends it again.
"""


class RedisClusterConnection(RedisConnection):
    """A connection to a Redis Cluster, whose calls keep to their timeouts during a failover.

    redis-py blocks its caller while it looks for the new primary, so calls are made in threads.
    Its pipelines would also resend each command that timed out, one after the other, so this class
    turns their retries off and follows redirects itself.
    """

    def __init__(self, url: str, breaker: CircuitBreaker) -> None:
        scheme, _, rest = url.replace("+cluster://", "://", 1).partition("://")
        nodes = _parse_node_options(scheme, rest)
        self._seeds = []
        for node in nodes:
            host = node.pop("host", DEFAULT_HOST)
            port = node.pop("port", DEFAULT_PORT)
            self._seeds.append((host, port))
        self._timeouts = breaker.timeouts
        self._options: dict[str, Any] = (
            nodes[0]
            | client_options(NODE_TIMEOUT_SHARE * self._timeouts.write)
            | {"ssl": scheme == "rediss"}
        )
        del self._options["connection_class"]
        first_host, first_port = self._seeds[0]
        super().__init__(f"{first_host}:{first_port}", self._options, breaker)
        self._inherited_clients: list[Any] = []
        self._reset_client()
        _open_connections.add(self)

    def after_fork_in_child(self) -> None:
        """Start afresh in a forked child.

        The parent's client is kept but never used. Freeing it would take locks that may be held by
        a thread which the child does not have.
        """
        self._inherited_clients.append(self._cluster)
        self._reset_client()

    def _reset_client(self) -> None:
        self._cluster: Any = None
        self._threads = ThreadPoolExecutor(MAX_CONNECTIONS)
        self._connect_lock = threading.Lock()
        self._topology_refresh: Future[None] | None = None

    def close(self) -> None:
        _open_connections.discard(self)
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._cluster is not None:
            self._cluster.close()

    def _send(self, commands: Iterable[RedisCommand], quick: bool) -> list[Any]:
        timeout = self._timeouts.read if quick else self._timeouts.write
        future = self._threads.submit(self._run_pipeline, list(commands))
        try:
            return future.result(timeout)
        except BaseException:
            future.cancel()
            self._refresh_topology()
            raise

    def _scan(self, pattern: str) -> Iterable[bytes]:
        return list(self._client().scan_iter(pattern, count=STORE_BATCH_SIZE))

    def _run_pipeline(self, commands: list[RedisCommand]) -> list[Any]:
        client = self._client()
        with client.pipeline() as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            queue = pipeline._execution_strategy.command_queue
            replies = pipeline.send_cluster_commands(
                queue, raise_on_error=False, allow_redirections=False
            )
        for index, reply in enumerate(replies):
            if isinstance(reply, REDIRECT_ERRORS):
                replies[index] = client.execute_command(*commands[index])
            elif isinstance(reply, Exception):
                raise reply
        return list(replies)

    def _client(self) -> Any:
        """Return the client, which is created on first use because that contacts the cluster."""
        if self._cluster is None:
            if not self._connect_lock.acquire(timeout=self._timeouts.write):
                raise TimeoutError
            try:
                if self._cluster is None:
                    self._cluster = RedisCluster(
                        startup_nodes=[ClusterNode(*seed) for seed in self._seeds],  # type: ignore[no-untyped-call]
                        require_full_coverage=False,
                        dynamic_startup_nodes=False,
                        **self._options,
                    )
            finally:
                self._connect_lock.release()
        return self._cluster

    def _refresh_topology(self) -> None:
        """Reload which node has which keys, in the background, unless that is under way."""

        def reload() -> None:
            with suppress(RedisError, exceptions.RedisClusterException):
                self._cluster.nodes_manager.initialize()

        is_idle = self._topology_refresh is None or self._topology_refresh.done()
        if self._cluster is not None and is_idle:
            self._topology_refresh = self._threads.submit(reload)


def _parse_node_options(scheme: str, url_rest: str) -> list[dict[str, Any]]:
    """Return the connection options of each host in `[CREDENTIALS@]HOST,HOST[?QUERY]`."""
    credentials, at_sign, hosts_and_query = url_rest.rpartition("@")
    hosts, question_mark, query = hosts_and_query.partition("?")
    with translate_url_errors():
        nodes = [
            url_options(f"{scheme}://{credentials}{at_sign}{host}{question_mark}{query}")
            for host in hosts.split(",")
        ]
        for node in nodes:
            database = node.pop("db", 0)
            if database:
                raise ValueError("a cluster has one database")
    return nodes


_open_connections = WeakSet[RedisClusterConnection]()


def _after_fork_in_child() -> None:
    for connection in _open_connections:
        connection.after_fork_in_child()


os.register_at_fork(after_in_child=_after_fork_in_child)
