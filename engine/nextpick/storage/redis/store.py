"""The Redis store, for workers on several machines.

`nextpick.storage.redis.scripts` describes the keys that it uses.
"""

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
    CONTEXT_INDEX,
    STORE_BATCH_SIZE,
    Attributes,
    Event,
    FeedEntry,
    ReadCursor,
    Store,
    StoreStamp,
    UserReadResult,
    encode_identity_change,
    transfer_votes,
)
from nextpick.storage.health import StoreTimeouts
from nextpick.storage.redis import scripts as lua
from nextpick.storage.redis.connection import RedisCommand, script_command
from nextpick.storage.redis.factory import open_redis_connection
from nextpick.storage.redis.votes import RedisVoteStore

FORMAT_KEY = "nextpick:format"

FEED_KEYS = ("nextpick:{shared}:changes", "nextpick:{shared}:changes-bodies")
"""The feed's order and its bodies."""

FORMAT_1_COUNT_KEYS = ("nextpick:{shared}:heat", "nextpick:{shared}:heat-bodies")
"""The `heat` keys held format 1's trending counts. They are deleted when a store is upgraded."""

PENDING_IDENTITY_CHANGES_KEY = "nextpick:{shared}:moves"
"""A hash of the merges and erasures that are recorded but not finished, by feed position."""

USER_BATCH_SIZE = 200
"""How many users one round trip of a long job handles."""


class RedisStore(Store):
    """A store in Redis or Redis Cluster.

    Two users' keys may be on different nodes, so an identity change cannot be atomic. It is first
    recorded as pending, and then carried out in steps that any worker can safely repeat.
    """

    def __init__(self, url: str, timeouts: StoreTimeouts, half_life: float) -> None:
        super().__init__(timeouts)
        self._connection = open_redis_connection(url, self.breaker)
        self.votes = RedisVoteStore(self._connection, half_life)

    def check(self) -> None:
        (reply,) = self._connection.send([("GET", FORMAT_KEY)])
        stored_format = int(reply or 0)
        check_format(f"The store at {self._connection.address}", stored_format, STORE_FORMAT)
        if stored_format < STORE_FORMAT:
            self._connection.send([("UNLINK", key) for key in FORMAT_1_COUNT_KEYS])
            self._connection.send([("SET", FORMAT_KEY, STORE_FORMAT)])

    def stamp(self) -> StoreStamp:
        read_stamp = ("HMGET", lua.METADATA_KEY, "identity", "restores")
        identity, restores = self._connection.send([read_stamp])[0]
        if identity is None:
            set_identity = ("HSETNX", lua.METADATA_KEY, "identity", secrets.token_hex(16))
            identity, restores = self._connection.send([set_identity, read_stamp])[1]
        return StoreStamp(identity.decode(), int(restores or 0))

    def close(self) -> None:
        self._connection.close()

    def add_events(self, events: Sequence[Event]) -> list[Event]:
        events_by_user = _group_by_user(events)
        replies = self._connection.send(
            script_command(lua.ADD_EVENTS, _event_keys(user), *_event_arguments(user_events))
            for user, user_events in events_by_user.items()
        )
        return [
            user_events[index]
            for user_events, added_indices in zip(events_by_user.values(), replies, strict=True)
            for index in added_indices
        ]

    def read_users(
        self, users_and_cursors: Sequence[tuple[str, ReadCursor | None]], limit: int | None = None
    ) -> list[UserReadResult]:
        commands = []
        for user, cursor in users_and_cursors:
            keys = _user_keys(user, "events", "ids", "user")
            commands.append(script_command(lua.READ_USER, keys, limit or 0, *(cursor or ())))
        replies = self._connection.send(commands, quick=bool(limit))
        return [
            _parse_user_reply(reply, cursor)
            for reply, (_, cursor) in zip(replies, users_and_cursors, strict=True)
        ]

    def set_attributes(self, users: Mapping[str, Attributes | None]) -> None:
        self._connection.send(
            _set_attributes_command(user, attributes) for user, attributes in users.items()
        )

    def merge_or_erase_user(
        self, user: str, into: str | None, with_attributes: bool = True, covers_until: int = 0
    ) -> None:
        pending_change = orjson.dumps([user, into, with_attributes])
        entry_key, entry_body = encode_identity_change(user, into, covers_until)
        keys = (*FEED_KEYS, PENDING_IDENTITY_CHANGES_KEY)
        self._connection.run_script(
            lua.RECORD_IDENTITY_CHANGE, keys, entry_key, entry_body, pending_change
        )
        self.finish_identity_changes()

    def finish_identity_changes(self, older_than: float = 0.0) -> None:
        """Finish all pending identity changes in order, since one may depend on an earlier one."""
        (pending,) = self._connection.send([("HGETALL", PENDING_IDENTITY_CHANGES_KEY)])
        if not pending:
            return
        oldest_position = int(min(pending))
        if older_than and now_micros() - oldest_position < older_than * SECOND:
            return
        for position, change in sorted(pending.items()):
            user, into, with_attributes = orjson.loads(change)
            if into is None:
                self._connection.run_script(lua.DETACH_USER, _identity_change_keys(user), position)
            else:
                self._merge(int(position), user, into, with_attributes)
            transfer_votes(self.votes, user, into)
            self._connection.send([("HDEL", PENDING_IDENTITY_CHANGES_KEY, position)])

    def purge_erased(self) -> None:
        """Do nothing: Redis keeps its files outside the home, and rewrites them by itself."""

    def all_events(self) -> Iterator[list[Event]]:
        for keys in self._scan_user_keys("events"):
            replies = self._connection.send(("ZRANGE", key, 0, -1) for key in keys)
            yield list(map(_parse_event, chain.from_iterable(replies)))

    def all_users(self) -> dict[str, Attributes | None]:
        users: dict[str, Attributes | None] = {}
        for keys in self._scan_user_keys("user"):
            replies = self._connection.send(("HMGET", key, "id", "attributes") for key in keys)
            for user, attributes in replies:
                if user is not None:
                    users[user.decode()] = orjson.loads(attributes) if attributes else None
        return users

    def remove_events(self, events: Sequence[Event]) -> None:
        events_by_user = _group_by_user(events)
        users = list(events_by_user)
        for start in range(0, len(users), USER_BATCH_SIZE):
            batch = users[start : start + USER_BATCH_SIZE]
            replies = self._connection.send(_read_members_command(user) for user in batch)
            self._connection.send(
                _remove_events_command(user, events_by_user[user], members)
                for user, members in zip(batch, replies, strict=True)
            )

    def read_feed_page(self, after: int) -> list[FeedEntry]:
        return self._run_feed_query(lua.READ_FEED_PAGE, after, STORE_BATCH_SIZE)

    def read_feed_entries(self, keys: Sequence[str]) -> dict[str, FeedEntry]:
        entries = self._run_feed_query(lua.READ_FEED_ENTRIES, *keys)
        return {entry.key: entry for entry in entries}

    def write_feed_entries(self, entries: Sequence[FeedEntry]) -> bool:
        arguments = chain.from_iterable(entries)
        return bool(self._connection.run_script(lua.WRITE_FEED_ENTRIES, FEED_KEYS, *arguments))

    def restore_events(self, events: Sequence[Event]) -> None:
        self._connection.send(
            script_command(lua.RESTORE_EVENTS, _event_keys(user), *_event_arguments(user_events))
            for user, user_events in _group_by_user(events).items()
        )

    def restore_feed_entries(self, entries: Sequence[FeedEntry]) -> None:
        keys = (*FEED_KEYS, lua.METADATA_KEY)
        self._connection.run_script(lua.RESTORE_FEED_ENTRIES, keys, *chain.from_iterable(entries))

    def _merge(self, position: int, user: str, into: str, with_attributes: bool) -> None:
        """Carry out the merge that is recorded at a position of the feed.

        The user's data is renamed to temporary keys, copied to the target, and only then deleted,
        so a crash at any step loses nothing.
        """
        temporary_events_key, temporary_user_key = _user_keys(
            user, f"events-leaving-{position}", f"user-leaving-{position}"
        )
        detach_keys = (*_identity_change_keys(user), temporary_events_key, temporary_user_key)
        self._connection.run_script(lua.DETACH_USER, detach_keys, position)

        source_members, attributes, target_members = self._connection.send(
            [
                ("ZRANGE", temporary_events_key, 0, -1),
                ("HGET", temporary_user_key, "attributes"),
                _read_members_command(into),
            ]
        )
        in_target = {(event.id, event.item) for event in map(_parse_event, target_members)}
        new_events = [
            event._replace(user=into)
            for event in map(_parse_event, source_members)
            if (event.id, event.item) not in in_target
        ]
        new_attributes = attributes if attributes and with_attributes else ""
        self._connection.run_script(
            lua.MERGE_INTO_USER,
            _identity_change_keys(into),
            position,
            into,
            new_attributes,
            *_event_arguments(new_events),
        )
        self._connection.send([("DEL", temporary_events_key, temporary_user_key)])

    def _scan_user_keys(self, suffix: str) -> Iterator[list[bytes]]:
        """Yield every user's key with this suffix, in batches."""
        keys = self._connection.scan_keys(f"nextpick:{{*}}:{suffix}")
        for start in range(0, len(keys), USER_BATCH_SIZE):
            yield keys[start : start + USER_BATCH_SIZE]

    def _run_feed_query(self, script: str, *arguments: Any) -> list[FeedEntry]:
        rows = self._connection.run_script(script, FEED_KEYS, *arguments)
        return [FeedEntry(position, key.decode(), body.decode()) for position, key, body in rows]


def _user_keys(user: str, *suffixes: str) -> list[str]:
    """Return a user's keys with these suffixes.

    They share a hash tag, which keeps them on one node of a cluster. The tag is a digest, since an
    ID may itself contain braces.
    """
    tag = blake2b(user.encode(), digest_size=16).hexdigest()
    return [f"nextpick:{{{tag}}}:{suffix}" for suffix in suffixes]


def _event_keys(user: str) -> list[str]:
    return _user_keys(user, "events", "ids")


def _identity_change_keys(user: str) -> list[str]:
    return _user_keys(user, "events", "ids", "user", "moved")


def _group_by_user(events: Iterable[Event]) -> dict[str, list[Event]]:
    events_by_user: defaultdict[str, list[Event]] = defaultdict(list)
    for event in events:
        events_by_user[event.user].append(event)
    return events_by_user


def _event_arguments(events: Iterable[Event]) -> Iterator[Any]:
    """Flatten events into the ARGV that the scripts which add events take."""
    return chain.from_iterable(
        (event.id, event.fingerprint, event.time, _encode_event(event)) for event in events
    )


def _encode_event(event: Event) -> bytes:
    """Return an event's fields as a JSON array, which has the context only if there is one."""
    return orjson.dumps(tuple(event) if event.context else event[:CONTEXT_INDEX])


def _parse_event(member: bytes) -> Event:
    fields = orjson.loads(member[lua.ARRIVAL_DIGITS :])
    if len(fields) > CONTEXT_INDEX:
        fields[CONTEXT_INDEX] = tuple(map(tuple, fields[CONTEXT_INDEX]))
    return Event(*fields)


def _parse_user_reply(reply: list[Any], cursor: ReadCursor | None) -> UserReadResult:
    """Decode a reply of READ_USER. A cursor is the user's count of arrivals and last member."""
    is_incremental, arrivals, attributes_json, members = reply
    if members:
        last_member = members[-1]
    elif cursor and is_incremental:
        _, last_member = cursor
    else:
        last_member = b""
    events = list(map(_parse_event, members))
    attributes = orjson.loads(attributes_json) if attributes_json else None
    return UserReadResult(events, attributes, (arrivals, last_member), bool(is_incremental))


def _read_members_command(user: str) -> RedisCommand:
    return "ZRANGE", *_user_keys(user, "events"), 0, -1


def _set_attributes_command(user: str, attributes: Attributes | None) -> RedisCommand:
    (key,) = _user_keys(user, "user")
    if attributes is None:
        return "HSET", key, "id", user
    return "HSET", key, "id", user, "attributes", orjson.dumps(attributes)


def _remove_events_command(user: str, events: list[Event], members: list[bytes]) -> RedisCommand:
    """Build the command that deletes those of a user's stored members that are these events."""
    unwanted = {event.fingerprint for event in events}
    arguments: list[Any] = []
    for member in members:
        stored = _parse_event(member)
        if stored.fingerprint in unwanted:
            arguments += [stored.id, stored.fingerprint, member]
    return script_command(lua.REMOVE_EVENTS, _event_keys(user), *arguments)
