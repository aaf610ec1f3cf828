"""The Redis store, for workers on several machines."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import chain
from typing import Any

import orjson

from nextpick.data.events import SECOND, now_micros
from nextpick.formats import STORE_FORMAT, check_format
from nextpick.storage.base import (
    STORE_BATCH_SIZE,
    Attributes,
    Event,
    FeedEntry,
    ReadCursor,
    Store,
    StoreStamp,
    UserReadResult,
    encode_identity_change,
    move_votes,
)
from nextpick.storage.health import StoreTimeouts
from nextpick.storage.redis import scripts as lua
from nextpick.storage.redis.connection import RedisCommand, script_command
from nextpick.storage.redis.factory import open_redis_connection
from nextpick.storage.redis.votes import RedisVoteStore

FORMAT_KEY = "nextpick:format"
FEED_KEYS = ("nextpick:{shared}:changes", "nextpick:{shared}:changes-bodies")
FORMAT_1_COUNT_KEYS = ("nextpick:{shared}:heat", "nextpick:{shared}:heat-bodies")
PENDING_IDENTITY_CHANGES_KEY = "nextpick:{shared}:moves"
USER_BATCH_SIZE = 200


def _keys(user: str, *parts: str) -> list[str]:
    """A user's keys share a hash tag. It is a digest, since an ID may itself hold braces."""
    tag = blake2b(user.encode(), digest_size=16).hexdigest()
    return [f"nextpick:{{{tag}}}:{part}" for part in parts]


class RedisStore(Store):
    """A user has `events`, `ids`, and a hash `user` with their ID and attributes."""

    def __init__(self, url: str, timeouts: StoreTimeouts, half_life: float) -> None:
        super().__init__(timeouts)
        self._link = open_redis_connection(url, self.breaker)
        self.votes = RedisVoteStore(self._link, half_life)

    def check(self) -> None:
        (found,) = self._link.send([("GET", FORMAT_KEY)])
        check_format(f"The store at {self._link.address}", int(found or 0), STORE_FORMAT)
        if int(found or 0) < STORE_FORMAT:
            self._link.send([("UNLINK", key) for key in FORMAT_1_COUNT_KEYS])
            self._link.send([("SET", FORMAT_KEY, STORE_FORMAT)])

    def stamp(self) -> StoreStamp:
        reading = ("HMGET", lua.METADATA_KEY, "identity", "restores")
        identity, restores = self._link.send([reading])[0]
        if identity is None:
            naming = ("HSETNX", lua.METADATA_KEY, "identity", secrets.token_hex(16))
            identity, restores = self._link.send([naming, reading])[1]
        return StoreStamp(identity.decode(), int(restores or 0))

    def close(self) -> None:
        self._link.close()

    def add_events(self, events: Sequence[Event]) -> list[Event]:
        by_user = _by_user(events)
        added = self._link.send(
            script_command(lua.ADD_EVENTS, _event_keys(user), *_arguments(own))
            for user, own in by_user.items()
        )
        owned = zip(by_user.values(), added, strict=True)
        return [own[place] for own, places in owned for place in places]

    def read_users(
        self, wanted: Sequence[tuple[str, ReadCursor | None]], limit: int | None = None
    ) -> list[UserReadResult]:
        parts = "events", "ids", "user"
        commands = (
            script_command(lua.READ_USER, _keys(user, *parts), limit or 0, *(mark or ()))
            for user, mark in wanted
        )
        replies = self._link.send(commands, quick=bool(limit))
        return [_reading(reply, mark) for reply, (_, mark) in zip(replies, wanted, strict=True)]

    def set_attributes(self, users: Mapping[str, Attributes | None]) -> None:
        self._link.send(
            ("HSET", *_keys(user, "user"), "id", user)
            + (() if attributes is None else ("attributes", orjson.dumps(attributes)))
            for user, attributes in users.items()
        )

    def move_user(
        self, user: str, into: str | None, with_attributes: bool = True, covers_until: int = 0
    ) -> None:
        move = orjson.dumps([user, into, with_attributes])
        self._link.run_script(
            lua.RECORD_IDENTITY_CHANGE,
            (*FEED_KEYS, PENDING_IDENTITY_CHANGES_KEY),
            *encode_identity_change(user, into, covers_until),
            move,
        )
        self.finish_moves()

    def finish_moves(self, older_than: float = 0.0) -> None:
        """Whoever meets unfinished moves makes them all in order, as one may follow on another."""
        moves = sorted(self._link.send([("HGETALL", PENDING_IDENTITY_CHANGES_KEY)])[0].items())
        if older_than and moves and now_micros() - int(moves[0][0]) < older_than * SECOND:
            return
        for position, move in moves:
            user, into, with_attributes = orjson.loads(move)
            if into is None:
                self._link.run_script(lua.DETACH_USER, _move_keys(user), position)
            else:
                self._merge(int(position), user, into, with_attributes)
            move_votes(self.votes, user, into)
            self._link.send([("HDEL", PENDING_IDENTITY_CHANGES_KEY, position)])

    def _merge(self, position: int, user: str, into: str, with_attributes: bool) -> None:
        """The events are set aside, copied and only then removed, so a crash loses nothing."""
        aside = _keys(user, f"events-leaving-{position}", f"user-leaving-{position}")
        self._link.run_script(lua.DETACH_USER, (*_move_keys(user), *aside), position)
        members, attributes, own = self._link.send(
            [("ZRANGE", aside[0], 0, -1), ("HGET", aside[1], "attributes"), _members(into)]
        )
        held = {(event.id, event.item) for event in map(_event, own)}
        moved = (each._replace(user=into) for each in map(_event, members))
        events = _arguments(each for each in moved if (each.id, each.item) not in held)
        brought = attributes if attributes and with_attributes else ""
        self._link.run_script(
            lua.MERGE_INTO_USER, _move_keys(into), position, into, brought, *events
        )
        self._link.send([("DEL", *aside)])

    def purge_erased(self) -> None:
        """Redis keeps its files elsewhere, and rewrites them by itself."""

    def all_events(self) -> Iterator[list[Event]]:
        for keys in self._scan("events"):
            found = self._link.send(("ZRANGE", key, 0, -1) for key in keys)
            yield list(map(_event, chain.from_iterable(found)))

    def all_users(self) -> dict[str, Attributes | None]:
        return {
            user.decode(): attributes and orjson.loads(attributes)
            for keys in self._scan("user")
            for user, attributes in self._link.send(
                ("HMGET", key, "id", "attributes") for key in keys
            )
            if user is not None
        }

    def remove_events(self, events: Sequence[Event]) -> None:
        owners = list(_by_user(events).items())
        for start in range(0, len(owners), USER_BATCH_SIZE):
            some = owners[start : start + USER_BATCH_SIZE]
            held = self._link.send(_members(user) for user, _ in some)
            self._link.send(
                _removal(*each, members) for each, members in zip(some, held, strict=True)
            )

    def read_feed_page(self, after: int) -> list[FeedEntry]:
        return self._entries(lua.READ_PAGE, FEED_KEYS, after, STORE_BATCH_SIZE)

    def read_feed_entries(self, keys: Sequence[str]) -> dict[str, FeedEntry]:
        return {change.key: change for change in self._entries(lua.READ_KEYS, FEED_KEYS, *keys)}

    def write_feed_entries(self, changes: Sequence[FeedEntry]) -> bool:
        return bool(
            self._link.run_script(lua.WRITE_CHANGES, FEED_KEYS, *chain.from_iterable(changes))
        )

    def restore_events(self, events: Sequence[Event]) -> None:
        self._link.send(
            script_command(lua.RESTORE_EVENTS, _event_keys(user), *_arguments(own))
            for user, own in _by_user(events).items()
        )

    def restore_feed_entries(self, changes: Sequence[FeedEntry]) -> None:
        self._link.run_script(
            lua.RESTORE_CHANGES, (*FEED_KEYS, lua.METADATA_KEY), *chain.from_iterable(changes)
        )

    def _scan(self, part: str) -> Iterator[list[bytes]]:
        keys = self._link.scan_keys(f"nextpick:{{*}}:{part}")
        for start in range(0, len(keys), USER_BATCH_SIZE):
            yield keys[start : start + USER_BATCH_SIZE]

    def _entries(self, text: str, keys: Sequence[str], *arguments: Any) -> list[FeedEntry]:
        found = self._link.run_script(text, keys, *arguments)
        return [FeedEntry(position, key.decode(), body.decode()) for position, key, body in found]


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


def _members(user: str) -> RedisCommand:
    return "ZRANGE", *_keys(user, "events"), 0, -1


def _reading(reply: list[Any], mark: ReadCursor | None) -> UserReadResult:
    """A mark has the user's count of arrivals, and their last member."""
    continues, arrivals, attributes, members = reply
    last = members[-1] if members else mark[1] if mark and continues else b""
    events = list(map(_event, members))
    return UserReadResult(
        events, orjson.loads(attributes or "null"), (arrivals, last), bool(continues)
    )


def _arguments(events: Iterable[Event]) -> Iterator[Any]:
    return chain.from_iterable(
        (e.id, e.fingerprint, e.time, orjson.dumps(tuple(e))) for e in events
    )


def _removal(user: str, events: list[Event], members: list[bytes]) -> RedisCommand:
    unwanted = {event.fingerprint for event in events}
    arguments = (
        (event.id, event.fingerprint, member)
        for member in members
        if (event := _event(member)).fingerprint in unwanted
    )
    return script_command(lua.REMOVE_EVENTS, _event_keys(user), *chain.from_iterable(arguments))
