"""The connection to Redis: parsing its URL, enforcing timeouts and translating its errors."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from nextpick.errors import InputError, StoreUnavailableError
from nextpick.storage.base import STORE_BATCH_SIZE
from nextpick.storage.health import CircuitBreaker

DEFAULT_HOST = "localhost"
DEFAULT_PORT = 6379
MAX_CONNECTIONS = 128

MAX_CAUSE_LENGTH = 200
"""How many of the last characters of a Redis error are quoted in our own message."""

RedisCommand = tuple[Any, ...]
"""A command's name, and then its arguments."""


class RedisConnection(ABC):
    """Sends commands to one Redis server or to a cluster. Failures raise StoreUnavailableError."""

    def __init__(self, address: str, options: Mapping[str, Any], breaker: CircuitBreaker) -> None:
        self.address = address
        self.database = options.get("db", 0)
        self._password = options.get("password")
        self._breaker = breaker

    def send(self, commands: Iterable[RedisCommand], quick: bool = False) -> list[Any]:
        """Send commands in one round trip, and return their replies.

        With `quick`, which is for the reads that a recommendation waits on, the read timeout
        applies. Otherwise the longer write timeout does.
        """
        with self._translating_errors():
            return self._send(commands, quick)

    def run_script(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        """Run one Lua script, and return its reply."""
        return self.send([script_command(script, keys, *arguments)])[0]

    def scan_keys(self, pattern: str) -> list[bytes]:
        """Return each key that matches a pattern once, although SCAN may repeat a key."""
        with self._translating_errors():
            return list(set(self._scan(pattern)))

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _send(self, commands: Iterable[RedisCommand], quick: bool) -> list[Any]: ...

    @abstractmethod
    def _scan(self, pattern: str) -> Iterable[bytes]: ...

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        self._breaker.raise_if_failed_while_waiting()
        try:
            yield
        except (redis.RedisError, RedisClusterException, TimeoutError) as error:
            self._breaker.record_failure()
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
    """A connection to a single Redis server, with one client for each of the two timeouts."""

    def __init__(self, url: str, breaker: CircuitBreaker) -> None:
        with translate_url_errors():
            options = url_options(url)
        host = options.get("host", DEFAULT_HOST)
        port = options.get("port", DEFAULT_PORT)
        super().__init__(f"{host}:{port}", options, breaker)
        self._quick_client = _make_client(options, breaker.timeouts.read)
        self._default_client = _make_client(options, breaker.timeouts.write)

    def close(self) -> None:
        self._quick_client.close()
        self._default_client.close()

    def _send(self, commands: Iterable[RedisCommand], quick: bool) -> list[Any]:
        client: Any = self._quick_client if quick else self._default_client
        with client.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def _scan(self, pattern: str) -> Iterable[bytes]:
        return self._default_client.scan_iter(pattern, count=STORE_BATCH_SIZE)


class _TimeLimitedConnectMixin:
    """Connects in a thread, so that the timeout also covers looking up the host.

    A socket's own timeout does not cover that, and it can take many seconds.
    """

    socket_connect_timeout: Any

    def _connect(self) -> Any:
        future = _connect_threads().submit(super()._connect)  # type: ignore[misc]
        return future.result(self.socket_connect_timeout)


class TimeLimitedConnection(_TimeLimitedConnectMixin, redis.Connection):
    """A plain redis-py connection whose connect timeout includes the DNS look-up."""


class TimeLimitedTlsConnection(_TimeLimitedConnectMixin, redis.SSLConnection):
    """A TLS redis-py connection whose connect timeout includes the DNS look-up."""


def script_command(script: str, keys: Sequence[str], *arguments: Any) -> RedisCommand:
    """Build the command that runs a Lua script with these KEYS and ARGV."""
    return "EVAL", script, len(keys), *keys, *arguments


def client_options(timeout: float) -> dict[str, Any]:
    """Return redis-py's options for a client that waits `timeout` seconds and never retries."""
    return {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), retries=0),
        "max_connections": MAX_CONNECTIONS,
    }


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


def _make_client(options_from_url: dict[str, Any], timeout: float) -> redis.Redis:
    options = client_options(timeout) | options_from_url
    return redis.Redis.from_pool(redis.ConnectionPool(**options))


@cache
def _connect_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CONNECTIONS)


# A forked child has none of the pool's threads, so it needs a new pool.
os.register_at_fork(after_in_child=_connect_threads.cache_clear)
