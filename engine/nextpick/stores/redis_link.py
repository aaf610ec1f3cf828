"""Talking to a Redis server: its URL, its timeouts and its errors."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nextpick.errors import InputError, StoreUnavailableError
from nextpick.stores.base import PAGE, READ_TIMEOUT, WRITE_TIMEOUT
from nextpick.stores.health import Health

MAX_CONNECTIONS = 128
_CONNECTING = ThreadPoolExecutor(MAX_CONNECTIONS)

Command = tuple[Any, ...]


def script(text: str, keys: Sequence[str], *arguments: Any) -> Command:
    return "EVAL", text, len(keys), *keys, *arguments


class _Hurried:
    """A socket's timeout does not cover looking up its host, which can take many seconds."""

    socket_connect_timeout: Any

    def _connect(self) -> Any:
        connecting = _CONNECTING.submit(super()._connect)  # type: ignore[misc]
        return connecting.result(self.socket_connect_timeout)


class HurriedConnection(_Hurried, redis.Connection):
    pass


class HurriedTlsConnection(_Hurried, redis.SSLConnection):
    pass


def _client(url: str, timeout: float) -> Any:
    try:
        if url.count("@") != urlsplit(url).netloc.count("@"):
            raise ValueError("part of a password would be taken for the host")
        client = redis.Redis.from_url(
            url,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            retry=Retry(NoBackoff(), 0),
            max_connections=MAX_CONNECTIONS,
        )
        pool = client.connection_pool
        pool.connection_class = (
            HurriedTlsConnection if url.startswith("rediss") else HurriedConnection
        )
        # An unknown option in the URL shows only when a connection is built.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError):
        # The library's message could quote a password.
        raise InputError(
            "The Redis URL is unreadable. Write --store as redis://[:PASSWORD@]HOST:PORT/DB, "
            "with any special character in the password percent-encoded; rediss:// means TLS."
        ) from None
    return client


class RedisLink:
    def __init__(self, url: str, health: Health) -> None:
        self._health = health
        self._quick, self._patient = _client(url, READ_TIMEOUT), _client(url, WRITE_TIMEOUT)
        address = self._patient.get_connection_kwargs()
        self.place = f"{address.get('host', 'localhost')}:{address.get('port', 6379)}"
        self.database, self._password = address.get("db", 0), address.get("password")

    def close(self) -> None:
        self._quick.close()
        self._patient.close()

    def send(self, commands: Iterable[Command], quick: bool = False) -> list[Any]:
        """In one round trip. A request for a list is `quick`, and waits less."""
        client = self._quick if quick else self._patient
        with self._translating_errors(), client.pipeline(False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def run(self, text: str, keys: Sequence[str], *arguments: Any) -> Any:
        return self.send([script(text, keys, *arguments)])[0]

    def keys_like(self, pattern: str) -> list[bytes]:
        """SCAN may give a key twice."""
        with self._translating_errors():
            return list(set(self._patient.scan_iter(pattern, count=PAGE)))

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        self._health.check_patience()
        try:
            yield
        except redis.RedisError as error:
            self._health.note_failure()
            # A server that does not know a command quotes its arguments.
            cause = str(error).replace(self._password, "***") if self._password else str(error)
            raise StoreUnavailableError(
                f"Cannot use the Redis store at {self.place}: {cause[-200:].rstrip('.')}. "
                "Check that Redis 7 or later is running there, and check --store."
            ) from None
