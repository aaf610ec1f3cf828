"""The Redis store, for workers on several machines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import orjson
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nextpick.data.events import SECOND, now_micros
from nextpick.errors import InputError, StoreUnavailableError
from nextpick.formats import STORE_FORMAT, check_format
from nextpick.stores import redis_scripts as lua
from nextpick.stores.base import (
    PAGE,
    READ_TIMEOUT,
    WRITE_TIMEOUT,
    Attributes,
    Change,
    Event,
    Heat,
    Mark,
    Reading,
    Store,
    ledger_entry,
)

FORMAT_KEY = "nextpick:format"
CHANGES, HEAT = (
    (f"nextpick:{{shared}}:{feed}", f"nextpick:{{shared}}:{feed}-bodies")
    for feed in ("changes", "heat")
)
MOVES = "nextpick:{shared}:moves"
MAX_CONNECTIONS = 128
USERS_AT_ONCE = 200


def _keys(user: str, *parts: str) -> list[str]:
    """A user's keys share a hash tag. It is a digest, since an ID may itself hold braces."""
    tag = blake2b(user.encode(), digest_size=16).hexdigest()
    return [f"nextpick:{{{tag}}}:{part}" for part in parts]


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
        # An unknown option in the URL shows only when a connection is built.
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError):
        # The library's message could quote a password.
        raise InputError(
            "The Redis URL is unreadable. Write --store as redis://[:PASSWORD@]HOST:PORT/DB, "
            "with any special character in the password percent-encoded; rediss:// means TLS."
        ) from None
    return client


class RedisStore(Store):
    """A user has `events`, `ids`, and a hash `user` with their ID and attributes."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._reader, self._writer = _client(url, READ_TIMEOUT), _client(url, WRITE_TIMEOUT)
        address = self._writer.get_connection_kwargs()
        self._place = f"{address.get('host', 'localhost')}:{address.get('port', 6379)}"
        self._password = address.get("password")
        self.remote_place = f"{self._place}/{address.get('db', 0)}"

    def check(self) -> None:
        with self._translating_errors():
            if (found := self._writer.get(FORMAT_KEY)) is None:
                self._writer.set(FORMAT_KEY, STORE_FORMAT, nx=True)
        check_format(f"The store at {self._place}", int(found or STORE_FORMAT), STORE_FORMAT)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def add_events(self, events: Sequence[Event]) -> list[Event]:
        by_user = _by_user(events)
        added = self._send(
            ("EVAL", lua.ADD_EVENTS, 2, *_event_keys(user), *_arguments(own))
            for user, own in by_user.items()
        )
        owned = zip(by_user.values(), added, strict=True)
        return [own[place] for own, places in owned for place in places]

    def read_users(
        self, wanted: Sequence[tuple[str, Mark | None]], limit: int | None = None
    ) -> list[Reading]:
        parts = "events", "ids", "user"
        commands = (
            ("EVAL", lua.READ_USER, len(parts), *_keys(user, *parts), limit or 0, *(mark or ()))
            for user, mark in wanted
        )
        replies = self._send(commands, self._reader if limit else self._writer)
        return [_reading(reply, mark) for reply, (_, mark) in zip(replies, wanted, strict=True)]

    def set_attributes(self, users: Mapping[str, Attributes]) -> None:
        self._send(
            ("HSET", *_keys(user, "user"), "id", user, "attributes", orjson.dumps(attributes))
            for user, attributes in users.items()
        )

    def move_user(self, user: str, into: str | None, with_attributes: bool = True) -> None:
        move = orjson.dumps([user, into, with_attributes])
        self._run(lua.RECORD_MOVE, (*CHANGES, MOVES), *ledger_entry(user, into), move)
        self.finish_moves()

    def finish_moves(self, older_than: float = 0.0) -> None:
        """Whoever meets unfinished moves makes them all in order, as one may follow on another."""
        with self._translating_errors():
            moves = sorted(self._writer.hgetall(MOVES).items())
        if older_than and moves and now_micros() - int(moves[0][0]) < older_than * SECOND:
            return
        for position, move in moves:
            user, into, with_attributes = orjson.loads(move)
            if into is None:
                self._run(lua.LEAVE, _move_keys(user), position)
            else:
                self._merge(int(position), user, into, with_attributes)
            self._send([("HDEL", MOVES, position)])

    def _merge(self, position: int, user: str, into: str, with_attributes: bool) -> None:
        """The events are set aside, copied and only then removed, so a crash loses nothing."""
        aside = _keys(user, f"events-leaving-{position}", f"user-leaving-{position}")
        self._run(lua.LEAVE, (*_move_keys(user), *aside), position)
        members, attributes, own = self._send(
            [("ZRANGE", aside[0], 0, -1), ("HGET", aside[1], "attributes"), _members(into)]
        )
        held = {(event.id, event.item) for event in map(_event, own)}
        moved = (each._replace(user=into) for each in map(_event, members))
        events = _arguments(each for each in moved if (each.id, each.item) not in held)
        brought = attributes if attributes and with_attributes else ""
        self._run(lua.ARRIVE, _move_keys(into), position, into, brought, *events)
        self._send([("DEL", *aside)])

    def all_events(self) -> Iterator[list[Event]]:
        for keys in self._scan("events"):
            found = self._send(("ZRANGE", key, 0, -1) for key in keys)
            yield list(map(_event, chain.from_iterable(found)))

    def all_users(self) -> dict[str, Attributes | None]:
        return {
            user.decode(): attributes and orjson.loads(attributes)
            for keys in self._scan("user")
            for user, attributes in self._send(("HMGET", key, "id", "attributes") for key in keys)
            if user is not None
        }

    def remove_events(self, events: Sequence[Event]) -> None:
        owners = list(_by_user(events).items())
        for start in range(0, len(owners), USERS_AT_ONCE):
            some = owners[start : start + USERS_AT_ONCE]
            held = self._send(_members(user) for user, _ in some)
            self._send(_removal(*each, members) for each, members in zip(some, held, strict=True))

    def changes(self, after: int) -> list[Change]:
        return self._entries(lua.READ_PAGE, CHANGES, after, PAGE)

    def read_changes(self, keys: Sequence[str]) -> dict[str, Change]:
        return {change.key: change for change in self._entries(lua.READ_KEYS, CHANGES, *keys)}

    def write_changes(self, changes: Sequence[Change]) -> bool:
        return bool(self._run(lua.WRITE_CHANGES, CHANGES, *chain.from_iterable(changes)))

    def add_heat(self, counts: Sequence[tuple[str, float, int]], half_life: float) -> None:
        self._run(lua.ADD_HEAT, HEAT, half_life, *chain.from_iterable(counts))

    def heat(self, after: int) -> list[Heat]:
        return [
            Heat(position, item, float(body.split()[0]), int(body.split()[1]))
            for position, item, body in self._entries(lua.READ_PAGE, HEAT, after, PAGE)
        ]

    def remove_heat(self, before: int) -> None:
        while self._run(lua.REMOVE_PAGE, HEAT, before, PAGE):
            pass

    def _scan(self, part: str) -> Iterator[list[bytes]]:
        """SCAN may give a key twice."""
        with self._translating_errors():
            keys = list(set(self._writer.scan_iter(f"nextpick:{{*}}:{part}", count=PAGE)))
        for start in range(0, len(keys), USERS_AT_ONCE):
            yield keys[start : start + USERS_AT_ONCE]

    def _entries(self, script: str, keys: Sequence[str], *arguments: Any) -> list[Change]:
        found = self._run(script, keys, *arguments)
        return [Change(position, key.decode(), body.decode()) for position, key, body in found]

    def _run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        return self._send([("EVAL", script, len(keys), *keys, *arguments)])[0]

    def _send(self, commands: Iterable[tuple[Any, ...]], client: Any = None) -> list[Any]:
        """In one round trip."""
        with self._translating_errors(), (client or self._writer).pipeline(False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        self.health.check_patience()
        try:
            yield
        except redis.RedisError as error:
            self.health.note_failure()
            # A server that does not know a command quotes its arguments.
            cause = str(error).replace(self._password, "***") if self._password else str(error)
            raise StoreUnavailableError(
                f"Cannot use the Redis store at {self._place}: {cause[-200:].rstrip('.')}. "
                "Check that Redis 7 or later is running there, and check --store."
            ) from None


def _event_keys(user: str) -> list[str]:
    return _keys(user, "events", "ids")


def _move_keys(user: str) -> list[str]:
    return _keys(user, "events", "ids", "user", "moved")


def _by_user(events: Iterable[Event]) -> dict[str, list[Event]]:
    by_user: defaultdict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_user[event.user].append(event)
    return by_user


def _event(member: bytes) -> Event:
    return Event._make(orjson.loads(member[lua.ARRIVAL_DIGITS :]))


def _members(user: str) -> tuple[Any, ...]:
    return "ZRANGE", *_keys(user, "events"), 0, -1


def _reading(reply: list[Any], mark: Mark | None) -> Reading:
    """A mark has the user's count of arrivals, and their last member."""
    continues, arrivals, attributes, members = reply
    last = members[-1] if members else mark[1] if mark and continues else b""
    events = list(map(_event, members))
    return Reading(events, orjson.loads(attributes or "null"), (arrivals, last), bool(continues))


def _arguments(events: Iterable[Event]) -> Iterator[Any]:
    return chain.from_iterable(
        (e.id, e.fingerprint, e.time, orjson.dumps(tuple(e))) for e in events
    )


def _removal(user: str, events: list[Event], members: list[bytes]) -> tuple[Any, ...]:
    unwanted = {event.fingerprint for event in events}
    arguments = (
        (event.id, event.fingerprint, member)
        for member in members
        if (event := _event(member)).fingerprint in unwanted
    )
    return "EVAL", lua.REMOVE_EVENTS, 2, *_event_keys(user), *chain.from_iterable(arguments)
