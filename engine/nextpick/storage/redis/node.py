"""One Redis server: its URL, its pools of connections, and pipelines of commands to it."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from nextpick.errors import InputError
from nextpick.storage.health import StoreTimeouts

DEFAULT_HOST = "localhost"
DEFAULT_PORT = 6379
MAX_CONNECTIONS = 128

COMMANDS_PER_SEND = 200
"""The server works on one part of a long pipeline while the next is being encoded."""

RedisCommand = tuple[Any, ...]
"""A command's name, and then its arguments."""


class Address(NamedTuple):
    """Where a server listens."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


_demoted_at: dict[Address, float] = {}
"""When each address last led to a replica, on the monotonic clock. All pools share this."""


class Node:
    """The server at one address, with a pool of connections for each of the two timeouts."""

    def __init__(
        self, address: Address, options: Mapping[str, Any], timeouts: StoreTimeouts
    ) -> None:
        self.address = address
        self._quick_client = _make_client(address, options, timeouts.read)
        self._default_client = _make_client(address, options, timeouts.write)

    def close(self) -> None:
        self._quick_client.close()
        self._default_client.close()

    def reconnect(self) -> None:
        """Make every pool of this process replace its connections to the address before using them.

        After a failover the address leads to the new primary, but open connections stay with the
        old one, and redis-py keeps them.
        """
        _demoted_at[self.address] = time.monotonic()

    def borrow_connection(self, quick: bool) -> tuple[Any, Any]:
        """Return a client, and a connection that the caller must release to the client's pool."""
        client = self._quick_client if quick else self._default_client
        connection: Any = client.connection_pool.get_connection()
        if connection.connected_at <= _demoted_at.get(self.address, -math.inf):
            connection.disconnect()  # It connects again when it is used.
        return client, connection


class Session(ExitStack):
    """Holds one connection to each node that it uses, because WAIT covers only its own writes."""

    def __init__(self, quick: bool = False) -> None:
        super().__init__()
        self._quick = quick
        self._connections: dict[Node, tuple[Any, Any]] = {}

    def exchange(self, pipelines: Mapping[Node, Sequence[RedisCommand]]) -> dict[Node, list[Any]]:
        """Send each node its commands, and then read all the replies.

        An error that a server replies with is returned in its command's place. Any other is raised.
        """
        try:
            for node, commands in pipelines.items():
                _, connection = self._connection_to(node)
                connection.send_packed_command(_pack(commands))
            return {
                node: [self._read_reply(node, command) for command in commands]
                for node, commands in pipelines.items()
            }
        except BaseException:
            # The next user of a connection would get the replies that are still unread.
            for _, connection in self._connections.values():
                connection.disconnect()
            raise

    def call(self, node: Node, *command: Any) -> Any:
        """Send one command to a node, and return its reply or raise its error."""
        (reply,) = self.exchange({node: [command]})[node]
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _connection_to(self, node: Node) -> tuple[Any, Any]:
        if node not in self._connections:
            client, connection = node.borrow_connection(self._quick)
            self.callback(client.connection_pool.release, connection)
            self._connections[node] = client, connection
        return self._connections[node]

    def _read_reply(self, node: Node, command: RedisCommand) -> Any:
        client, connection = self._connections[node]
        try:
            return client.parse_response(connection, command[0])
        except redis.ResponseError as error:
            return error


class _TimeLimitedConnectMixin:
    """Connects in a thread, so that the timeout also covers looking up the host.

    A socket's own timeout does not cover that, and it can take many seconds.
    """

    socket_connect_timeout: Any
    connected_at = -math.inf

    def _connect(self) -> Any:
        self.connected_at = time.monotonic()
        future = _connect_threads().submit(super()._connect)  # type: ignore[misc]
        return future.result(self.socket_connect_timeout)


class TimeLimitedConnection(_TimeLimitedConnectMixin, redis.Connection):
    """A plain redis-py connection whose connect timeout includes the DNS look-up."""


class TimeLimitedTlsConnection(_TimeLimitedConnectMixin, redis.SSLConnection):
    """A TLS redis-py connection whose connect timeout includes the DNS look-up."""


def script_command(script: str, keys: Sequence[str], *arguments: Any) -> RedisCommand:
    """Build the command that runs a Lua script with these KEYS and ARGV."""
    return "EVAL", script, len(keys), *keys, *arguments


def url_options(url: str) -> dict[str, Any]:
    """Parse one server's URL into redis-py's options. Call it within `translate_url_errors`."""
    if url.count("@") != urlsplit(url).netloc.count("@"):
        raise ValueError("part of a password would be taken for the host")
    options = dict(parse_url(url))  # type: ignore[no-untyped-call]
    uses_tls = options.pop("connection_class", None) is not None
    connection_class = TimeLimitedTlsConnection if uses_tls else TimeLimitedConnection
    # An unknown option in the URL raises an error only when a connection is built.
    connection_class(**options)
    return options | {"connection_class": connection_class}


@contextmanager
def translate_url_errors() -> Iterator[None]:
    """Turn a failure to parse a Redis URL into an InputError that shows the right form."""
    try:
        yield
    except (ValueError, TypeError, redis.RedisError):
        # The library's message could quote a password.
        raise InputError(
            "The Redis URL is unreadable. Write --store as redis://[:PASSWORD@]HOST:PORT/DB or "
            "redis+cluster://[:PASSWORD@]HOST:PORT,HOST:PORT, with any special character in the "
            "password percent-encoded; rediss means TLS."
        ) from None


def pop_address(options: dict[str, Any]) -> Address:
    """Remove the host and the port from a URL's options, and return them."""
    return Address(options.pop("host", DEFAULT_HOST), options.pop("port", DEFAULT_PORT))


def _pack(commands: Sequence[RedisCommand]) -> Iterator[bytes]:
    """Encode a pipeline in parts. redis-py's `pack_commands` checks each argument in Python."""
    for start in range(0, len(commands), COMMANDS_PER_SEND):
        yield b"".join(map(hiredis.pack_command, commands[start : start + COMMANDS_PER_SEND]))


def _make_client(address: Address, url_options: Mapping[str, Any], timeout: float) -> redis.Redis:
    """Return a client that waits `timeout` seconds and never retries."""
    options: dict[str, Any] = {
        "host": address.host,
        "port": address.port,
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), retries=0),
        "max_connections": MAX_CONNECTIONS,
        **url_options,
    }
    return redis.Redis.from_pool(redis.ConnectionPool(**options))


@cache
def _connect_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CONNECTIONS)


# A forked child has none of the pool's threads, so it needs a new pool.
os.register_at_fork(after_in_child=_connect_threads.cache_clear)
