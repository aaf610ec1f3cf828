"""The Redis store, for workers on several machines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import orjson
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nextpick.errors import InputError, StoreUnavailableError
from nextpick.stores.base import FORMAT, READ_TIMEOUT, WRITE_TIMEOUT, Event, Store, check_format

FORMAT_KEY = "nextpick:format"
MAX_CONNECTIONS = 128
ARRIVAL_DIGITS = 12

# KEYS: one user's events (a sorted set, scored by time) and event IDs (a hash, whose empty field
# counts arrivals). ARGV: ID, time and JSON for each event. Members of equal score sort as text,
# so the arrival number in front keeps their order. The first line makes a full Redis refuse the
# whole script rather than part of it.
ADD_EVENTS = f"""#!lua
local added = 0
for i = 1, #ARGV, 3 do
    if redis.call('HSETNX', KEYS[2], ARGV[i], '') == 1 then
        local arrival = string.format('%0{ARRIVAL_DIGITS}d', redis.call('HINCRBY', KEYS[2], '', 1))
        redis.call('ZADD', KEYS[1], ARGV[i + 1], arrival .. ARGV[i + 2])
        added = added + 1
    end
end
return added
"""


def _key(user: str, part: str) -> str:
    """A user's keys share a hash tag. It is a digest, since an ID may itself hold braces."""
    return f"nextpick:{{{blake2b(user.encode(), digest_size=16).hexdigest()}}}:{part}"


def _client(url: str, timeout: float) -> Any:
    try:
        client = redis.Redis.from_url(
            url,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            retry=Retry(NoBackoff(), 0),
            max_connections=MAX_CONNECTIONS,
        )
        # An unknown option in the URL shows only when a connection is built.
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError) as error:
        # The library's message could quote a password.
        raise InputError(
            "The Redis URL is unreadable. Write --store as redis://[:PASSWORD@]HOST:PORT/DB, "
            "with any special character in the password percent-encoded; rediss:// means TLS."
        ) from error
    return client


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self._reader, self._writer = _client(url, READ_TIMEOUT), _client(url, WRITE_TIMEOUT)
        address = self._writer.get_connection_kwargs()
        self._place = f"{address.get('host', 'localhost')}:{address.get('port', 6379)}"
        with self._translating_errors():
            if (found := self._writer.get(FORMAT_KEY)) is None:
                self._writer.set(FORMAT_KEY, FORMAT, nx=True)
        check_format(int(found or FORMAT), self._place)

    def add_events(self, events: Sequence[Event]) -> int:
        by_user: defaultdict[str, list[str | int | bytes]] = defaultdict(list)
        for event in events:
            by_user[event.user] += event.id, event.time, orjson.dumps(tuple(event))
        with self._translating_errors(), self._writer.pipeline(transaction=False) as pipeline:
            for user, arguments in by_user.items():
                pipeline.eval(ADD_EVENTS, 2, _key(user, "events"), _key(user, "ids"), *arguments)
            return sum(pipeline.execute())

    def newest_events(self, user: str, limit: int) -> list[Event]:
        with self._translating_errors():
            members = self._reader.zrange(_key(user, "events"), -limit, -1)
        return [Event._make(orjson.loads(member[ARRIVAL_DIGITS:])) for member in members]

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise StoreUnavailableError(
                f"Cannot use the Redis store at {self._place}: {str(error)[-200:].rstrip('.')}. "
                "Check that Redis 7 or later is running there, and check --store."
            ) from error
