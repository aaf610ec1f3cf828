"""The Redis store, for workers on several machines.

`nextpick.storage.redis.scripts` describes the keys that it uses.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import orjson

from nextpick.data.events import SECOND, now_micros
from nextpick.errors import StoreUnavailableError
from nextpick.formats import STORE_FORMAT, check_format
from nextpick.storage.base import (
    STORE_BATCH_SIZE,
    Attributes,
    Event,
    FeedEntry,
    PartialWriteError,
    ReadCursor,
    Store,
    StoreStamp,
    UserReadResult,
    encode_identity_change,
    transfer_votes,
)
from nextpick.storage.health import StoreTimeouts
from nextpick.storage.redis import scripts as lua
from nextpick.storage.redis.connection import SlotMovingError
from nextpick.storage.redis.factory import open_redis_connection
from nextpick.storage.redis.node import script_command
from nextpick.storage.redis.replicas import UnconfirmedWriteError
from nextpick.storage.redis.users import (
    event_arguments,
    event_keys,
    group_by_user,
    identity_change_keys,
    parse_event,
    parse_user_reply,
    read_members_command,
    remove_events_command,
    set_attributes_command,
    user_keys,
)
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

    def count_missing_replicas(self) -> int:
        return self._connection.count_missing_replicas()

    def add_events(self, events: Sequence[Event]) -> list[Event]:
        events_by_user = group_by_user(events)
        commands = [
            script_command(lua.ADD_EVENTS, event_keys(user), *event_arguments(user_events))
            for user, user_events in events_by_user.items()
        ]
        outcomes = self._connection.send_each(commands, replicated=True)
        added = []
        errors_by_user = {}
        for (user, user_events), outcome in zip(events_by_user.items(), outcomes, strict=True):
            added += [user_events[index] for index in outcome.reply or ()]
            if outcome.error:
                errors_by_user[user] = outcome.error
        if errors_by_user:
            raise PartialWriteError(added, errors_by_user)
        return added

    def read_users(
        self, users_and_cursors: Sequence[tuple[str, ReadCursor | None]], limit: int | None = None
    ) -> list[UserReadResult]:
        commands = []
        for user, cursor in users_and_cursors:
            keys = user_keys(user, "events", "ids", "user")
            commands.append(script_command(lua.READ_USER, keys, limit or 0, *(cursor or ())))
        outcomes = self._connection.send_each(commands, quick=bool(limit), wait_for_slots=False)
        return [
            self._read_moving_user(user, limit) if error else parse_user_reply(reply, cursor)
            for (reply, error), (user, cursor) in zip(outcomes, users_and_cursors, strict=True)
        ]

    def set_attributes(self, users: Mapping[str, Attributes | None]) -> None:
        commands = [set_attributes_command(user, attributes) for user, attributes in users.items()]
        self._connection.send(commands, replicated=True)

    def merge_or_erase_user(
        self, user: str, into: str | None, with_attributes: bool = True, covers_until: int = 0
    ) -> None:
        pending_change = orjson.dumps([user, into, with_attributes])
        entry_key, entry_body = encode_identity_change(user, into, covers_until)
        keys = (*FEED_KEYS, PENDING_IDENTITY_CHANGES_KEY)
        position = self._connection.run_script(
            lua.RECORD_IDENTITY_CHANGE, keys, entry_key, entry_body, pending_change, replicated=True
        )
        unfinished = self._finish_pending_changes()
        if position in unfinished:
            raise unfinished[position]

    def finish_identity_changes(self, older_than: float = 0.0) -> None:
        for error in self._finish_pending_changes(older_than).values():
            raise error

    def purge_erased(self) -> None:
        """Do nothing: Redis keeps its files outside the home, and rewrites them by itself."""

    def all_events(self) -> Iterator[list[Event]]:
        for keys in self._scan_user_keys("events"):
            replies = self._connection.send(("ZRANGE", key, 0, -1) for key in keys)
            yield list(map(parse_event, chain.from_iterable(replies)))

    def all_users(self) -> dict[str, Attributes | None]:
        users: dict[str, Attributes | None] = {}
        for keys in self._scan_user_keys("user"):
            replies = self._connection.send(("HMGET", key, "id", "attributes") for key in keys)
            for user, attributes in replies:
                if user is not None:
                    users[user.decode()] = orjson.loads(attributes) if attributes else None
        return users

    def remove_events(self, events: Sequence[Event]) -> None:
        events_by_user = group_by_user(events)
        users = list(events_by_user)
        for start in range(0, len(users), USER_BATCH_SIZE):
            batch = users[start : start + USER_BATCH_SIZE]
            replies = self._connection.send(read_members_command(user) for user in batch)
            self._connection.send(
                remove_events_command(user, events_by_user[user], members)
                for user, members in zip(batch, replies, strict=True)
            )

    def read_feed_page(self, after: int) -> list[FeedEntry]:
        return self._run_feed_query(lua.READ_FEED_PAGE, after, STORE_BATCH_SIZE)

    def read_feed_entries(self, keys: Sequence[str]) -> dict[str, FeedEntry]:
        entries = self._run_feed_query(lua.READ_FEED_ENTRIES, *keys)
        return {entry.key: entry for entry in entries}

    def write_feed_entries(self, entries: Sequence[FeedEntry]) -> bool:
        arguments = chain.from_iterable(entries)
        is_written = self._connection.run_script(
            lua.WRITE_FEED_ENTRIES, FEED_KEYS, *arguments, replicated=True
        )
        return bool(is_written)

    def restore_events(self, events: Sequence[Event]) -> None:
        self._connection.send(
            script_command(lua.RESTORE_EVENTS, event_keys(user), *event_arguments(user_events))
            for user, user_events in group_by_user(events).items()
        )

    def restore_feed_entries(self, entries: Sequence[FeedEntry]) -> None:
        keys = (*FEED_KEYS, lua.METADATA_KEY)
        self._connection.run_script(lua.RESTORE_FEED_ENTRIES, keys, *chain.from_iterable(entries))

    def _read_moving_user(self, user: str, limit: int | None) -> UserReadResult:
        """Read a user whose slot is moving, with one command for each key."""
        events_key, user_key = user_keys(user, "events", "user")
        commands = [("ZRANGE", events_key, -(limit or 0), -1), ("HGET", user_key, "attributes")]
        members, attributes = self._connection.send(commands, quick=bool(limit))
        result = parse_user_reply([False, 0, attributes, members], cursor=None)
        # No member is empty, so the next read starts afresh.
        return result._replace(cursor=(0, b""))

    def _finish_pending_changes(self, older_than: float = 0.0) -> dict[int, StoreUnavailableError]:
        """Finish the pending identity changes, and return the errors of the rest by position.

        They are done in order, since one may depend on an earlier one of the same user. A change
        that cannot be done now holds up only those.
        """
        (pending,) = self._connection.send([("HGETALL", PENDING_IDENTITY_CHANGES_KEY)])
        if not pending or (older_than and now_micros() - int(min(pending)) < older_than * SECOND):
            return {}
        unfinished: dict[int, StoreUnavailableError] = {}
        errors_by_user: dict[str, StoreUnavailableError] = {}
        for position, change in sorted(pending.items()):
            user, into, with_attributes = orjson.loads(change)
            error = errors_by_user.get(user) or errors_by_user.get(into)
            if error is None:
                try:
                    self._finish_change(int(position), user, into, with_attributes)
                except (SlotMovingError, UnconfirmedWriteError) as refusal:
                    error = refusal
            if error is not None:
                unfinished[int(position)] = errors_by_user[user] = error
                if into is not None:
                    errors_by_user[into] = error
        return unfinished

    def _finish_change(
        self, position: int, user: str, into: str | None, with_attributes: bool
    ) -> None:
        """Carry out one identity change. It stays pending until replicas have all of its steps."""
        if into is None:
            keys = identity_change_keys(user)
            self._connection.run_script(lua.DETACH_USER, keys, position, replicated=True)
        else:
            self._merge(position, user, into, with_attributes)
        transfer_votes(self.votes, user, into)
        self._connection.run_script(
            lua.FINISH_IDENTITY_CHANGE, [PENDING_IDENTITY_CHANGES_KEY], position, replicated=True
        )

    def _merge(self, position: int, user: str, into: str, with_attributes: bool) -> None:
        """Carry out the merge that is recorded at a position of the feed.

        The user's data is renamed to temporary keys, copied to the target, and only then deleted,
        so a crash at any step loses nothing.
        """
        temporary_events_key, temporary_user_key = user_keys(
            user, f"events-leaving-{position}", f"user-leaving-{position}"
        )
        detach_keys = (*identity_change_keys(user), temporary_events_key, temporary_user_key)
        self._connection.run_script(lua.DETACH_USER, detach_keys, position, replicated=True)

        source_members, attributes, target_members = self._connection.send(
            [
                ("ZRANGE", temporary_events_key, 0, -1),
                ("HGET", temporary_user_key, "attributes"),
                read_members_command(into),
            ]
        )
        in_target = {(event.id, event.item) for event in map(parse_event, target_members)}
        new_events = [
            event._replace(user=into)
            for event in map(parse_event, source_members)
            if (event.id, event.item) not in in_target
        ]
        new_attributes = attributes if attributes and with_attributes else ""
        self._connection.run_script(
            lua.MERGE_INTO_USER,
            identity_change_keys(into),
            position,
            into,
            new_attributes,
            *event_arguments(new_events),
            replicated=True,
        )
        self._connection.send(
            [("DEL", temporary_events_key), ("DEL", temporary_user_key)], replicated=True
        )

    def _scan_user_keys(self, suffix: str) -> Iterator[list[bytes]]:
        """Yield every user's key with this suffix, in batches."""
        keys = self._connection.scan_keys(f"nextpick:{{*}}:{suffix}")
        for start in range(0, len(keys), USER_BATCH_SIZE):
            yield keys[start : start + USER_BATCH_SIZE]

    def _run_feed_query(self, script: str, *arguments: Any) -> list[FeedEntry]:
        rows = self._connection.run_script(script, FEED_KEYS, *arguments)
        return [FeedEntry(position, key.decode(), body.decode()) for position, key, body in rows]
