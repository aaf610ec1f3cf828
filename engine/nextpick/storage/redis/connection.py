"""Talking to Redis: its URL, its timeouts and its errors."""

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

MAX_CONNECTIONS = 128

RedisCommand = tuple[Any, ...]


@cache
def _connecting_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CONNECTIONS)


# A forked child has none of a pool's threads, though the pool would count on them.
os.register_at_fork(after_in_child=_connecting_pool.cache_clear)


def script_command(text: str, keys: Sequence[str], *arguments: Any) -> RedisCommand:
    return "EVAL", text, len(keys), *keys, *arguments


class _Hurried:
    """A socket's timeout does not cover looking up its host, which can take many seconds."""

    socket_connect_timeout: Any

    def _connect(self) -> Any:
        connecting = _connecting_pool().submit(super()._connect)  # type: ignore[misc]
        return connecting.result(self.socket_connect_timeout)


class TimeLimitedConnection(_Hurried, redis.Connection):
    pass


class TimeLimitedTlsConnection(_Hurried, redis.SSLConnection):
    pass


def client_options(timeout: float) -> dict[str, Any]:
    return {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
        "max_connections": MAX_CONNECTIONS,
    }


def url_options(url: str) -> dict[str, Any]:
    if url.count("@") != urlsplit(url).netloc.count("@"):
        raise ValueError("part of a password would be taken for the host")
    options = dict(parse_url(url))  # type: ignore[no-untyped-call]
    kind = (
        TimeLimitedTlsConnection if options.pop("connection_class", None) else TimeLimitedConnection
    )
    # An unknown option in the URL shows only when a connection is built.
    kind(**options)
    return options | {"connection_class": kind}


@contextmanager
def translate_url_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, redis.RedisError):
        # The library's message could quote a password.
        raise InputError(
            "The Redis URL is unreadable. Write --store as redis://[:PASSWORD@]HOST:PORT/DB or "
            "redis+cluster://[:PASSWORD@]HOST:PORT,HOST:PORT, with any special character in the "
            "password percent-encoded; rediss means TLS."
        ) from None


class RedisConnection(ABC):
    def __init__(self, address: str, options: Mapping[str, Any], breaker: CircuitBreaker) -> None:
        self.address, self.database = address, options.get("db", 0)
        self._password, self._health = options.get("password"), breaker

    def send(self, commands: Iterable[RedisCommand], quick: bool = False) -> list[Any]:
        """In one round trip. A request for a list is `quick`, and waits less."""
        with self._translating_errors():
            return self._send(commands, quick)

    def run_script(self, text: str, keys: Sequence[str], *arguments: Any) -> Any:
        return self.send([script_command(text, keys, *arguments)])[0]

    def scan_keys(self, pattern: str) -> list[bytes]:
        """SCAN may give a key twice."""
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
        self._health.raise_if_failed_while_waiting()
        try:
            yield
        except (redis.RedisError, RedisClusterException, TimeoutError) as error:
            self._health.record_failure()
            cause = str(error) or "Timeout"
            # A server that does not know a command quotes its arguments.
            cause = cause.replace(self._password, "***") if self._password else cause
            raise StoreUnavailableError(
                f"Cannot use the Redis store at {self.address}: {cause[-200:].rstrip('.')}. "
                "Check that Redis 7 or later is running there, and check --store."
            ) from None


class RedisServerConnection(RedisConnection):
    def __init__(self, url: str, breaker: CircuitBreaker) -> None:
        with translate_url_errors():
            options = url_options(url)
        address = f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        super().__init__(address, options, breaker)
        self._quick, self._patient = (
            redis.Redis.from_pool(redis.ConnectionPool(**client_options(timeout) | options))
            for timeout in (breaker.timeouts.read, breaker.timeouts.write)
        )

    def close(self) -> None:
        self._quick.close()
        self._patient.close()

    def _send(self, commands: Iterable[RedisCommand], quick: bool) -> list[Any]:
        client: Any = self._quick if quick else self._patient
        with client.pipeline(False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def _scan(self, pattern: str) -> Iterable[bytes]:
        return self._patient.scan_iter(pattern, count=STORE_BATCH_SIZE)
