"""The connection to a Redis Cluster."""

import random
import threading
import time
from contextlib import suppress
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, MovedError

from nextpick.storage.health import CircuitBreaker
from nextpick.storage.redis.connection import RedisConnection, Route
from nextpick.storage.redis.node import (
    Address,
    Node,
    RedisCommand,
    Session,
    pop_address,
    translate_url_errors,
    url_options,
)

NODE_TIMEOUT_SHARE = 2 / 3
"""The share of the write timeout that one node is given to answer.

A write that meets a frozen node then ends before the caller sends it again.
"""

TOPOLOGY_MAX_AGE_SECONDS = 10.0
"""The topology is reloaded this often, so that new replicas are known before they are needed."""


class RedisClusterConnection(RedisConnection):
    """A connection to a Redis Cluster, whose calls keep to their timeouts during a failover.

    It does not use redis-py's cluster client. That one blocks its caller while it looks for a new
    primary, and cannot send WAIT on the connection of a redirected write.
    """

    def __init__(self, url: str, breaker: CircuitBreaker) -> None:
        scheme, _, rest = url.replace("+cluster://", "://", 1).partition("://")
        seed_options = _parse_node_options(scheme, rest)
        self._seeds = [pop_address(options) for options in seed_options]
        self._options = seed_options[0]
        super().__init__(self._seeds[0], self._options, breaker)
        timeouts = breaker.timeouts
        self._timeouts = timeouts._replace(write=NODE_TIMEOUT_SHARE * timeouts.write)
        self._nodes: dict[Address, Node] = {}
        self._members: set[Address] = set()
        """The primaries and replicas of the last topology."""
        self._slot_owners: list[Node | None] = []
        self._next_reload = 0.0
        self._reloading = threading.Thread()

    def close(self) -> None:
        for node in list(self._nodes.values()):
            node.close()

    def _primaries(self, fresh: bool = False) -> list[Node]:
        if fresh:
            self._load_topology()
        return [node for node in set(self._current_owners(quick=False)) if node]

    def _route(self, command: RedisCommand, quick: bool) -> Route:
        key = command[3] if command[0] == "EVAL" else command[1]
        slot = key_slot(key.encode() if isinstance(key, str) else key)
        owner = self._current_owners(quick)[slot]
        if owner is None:
            raise redis.RedisError(f"No node of the cluster serves slot {slot}")
        return Route(owner)

    def _redirect(self, error: redis.ResponseError, node: Node) -> Route | None:
        if not isinstance(error, AskError):  # MovedError is a subclass of it.
            return None
        target = self._node_at(Address(error.host or node.address.host, error.port))
        if isinstance(error, MovedError):
            self._slot_owners[error.slot_id] = target
            return Route(target)
        return Route(target, is_asking=True)

    def _after_failure(self) -> None:
        if self._slot_owners:
            self._reload_in_background()

    def _current_owners(self, quick: bool) -> list[Node | None]:
        """Return each slot's primary. Only the first call waits for the cluster."""
        if not self._slot_owners:
            self._load_topology(quick)
        elif time.monotonic() > self._next_reload:
            self._reload_in_background()
        return self._slot_owners

    def _reload_in_background(self) -> None:
        def reload() -> None:
            with suppress(redis.RedisError, TimeoutError):
                self._load_topology()

        self._next_reload = time.monotonic() + TOPOLOGY_MAX_AGE_SECONDS
        if not self._reloading.is_alive():
            thread = threading.Thread(target=reload, daemon=True)
            thread.start()
            self._reloading = thread

    def _load_topology(self, quick: bool = False) -> None:
        """Ask any node that answers which node has which slots.

        The URL's nodes may all be gone by now, so every known node is a candidate. The order is
        random, so that a node which is cut off from the others is not believed for ever.
        """
        candidates = list(self._members.union(self._seeds))
        random.shuffle(candidates)
        failure: Exception = redis.RedisError("The cluster has no slots")
        for address in candidates:
            try:
                with Session(quick) as session:
                    slot_ranges = session.call(self._node_at(address), "CLUSTER", "SLOTS")
            except (redis.RedisError, TimeoutError) as error:
                failure = error
                continue
            if slot_ranges:
                self._set_topology(slot_ranges, default_host=address.host)
                return
        raise failure

    def _set_topology(self, slot_ranges: list[Any], default_host: str) -> None:
        """Take over a reply of CLUSTER SLOTS. An empty host in it means the node that was asked."""
        owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        members = set()
        for first, last, *servers in slot_ranges:
            addresses = [
                Address(host.decode() if host else default_host, port) for host, port, *_ in servers
            ]
            members.update(addresses)
            owners[first : last + 1] = [self._node_at(addresses[0])] * (last + 1 - first)
        for address in self._members - members:
            self._nodes.pop(address, None)
        self._members = members
        self._slot_owners = owners
        self._next_reload = time.monotonic() + TOPOLOGY_MAX_AGE_SECONDS

    def _node_at(self, address: Address) -> Node:
        return self._nodes.get(address) or self._nodes.setdefault(
            address, Node(address, self._options, self._timeouts)
        )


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
