"""The embedded store: one SQLite file that all workers on a machine share."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import apsw
import orjson

from nextpick.data.events import NO_TIME, now_micros
from nextpick.formats import STORE_FORMAT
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
from nextpick.storage.sqlite.connection import WRITER_PAUSE_SECONDS, SqliteConnection, insert_rows
from nextpick.storage.sqlite.votes import VOTE_TABLES, SqliteVoteStore

MAX_SCANNED_ARRIVALS = 500
"""Below this many new events in the store, scanning them beats using a busy user's index."""

NO_LIMIT = -1
"""SQLite's LIMIT for all rows."""

# A new file runs both scripts, and a file of format 1 runs the second.
# - `events.arrival` numbers all events in the order in which they were stored.
# - `events.clash` is 0, except for an event that a merge brought to a user who already had its ID.
# - `events.context` is a JSON object, or NULL for an event that has no context.
# - `users.merged` is the position in the feed of the last merge into the user.
# - `changes` is the feed.
# - `heat` held format 1's trending counts, which the vote tables replace.
# - `facts` holds the store's metadata: `identity`, `restores`, `vote position`, `votes complete`.
CREATE_FORMAT_1 = """
CREATE TABLE events (
    arrival INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL, id TEXT NOT NULL, item TEXT NOT NULL, time INTEGER NOT NULL,
    type TEXT, value REAL, dwell REAL, request_id TEXT, clash INTEGER NOT NULL DEFAULT 0,
    UNIQUE (user, id, clash)
) STRICT;
CREATE INDEX events_by_time ON events (user, time);
CREATE TABLE users (user TEXT PRIMARY KEY, attributes BLOB, merged INTEGER DEFAULT 0) STRICT;
CREATE TABLE changes (position INTEGER PRIMARY KEY, key TEXT UNIQUE, body TEXT NOT NULL) STRICT;
CREATE TABLE heat (position INTEGER PRIMARY KEY, item TEXT UNIQUE, total REAL, time INTEGER) STRICT;
"""
UPGRADE_TO_FORMAT_2 = f"""
DROP TABLE heat;
ALTER TABLE events ADD COLUMN context TEXT;
{VOTE_TABLES}
CREATE TABLE facts (name TEXT PRIMARY KEY, value ANY) STRICT;
INSERT INTO facts VALUES ('identity', lower(hex(randomblob(16)))), ('restores', 0);
"""
MIGRATIONS = (CREATE_FORMAT_1, UPGRADE_TO_FORMAT_2)

SELECT_STAMP = """
SELECT (SELECT value FROM facts WHERE name = 'identity'), value FROM facts WHERE name = 'restores'
"""

# Writing events.
EVENT_COLUMNS = ", ".join(Event._fields)
EVENT_PLACEHOLDERS = ", ".join(["?"] * len(Event._fields))
# OR FAIL saves SQLite a statement journal. A failure rolls the whole transaction back anyway.
INSERT_EVENTS = f"INSERT OR FAIL INTO events ({EVENT_COLUMNS}) VALUES {{}} ON CONFLICT DO NOTHING"
# An event whose user (?1) already has its ID (?2) gets an unused number as its `clash`.
RESTORE_EVENT = f"""
INSERT INTO events ({EVENT_COLUMNS}, clash) VALUES ({EVENT_PLACEHOLDERS}, iif(
    EXISTS (SELECT 1 FROM events WHERE (user, id) = (?1, ?2)),
    (SELECT max(arrival) + 1 FROM events), 0
))
"""
DELETE_EVENT = "DELETE FROM events WHERE (user, id, item, time) = (?, ?, ?, ?)"

# Reading events. A row is an event's fields, and then its arrival.
TIME_INDEX = Event._fields.index("time")
ARRIVAL_INDEX = len(Event._fields)
SELECT_LAST_ARRIVAL = "SELECT max(arrival) FROM events"
SELECT_USER_BY_ARRIVAL = "SELECT user FROM events WHERE arrival = ?"
SELECT_KEYS_AFTER_ARRIVAL = "SELECT user, id FROM events WHERE arrival > ?"
SELECT_EVENT_BATCH = f"""
SELECT {EVENT_COLUMNS}, arrival FROM events WHERE arrival > :after
ORDER BY arrival LIMIT {STORE_BATCH_SIZE}
"""
# ?1 is the user and ?2 the limit. ?3 is the last arrival that was read, and ?4 the earliest time.
_NEWEST_EVENTS_TEMPLATE = f"""
SELECT {EVENT_COLUMNS}, arrival FROM events {{}} ORDER BY time DESC, arrival DESC LIMIT ?2
"""
_ARRIVED_SINCE = "WHERE user = ?1 AND arrival > ?3 AND time >= ?4"
SELECT_NEWEST_EVENTS = _NEWEST_EVENTS_TEMPLATE.format("WHERE user = ?1")
SELECT_ARRIVALS_BY_SCAN = _NEWEST_EVENTS_TEMPLATE.format(f"NOT INDEXED {_ARRIVED_SINCE}")
SELECT_ARRIVALS_BY_USER_INDEX = _NEWEST_EVENTS_TEMPLATE.format(
    f"INDEXED BY events_by_time {_ARRIVED_SINCE}"
)

# Users.
SELECT_USER = "SELECT attributes, merged FROM users WHERE user = ?"
SET_ATTRIBUTES = """
INSERT INTO users (user, attributes) VALUES (?, ?)
ON CONFLICT DO UPDATE SET attributes = coalesce(excluded.attributes, attributes)
"""
# Gives the target the events whose ID and item it lacks, and the attributes if it has none.
MERGE_USER = """
UPDATE events AS source SET user = :into, clash = iif(
    EXISTS (SELECT 1 FROM events WHERE (user, id, clash) = (:into, source.id, source.clash)),
    arrival, clash
) WHERE user = :user AND NOT EXISTS (
    SELECT 1 FROM events WHERE (user, id, item) = (:into, source.id, source.item)
);
INSERT INTO users VALUES (
    :into,
    (SELECT attributes FROM users WHERE user = :user AND :with_attributes),
    (SELECT max(position) FROM changes)
)
ON CONFLICT DO UPDATE SET attributes = coalesce(attributes, excluded.attributes),
    merged = excluded.merged
"""
DELETE_USER = "DELETE FROM events WHERE user = :user; DELETE FROM users WHERE user = :user"

# The feed.
SELECT_FEED_PAGE = f"""
SELECT * FROM changes WHERE position > :after ORDER BY position LIMIT {STORE_BATCH_SIZE}
"""
SELECT_FEED_ENTRY = "SELECT * FROM changes WHERE key = ?"
SELECT_FEED_POSITION = "SELECT position FROM changes WHERE key = ?"
APPEND_FEED_ENTRY = """
REPLACE INTO changes
VALUES (max(:now, coalesce((SELECT max(position) + 1 FROM changes), 0)), :key, :body)
"""
RESTORE_FEED_ENTRIES = """
INSERT OR IGNORE INTO changes VALUES {}
ON CONFLICT (key) DO UPDATE SET position = excluded.position, body = excluded.body
WHERE excluded.position > position
"""


class SqliteReadCursor(NamedTuple):
    """The SQLite store's ReadCursor: the state of the store and of one user at their last read."""

    store_last_arrival: int
    """The arrival of the last event of any user."""
    merge_position: int
    """The position of the last merge into the user."""
    user_last_arrival: int
    """The arrival of the user's newest event. After an erasure or a merge away, it is gone."""
    newest_time: int
    """The time of the user's newest event."""
    min_time: int
    """An event before this time is too old to be within the limit of the read."""
    new_event_count: int = 0
    """How many events have been read incrementally since the full read that set `min_time`."""


class SqliteStore(Store):
    """A store in one SQLite file."""

    concurrent_reads = 1  # They share one connection, and a second would time out behind the first.

    def __init__(
        self,
        path: Path,
        timeouts: StoreTimeouts,
        half_life: float,
        survive_power_cuts: bool = False,
    ) -> None:
        super().__init__(timeouts)
        self._database = SqliteConnection(path, MIGRATIONS, self.breaker, survive_power_cuts)
        self.votes = SqliteVoteStore(self._database, half_life)

    def check(self) -> None:
        self._database.check(STORE_FORMAT)

    def stamp(self) -> StoreStamp:
        return StoreStamp._make(self._database.read(SELECT_STAMP)[0])

    def close(self) -> None:
        self._database.close()

    def add_events(self, events: Sequence[Event]) -> list[Event]:
        rows = list(map(_to_row, events))
        with self._database.write_transaction() as writer:
            last_arrival = writer.execute(SELECT_LAST_ARRIVAL).get or 0
            if insert_rows(writer, INSERT_EVENTS, rows) == len(events):
                return list(events)
            added_keys = writer.execute(SELECT_KEYS_AFTER_ARRIVAL, (last_arrival,))
            # Where the batch repeats an ID, its first event is the one that was stored.
            first_by_key = {(event.user, event.id): event for event in reversed(events)}
            return [first_by_key[key] for key in added_keys]

    def read_users(
        self, users_and_cursors: Sequence[tuple[str, ReadCursor | None]], limit: int | None = None
    ) -> list[UserReadResult]:
        row_limit = limit or NO_LIMIT
        with self._database.read_transaction() as reader:
            last_arrival = reader.execute(SELECT_LAST_ARRIVAL).get or 0
            return [
                _read_user(reader, user, cursor, row_limit, last_arrival)
                for user, cursor in users_and_cursors
            ]

    def set_attributes(self, users: Mapping[str, Attributes | None]) -> None:
        rows = [
            (user, None if attributes is None else orjson.dumps(attributes))
            for user, attributes in users.items()
        ]
        with self._database.write_transaction() as writer:
            writer.executemany(SET_ATTRIBUTES, rows)

    def merge_or_erase_user(
        self, user: str, into: str | None, with_attributes: bool = True, covers_until: int = 0
    ) -> None:
        key, body = encode_identity_change(user, into, covers_until)
        with self._database.write_transaction() as writer:
            writer.execute(APPEND_FEED_ENTRY, {"now": now_micros(), "key": key, "body": body})
            if into is not None:
                parameters = {"user": user, "into": into, "with_attributes": with_attributes}
                writer.execute(MERGE_USER, parameters)
            writer.execute(DELETE_USER, {"user": user})
        transfer_votes(self.votes, user, into)
        if into is None:
            self._database.truncate_wal()

    def finish_identity_changes(self, older_than: float = 0.0) -> None:
        """Do nothing: an identity change is one transaction here, so none is left unfinished."""

    def purge_erased(self) -> None:
        self._database.truncate_wal()

    def all_events(self) -> Iterator[list[Event]]:
        after = 0
        while rows := self._database.read(SELECT_EVENT_BATCH, after=after):
            yield list(map(_parse_event, rows))
            after = rows[-1][ARRIVAL_INDEX]

    def all_users(self) -> dict[str, Attributes | None]:
        rows = self._database.read("SELECT user, attributes FROM users")
        return {user: _parse_attributes(attributes) for user, attributes in rows}

    def remove_events(self, events: Sequence[Event]) -> None:
        for start in range(0, len(events), STORE_BATCH_SIZE):
            batch = events[start : start + STORE_BATCH_SIZE]
            keys = [(event.user, event.id, event.item, event.time) for event in batch]
            with self._database.write_transaction() as writer:
                writer.executemany(DELETE_EVENT, keys)
            time.sleep(WRITER_PAUSE_SECONDS)

    def read_feed_page(self, after: int) -> list[FeedEntry]:
        rows = self._database.read(SELECT_FEED_PAGE, after=after)
        return list(map(FeedEntry._make, rows))

    def read_feed_entries(self, keys: Sequence[str]) -> dict[str, FeedEntry]:
        with self._database.write_transaction() as writer:
            rows = writer.executemany(SELECT_FEED_ENTRY, [(key,) for key in keys]).fetchall()
        return {entry.key: entry for entry in map(FeedEntry._make, rows)}

    def write_feed_entries(self, entries: Sequence[FeedEntry]) -> bool:
        now = now_micros()
        with self._database.write_transaction() as writer:
            for entry in entries:
                stored_position = writer.execute(SELECT_FEED_POSITION, (entry.key,)).get or 0
                if stored_position != entry.position:
                    return False
            rows = [{"now": now, "key": entry.key, "body": entry.body} for entry in entries]
            writer.executemany(APPEND_FEED_ENTRY, rows)
        return True

    def restore_events(self, events: Sequence[Event]) -> None:
        with self._database.write_transaction() as writer:
            writer.executemany(RESTORE_EVENT, map(_to_row, events))

    def restore_feed_entries(self, entries: Sequence[FeedEntry]) -> None:
        with self._database.write_transaction() as writer:
            restored_count = insert_rows(writer, RESTORE_FEED_ENTRIES, entries)
            if restored_count:
                writer.execute("UPDATE facts SET value = value + 1 WHERE name = 'restores'")


def _read_user(
    reader: apsw.Connection,
    user: str,
    cursor: ReadCursor | None,
    limit: int,
    store_last_arrival: int,
) -> UserReadResult:
    """Read only a user's new events if the cursor allows that, and otherwise all the newest."""
    attributes, merge_position = reader.execute(SELECT_USER, (user,)).fetchone() or (None, 0)

    rows = None
    if cursor is not None:
        previous = SqliteReadCursor(*cursor)
        if previous.merge_position == merge_position:
            rows = _read_new_rows(reader, user, previous, limit, store_last_arrival)

    is_incremental = rows is not None
    if rows is not None:
        user_last_arrival = previous.user_last_arrival
        newest_time = previous.newest_time
        min_time = previous.min_time
        new_event_count = previous.new_event_count + len(rows)
    else:
        rows = list[Any](reader.execute(SELECT_NEWEST_EVENTS, (user, limit)))
        user_last_arrival = 0
        newest_time = 0
        min_time = rows[-1][TIME_INDEX] if len(rows) == limit else NO_TIME
        new_event_count = 0
    if rows:
        user_last_arrival = rows[0][ARRIVAL_INDEX]
        newest_time = rows[0][TIME_INDEX]

    events = list(map(_parse_event, reversed(rows)))
    next_cursor = SqliteReadCursor(
        store_last_arrival,
        merge_position,
        user_last_arrival,
        newest_time,
        min_time,
        new_event_count,
    )
    return UserReadResult(events, _parse_attributes(attributes), next_cursor, is_incremental)


def _read_new_rows(
    reader: apsw.Connection,
    user: str,
    previous: SqliteReadCursor,
    limit: int,
    store_last_arrival: int,
) -> list[Any] | None:
    """Return the rows that have arrived since the previous read, newest first.

    Return None if they do not simply follow what was read, so that a full read is needed.
    """
    user_of_last_event = reader.execute(SELECT_USER_BY_ARRIVAL, (previous.user_last_arrival,)).get
    if user_of_last_event != user:
        # The user has been erased or merged away since, or had no events.
        return None

    if store_last_arrival - previous.store_last_arrival < MAX_SCANNED_ARRIVALS:
        query = SELECT_ARRIVALS_BY_SCAN
    else:
        query = SELECT_ARRIVALS_BY_USER_INDEX
    parameters = (user, limit, previous.store_last_arrival, previous.min_time)
    rows: list[Any] = reader.execute(query, parameters).fetchall()

    if 0 < limit <= previous.new_event_count + len(rows):
        # There are enough new events to replace all those of the last full read.
        return None
    if rows and rows[-1][TIME_INDEX] < previous.newest_time:
        # An event has arrived late, and belongs among those that were already read.
        return None
    return rows


def _to_row(event: Event) -> tuple[Any, ...]:
    context_json = orjson.dumps(dict(event.context)).decode() if event.context else None
    return *event[:CONTEXT_INDEX], context_json


def _parse_event(row: tuple[Any, ...]) -> Event:
    context_json = row[CONTEXT_INDEX]
    context = tuple(orjson.loads(context_json).items()) if context_json else ()
    return Event._make((*row[:CONTEXT_INDEX], context))


def _parse_attributes(attributes: bytes | None) -> Attributes | None:
    return None if attributes is None else dict(orjson.loads(attributes))
