"""Acknowledging a write only once a replica has it, so that a failover cannot lose it.

Redis's WAIT covers what its own connection has written. A retried write may find its work done by
an attempt that no replica has confirmed. So each script whose success is acknowledged writes
something even then, and WAIT covers the earlier attempt too.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from nextpick.errors import StoreUnavailableError
from nextpick.storage.health import StoreTimeouts
from nextpick.storage.redis.node import Address, Node, RedisCommand, Session

REPLICAS_KEY = "nextpick:{shared}:replicas"
"""A hash of the primaries that have had a replica, by replication ID.

A value is empty while a replica keeps up. Otherwise it has the time in milliseconds since which
none has, and the replication offset that one must reach to count again. A server gets a new ID when
it restarts or is promoted, and after `repl-backlog-ttl` without a replica.
"""

WAIT_TIMEOUT_SHARE = 0.4
"""The share of the write timeout that a replica is given to confirm a write."""

READ_STATUS = ("INFO", "replication")

log = logging.getLogger("nextpick")


class UnconfirmedWriteError(StoreUnavailableError):
    """No replica has a write, which the primary may have stored nevertheless."""

    def __init__(self, primary: Address) -> None:
        super().__init__(
            f"No replica of the Redis primary at {primary} confirms writes, so a failover could "
            "lose this one. Try again."
        )


class ReplicaState(IntEnum):
    """What a primary's replicas mean for a write to it."""

    NONE = 0
    """It has had no replica, so a write is acknowledged at once."""
    IN_SYNC = 1
    """A write waits for a replica."""
    MISSING = 2
    """No replica keeps up and a failover may be under way, so a write is refused."""
    GIVEN_UP = 3
    """No failover has come, so a write is acknowledged at once."""


# Updates a primary's entry, and returns its ReplicaState. KEYS: REPLICAS_KEY. ARGV: the fields of
# PrimaryStatus, 1 if a write has just gone unconfirmed, and how many milliseconds MISSING lasts.
# A first replica counts only once it has confirmed something, since it may still be loading.
UPDATE_REPLICA_STATE = f"""#!lua flags=allow-oom
local id, offset = ARGV[1], ARGV[2]
local replica_offset, is_unconfirmed = tonumber(ARGV[3]), ARGV[4] == '1'
local seconds, microseconds = unpack(redis.call('TIME'))
local now = seconds * 1000 + math.floor(microseconds / 1000)
local entry = redis.call('HGET', KEYS[1], id)
local since, missed_offset = string.match(entry or '', '(%d+) (%d+)')
if not entry and not is_unconfirmed and replica_offset <= 0 then return {ReplicaState.NONE} end
if not is_unconfirmed and replica_offset >= tonumber(missed_offset or 0) then
    if entry ~= '' then redis.call('HSET', KEYS[1], id, '') end
    return {ReplicaState.IN_SYNC}
end
if not since then
    since = now
    redis.call('HSET', KEYS[1], id, string.format('%d %s', now, offset))
end
if math.abs(now - since) < tonumber(ARGV[5]) then return {ReplicaState.MISSING} end
return {ReplicaState.GIVEN_UP}
"""


class PrimaryStatus(NamedTuple):
    """What INFO says about a primary's replication."""

    replication_id: str
    offset: int
    replica_offset: int
    """The highest offset that a connected replica has confirmed, or -1 if none is connected."""


class ReplicaGuard:
    """Sends writes, and decides by each primary's `ReplicaState` whether to acknowledge them.

    The states are kept in Redis, so all workers agree on them and a restart changes nothing.
    """

    def __init__(self, run_script: Callable[..., Any], timeouts: StoreTimeouts) -> None:
        self._run_script = run_script
        self._wait_command = ("WAIT", 1, max(int(1000 * WAIT_TIMEOUT_SHARE * timeouts.write), 1))
        self._missing_ms = int(1000 * timeouts.missing_replica)
        self._states: dict[Address, ReplicaState] = {}
        self._replication_ids: dict[Address, str] = {}
        """The replication ID for which each state was read."""
        self._has_warned_of_info = False

    def write(
        self, session: Session, pipelines: Mapping[Node, Sequence[RedisCommand]]
    ) -> tuple[dict[Node, list[Any]], dict[Node, StoreUnavailableError]]:
        """Return the nodes' replies, and an error for each node that must not be acknowledged.

        A primary whose replica is known to be missing is sent nothing and has no replies. Otherwise
        each retry of an event without an ID would store it once more.
        """
        suspects = [n for n in pipelines if self._states.get(n.address) is ReplicaState.MISSING]
        states = self._read_states(session, suspects)
        refused = [node for node in suspects if states[node] is ReplicaState.MISSING]
        replies = session.exchange(
            {node: [*pipelines[node], READ_STATUS] for node in pipelines if node not in refused}
        )

        waiting = {}
        for node, node_replies in replies.items():
            info = node_replies.pop()
            state = ReplicaState.IN_SYNC
            if not self._is_still_in_sync(node, info):
                state = self._state_from(node, info)
            if state is ReplicaState.IN_SYNC:
                waiting[node] = info
            elif state is ReplicaState.MISSING or _is_replica(info):
                # A node that is a replica by now may have been demoted just after the write.
                refused.append(node)

        confirmations = session.exchange(dict.fromkeys(waiting, (self._wait_command,)))
        for node, (replica_count,) in confirmations.items():
            if isinstance(replica_count, Exception):
                raise replica_count
            if replica_count == 0:
                state = self._state_from(node, waiting[node], is_unconfirmed=True)
                if state is ReplicaState.MISSING:
                    refused.append(node)
        return replies, {node: UnconfirmedWriteError(node.address) for node in refused}

    def count_missing(self, session: Session, primaries: Iterable[Node]) -> int:
        """Update these primaries' states, and return how many have lost their replicas."""
        states = self._read_states(session, primaries).values()
        return sum(state >= ReplicaState.MISSING for state in states)

    def _read_states(self, session: Session, nodes: Iterable[Node]) -> dict[Node, ReplicaState]:
        replies = session.exchange(dict.fromkeys(nodes, (READ_STATUS,)))
        return {node: self._state_from(node, info) for node, (info,) in replies.items()}

    def _state_from(self, node: Node, info: Any, is_unconfirmed: bool = False) -> ReplicaState:
        """Return a node's state given its reply to INFO, and log any change that matters."""
        status = self._parse_status(node, info)
        if status is None:
            state = ReplicaState.NONE
        else:
            arguments = (*status, int(is_unconfirmed), self._missing_ms)
            state = ReplicaState(self._run_script(UPDATE_REPLICA_STATE, [REPLICAS_KEY], *arguments))
            self._replication_ids[node.address] = status.replication_id
        _log_change(node, self._states.get(node.address, ReplicaState.NONE), state)
        self._states[node.address] = state
        return state

    def _is_still_in_sync(self, node: Node, info: Any) -> bool:
        """Say whether a write can go straight to WAIT, without reading REPLICAS_KEY."""
        status = self._parse_status(node, info)
        return (
            status is not None
            and status.replica_offset >= 0
            and self._states.get(node.address) is ReplicaState.IN_SYNC
            and self._replication_ids[node.address] == status.replication_id
        )

    def _parse_status(self, node: Node, info: Any) -> PrimaryStatus | None:
        """Return a primary's status, or None if the node cannot have had a replica of its own."""
        if isinstance(info, Exception):
            if not self._has_warned_of_info:
                self._has_warned_of_info = True
                log.warning("Redis refuses INFO, so writes do not wait for a replica. Allow it.")
            return None
        if _is_replica(info):
            node.reconnect()
            return None
        if not info.get("repl_backlog_active"):
            return None
        replicas = [info.get(f"slave{index}", {}) for index in range(info["connected_slaves"])]
        offsets = [replica["offset"] for replica in replicas if replica.get("state") == "online"]
        return PrimaryStatus(
            str(info["master_replid"]), info["master_repl_offset"], max(offsets, default=-1)
        )


def _is_replica(info: Any) -> bool:
    return isinstance(info, dict) and info.get("role") == "slave"


def _log_change(node: Node, old: ReplicaState, new: ReplicaState) -> None:
    if new is old:
        return
    if new is ReplicaState.MISSING:
        log.warning("Redis at %s has lost its replica. Writes are refused for now.", node.address)
    elif new is ReplicaState.GIVEN_UP:
        log.error("Redis at %s has lost its replica. Writes go on without one.", node.address)
    elif new is ReplicaState.IN_SYNC and old is not ReplicaState.NONE:
        log.info("Redis at %s has a replica again", node.address)
