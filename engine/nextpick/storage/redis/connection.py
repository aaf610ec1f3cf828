"""The connection to Redis: routing commands, following redirects and translating errors."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import redis
from redis.exceptions import ReadOnlyError, TryAgainError

from nextpick.errors import StoreUnavailableError
from nextpick.storage.base import STORE_BATCH_SIZE
from nextpick.storage.health import CircuitBreaker
from nextpick.storage.redis.node import (
    Address,
    Node,
    RedisCommand,
    Session,
    pop_address,
    script_command,
    translate_url_errors,
    url_options,
)
from nextpick.storage.redis.replicas import ReplicaGuard

MAX_CAUSE_LENGTH = 200
"""How many of the last characters of a Redis error are quoted in our own message."""

MAX_REDIRECTS = 4

MOVING_SLOT_PAUSES = (0.005, 0.01, 0.02, 0.04)
"""The seconds between attempts at a command whose slot is moving. Most slots move within them."""


class SlotMovingError(StoreUnavailableError):
    """A command on several keys was not run, because a cluster is moving their slot.

    Redis runs such a command only if all of its keys exist on one of the two nodes. A command on
    one key is always run.
    """

    def __init__(self) -> None:
        super().__init__("Redis Cluster is moving this data to another node. Try again.")


class Route(NamedTuple):
    """Where to send a command."""

    node: Node
    is_asking: bool = False
    """Whether ASKING must come first, because the node is still importing the command's slot."""


class Outcome(NamedTuple):
    """What became of one command."""

    reply: Any = None
    error: StoreUnavailableError | None = None
    """A write that no replica has confirmed has both a reply and an error."""


class RedisConnection(ABC):
    """Sends commands to one Redis server or to a cluster. Failures raise StoreUnavailableError.

    A moving slot and a missing replica are not counted as failures of the store, since it still
    answers everything else.
    """

    def __init__(
        self, address: Address, options: Mapping[str, Any], breaker: CircuitBreaker
    ) -> None:
        self.address = str(address)
        self.database = options.get("db", 0)
        self._password = options.get("password")
        self._breaker = breaker
        self._replicas = ReplicaGuard(self.run_script, breaker.timeouts)

    def send(
        self, commands: Iterable[RedisCommand], quick: bool = False, replicated: bool = False
    ) -> list[Any]:
        """Send commands as `send_each` does, and return their replies or raise the first error."""
        outcomes = self.send_each(commands, quick, replicated)
        for outcome in outcomes:
            if outcome.error:
                raise outcome.error
        return [outcome.reply for outcome in outcomes]

    def send_each(
        self,
        commands: Iterable[RedisCommand],
        quick: bool = False,
        replicated: bool = False,
        wait_for_slots: bool = True,
    ) -> list[Outcome]:
        """Send commands in one round trip, and return what became of each.

        With `quick`, which is for the reads that a recommendation waits on, the read timeout
        applies. Otherwise the longer write timeout does. With `replicated`, a command succeeds
        only as `ReplicaGuard` allows. With `wait_for_slots`, a command whose slot is moving is
        sent a few more times before it gets a SlotMovingError.
        """
        all_commands = list(commands)
        with self._translating_errors():
            outcomes = self._deliver(all_commands, quick, replicated)
            for pause in MOVING_SLOT_PAUSES if wait_for_slots else ():
                moving = [
                    index
                    for index, outcome in enumerate(outcomes)
                    if isinstance(outcome.error, SlotMovingError)
                ]
                if not moving:
                    break
                time.sleep(pause)
                retried = self._deliver([all_commands[i] for i in moving], quick, replicated)
                for index, outcome in zip(moving, retried, strict=True):
                    outcomes[index] = outcome
        return outcomes

    def run_script(
        self, script: str, keys: Sequence[str], *arguments: Any, replicated: bool = False
    ) -> Any:
        """Run one Lua script, and return its reply."""
        return self.send([script_command(script, keys, *arguments)], replicated=replicated)[0]

    def scan_keys(self, pattern: str) -> list[bytes]:
        """Return each key that matches a pattern once, although SCAN may repeat a key."""
        keys = set()
        options = ("MATCH", pattern, "COUNT", STORE_BATCH_SIZE)
        with self._translating_errors(), Session() as session:
            for node in self._primaries(fresh=True):
                cursor = None
                while cursor != 0:
                    cursor, page = session.call(node, "SCAN", cursor or 0, *options)
                    keys.update(page)
        return list(keys)

    def count_missing_replicas(self) -> int:
        """Check every primary, and return how many have lost all their replicas."""
        with self._translating_errors(), Session() as session:
            return self._replicas.count_missing(session, self._primaries())

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _primaries(self, fresh: bool = False) -> list[Node]:
        """Return the nodes that hold the data. With `fresh`, do not rely on an earlier look-up."""

    @abstractmethod
    def _route(self, command: RedisCommand, quick: bool) -> Route:
        """Return where to send a command first."""

    @abstractmethod
    def _redirect(self, error: redis.ResponseError, node: Node) -> Route | None:
        """Return where to send a command that a node has refused, or None if nowhere."""

    @abstractmethod
    def _after_failure(self) -> None:
        """Start looking for a new primary, without waiting for the result."""

    def _deliver(
        self, commands: Sequence[RedisCommand], quick: bool, replicated: bool
    ) -> list[Outcome]:
        """Send each command to its node, and again wherever it is redirected."""
        outcomes = [Outcome()] * len(commands)
        routes = {index: self._route(command, quick) for index, command in enumerate(commands)}
        for redirects in range(MAX_REDIRECTS + 1):
            redirected = {}
            for index, outcome in self._send_round(commands, routes, quick, replicated).items():
                reply = outcome.reply
                if isinstance(reply, TryAgainError):
                    outcomes[index] = Outcome(error=SlotMovingError())
                elif isinstance(reply, redis.ResponseError):
                    route = self._redirect(reply, routes[index].node)
                    if route is None:
                        raise reply
                    if redirects == MAX_REDIRECTS and isinstance(reply, ReadOnlyError):
                        raise reply
                    # At the end of a slot's move, each node may briefly point to the other.
                    outcomes[index] = Outcome(error=SlotMovingError())
                    redirected[index] = route
                else:
                    outcomes[index] = outcome
            if not redirected:
                break
            routes = redirected
        return outcomes

    def _send_round(
        self,
        commands: Sequence[RedisCommand],
        routes: Mapping[int, Route],
        quick: bool,
        replicated: bool,
    ) -> dict[int, Outcome]:
        """Send the commands that have routes, with one pipeline for each node."""
        pipelines = defaultdict[Node, list[RedisCommand]](list)
        places = {}
        for index, (node, is_asking) in routes.items():
            if is_asking:
                pipelines[node].append(("ASKING",))
            places[index] = node, len(pipelines[node])
            pipelines[node].append(commands[index])
        with Session(quick) as session:
            if replicated:
                replies, errors = self._replicas.write(session, pipelines)
            else:
                replies = session.exchange(pipelines)
                errors = {}
        return {
            index: Outcome(replies[node][place] if node in replies else None, errors.get(node))
            for index, (node, place) in places.items()
        }

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        self._breaker.raise_if_failed_while_waiting()
        try:
            yield
        except (redis.RedisError, TimeoutError) as error:
            self._breaker.record_failure()
            self._after_failure()
            cause = str(error) or "Timeout"
            if self._password:
                # A server that does not know a command quotes its arguments.
                cause = cause.replace(self._password, "***")
            cause = cause[-MAX_CAUSE_LENGTH:].rstrip(".")
            raise StoreUnavailableError(
                f"Cannot use the Redis store at {self.address}: {cause}. "
                "Check that Redis 7 or later is running there, and check --store."
            ) from None


class RedisServerConnection(RedisConnection):
    """A connection to the single Redis server that an address leads to."""

    def __init__(self, url: str, breaker: CircuitBreaker) -> None:
        with translate_url_errors():
            options = url_options(url)
        address = pop_address(options)
        super().__init__(address, options, breaker)
        self._node = Node(address, options, breaker.timeouts)

    def close(self) -> None:
        self._node.close()

    def _primaries(self, fresh: bool = False) -> list[Node]:
        return [self._node]

    def _route(self, command: RedisCommand, quick: bool) -> Route:
        return Route(self._node)

    def _redirect(self, error: redis.ResponseError, node: Node) -> Route | None:
        """Send a write again on a new connection, if its server has become a replica."""
        if not isinstance(error, ReadOnlyError):
            return None
        node.reconnect()
        return Route(node)

    def _after_failure(self) -> None:
        """Do nothing: a connection that failed is closed, and the next one looks up the address."""
