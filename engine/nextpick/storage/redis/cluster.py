"""Talking to a Redis Cluster."""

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
    MAX_CONNECTIONS,
    RedisCommand,
    RedisConnection,
    client_options,
    translate_url_errors,
    url_options,
)

REDIRECT_ERRORS = (exceptions.AskError, exceptions.MovedError, exceptions.TryAgainError)
NODE_TIMEOUT_SHARE = 2 / 3
"""Of a write's timeout, so that one which meets a frozen node ends before it is sent again."""


class RedisClusterConnection(RedisConnection):
    """redis-py looks for the new primary on the caller's time, so calls are made in threads.

    Its pipelines would also send each command that timed out again, one after the other.
    """

    def __init__(self, url: str, breaker: CircuitBreaker) -> None:
        scheme, _, rest = url.replace("+cluster://", "://", 1).partition("://")
        user, at, rest = rest.rpartition("@")
        hosts, mark, query = rest.partition("?")
        with translate_url_errors():
            nodes = [
                url_options(f"{scheme}://{user}{at}{host}{mark}{query}")
                for host in hosts.split(",")
            ]
            if any(node.pop("db", 0) for node in nodes):
                raise ValueError("a cluster has one database")
        self._seeds = [(node.pop("host", "localhost"), node.pop("port", 6379)) for node in nodes]
        self._timeouts = breaker.timeouts
        self._options: dict[str, Any] = (
            nodes[0]
            | client_options(NODE_TIMEOUT_SHARE * self._timeouts.write)
            | {"ssl": scheme == "rediss"}
        )
        del self._options["connection_class"]
        super().__init__("{}:{}".format(*self._seeds[0]), self._options, breaker)
        self._parents_clients: list[Any] = []
        self._start_unconnected()
        _open_links.add(self)

    def after_fork_in_child(self) -> None:
        """Keep the parent's client unused. Freeing it takes locks that a lost thread may hold."""
        self._parents_clients.append(self._cluster)
        self._start_unconnected()

    def _start_unconnected(self) -> None:
        self._cluster: Any = None
        self._threads = ThreadPoolExecutor(MAX_CONNECTIONS)
        self._starting = threading.Lock()
        self._refreshing: Future[None] | None = None

    def close(self) -> None:
        _open_links.discard(self)
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._cluster is not None:
            self._cluster.close()

    def _send(self, commands: Iterable[RedisCommand], quick: bool) -> list[Any]:
        call = self._threads.submit(self._pipeline, list(commands))
        try:
            return call.result(self._timeouts.read if quick else self._timeouts.write)
        except BaseException:
            call.cancel()
            self._refresh()
            raise

    def _scan(self, pattern: str) -> Iterable[bytes]:
        return list(self._client().scan_iter(pattern, count=STORE_BATCH_SIZE))

    def _pipeline(self, commands: list[RedisCommand]) -> list[Any]:
        client = self._client()
        with client.pipeline() as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            queue = pipeline._execution_strategy.command_queue
            replies = pipeline.send_cluster_commands(queue, False, allow_redirections=False)
        for place, reply in enumerate(replies):
            if isinstance(reply, REDIRECT_ERRORS):
                replies[place] = client.execute_command(*commands[place])
            elif isinstance(reply, Exception):
                raise reply
        return list(replies)

    def _client(self) -> Any:
        """Making one needs an answer from the cluster."""
        if self._cluster is None:
            if not self._starting.acquire(timeout=self._timeouts.write):
                raise TimeoutError
            try:
                self._cluster = self._cluster or RedisCluster(
                    startup_nodes=[ClusterNode(*seed) for seed in self._seeds],  # type: ignore[no-untyped-call]
                    require_full_coverage=False,
                    dynamic_startup_nodes=False,
                    **self._options,
                )
            finally:
                self._starting.release()
        return self._cluster

    def _refresh(self) -> None:
        def ask() -> None:
            with suppress(RedisError, exceptions.RedisClusterException):
                self._cluster.nodes_manager.initialize()

        if self._cluster is not None and (self._refreshing is None or self._refreshing.done()):
            self._refreshing = self._threads.submit(ask)


_open_links = WeakSet[RedisClusterConnection]()


def _after_fork_in_child() -> None:
    for connection in _open_links:
        connection.after_fork_in_child()


os.register_at_fork(after_in_child=_after_fork_in_child)
