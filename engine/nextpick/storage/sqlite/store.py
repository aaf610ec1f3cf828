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
from nextpick.storage.sqlite.connection import WRITER_PAUSE_SECONDS, SqliteConnection, insert_rows
from nextpick.storage.sqlite.votes import VOTE_TABLES, SqliteVoteStore

# `merged` is the position in the feed of the last merge into a user.
# `clash` is 0, except for an event that a merge brought to a user who had its ID already.
FORMAT_1 = """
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
TO_FORMAT_2 = f"""
DROP TABLE heat;
{VOTE_TABLES}
CREATE TABLE facts (name TEXT PRIMARY KEY, value ANY) STRICT;
INSERT INTO facts VALUES ('identity', lower(hex(randomblob(16)))), ('restores', 0);
"""
STAMP = """
SELECT (SELECT value FROM facts WHERE name = 'identity'), value FROM facts WHERE name = 'restores'
"""
COLUMNS = ", ".join(Event._fields)
# OR FAIL spares SQLite a journal for each statement. A failure rolls the transaction back anyway.
INSERT = f"INSERT OR FAIL INTO events ({COLUMNS}) VALUES {{}} ON CONFLICT DO NOTHING"
RESTORE = f"""
INSERT INTO events ({COLUMNS}, clash) VALUES ({", ".join("?" * len(Event._fields))}, iif(
    EXISTS (SELECT 1 FROM events WHERE (user, id) = (?1, ?2)),
    (SELECT max(arrival) + 1 FROM events), 0
))
"""
SELECT_LAST_ARRIVAL = "SELECT max(arrival) FROM events"
SELECT_USER = "SELECT attributes, merged FROM users WHERE user = ?"
SELECT_USER_BY_ARRIVAL = "SELECT user FROM events WHERE arrival = ?"
NEWEST = f"SELECT {COLUMNS}, arrival FROM events {{}} ORDER BY time DESC, arrival DESC LIMIT ?2"
SELECT_EVENTS = NEWEST.format("WHERE user = ?1")
ARRIVED = "WHERE user = ?1 AND arrival > ?3 AND time >= ?4"
SELECT_ARRIVALS_BY_USER_INDEX = NEWEST.format(f"INDEXED BY events_by_time {ARRIVED}")
SELECT_ARRIVALS = NEWEST.format(f"NOT INDEXED {ARRIVED}")
MAX_SCANNED_ARRIVALS = 500
"""So few of everyone's events are looked through sooner than all of a busy user's."""

TIME_INDEX = Event._fields.index("time")
MERGE = """
UPDATE events AS moved SET user = :into, clash = iif(
    EXISTS (SELECT 1 FROM events WHERE (user, id, clash) = (:into, moved.id, moved.clash)),
    arrival, clash
) WHERE user = :user AND NOT EXISTS (
    SELECT 1 FROM events WHERE (user, id, item) = (:into, moved.id, moved.item)
);
INSERT INTO users VALUES (
    :into,
    (SELECT attributes FROM users WHERE user = :user AND :brings),
    (SELECT max(position) FROM changes)
)
ON CONFLICT DO UPDATE SET attributes = coalesce(attributes, excluded.attributes),
    merged = excluded.merged
"""
SET_ATTRIBUTES = """
INSERT INTO users (user, attributes) VALUES (?, ?)
ON CONFLICT DO UPDATE SET attributes = coalesce(excluded.attributes, attributes)
"""
DELETE_USER = "DELETE FROM events WHERE user = :user; DELETE FROM users WHERE user = :user"
NEXT_POSITION = "max(:now, coalesce((SELECT max(position) + 1 FROM {}), 0))"
WRITE_CHANGE = f"REPLACE INTO changes VALUES ({NEXT_POSITION.format('changes')}, :key, :body)"
RESTORE_CHANGES = """
INSERT OR IGNORE INTO changes VALUES {}
ON CONFLICT (key) DO UPDATE SET position = excluded.position, body = excluded.body
WHERE excluded.position > position
"""


class SqliteReadCursor(NamedTuple):
    """This store's Mark."""

    store_last_arrival: int
    """Everyone's last arrival."""
    merge_position: int
    user_last_arrival: int
    """The arrival of the user's newest event. An erasure or a merge away takes it for good."""
    time: int
    min_time: int
    """An event before this time is too old to be read."""
    new_event_count: int = 0
    """How many events have come since the floor was set."""


class SqliteStore(Store):
    def __init__(
        self,
        path: Path,
        timeouts: StoreTimeouts,
        half_life: float,
        survive_power_cuts: bool = False,
    ) -> None:
        super().__init__(timeouts)
        self._file = SqliteConnection(
            path, [FORMAT_1, TO_FORMAT_2], self.breaker, survive_power_cuts
        )
        self.votes = SqliteVoteStore(self._file, half_life)

    def check(self) -> None:
        self._file.check(STORE_FORMAT)

    def stamp(self) -> StoreStamp:
        return StoreStamp._make(self._file.read(STAMP)[0])

    def close(self) -> None:
        self._file.close()

    def add_events(self, events: Sequence[Event]) -> list[Event]:
        with self._file.write_transaction() as writer:
            end = writer.execute(SELECT_LAST_ARRIVAL).get or 0
            if insert_rows(writer, INSERT, events) == len(events):
                return list(events)
            added = writer.execute("SELECT user, id FROM events WHERE arrival > ?", (end,))
            firsts = {event[:2]: event for event in reversed(events)}
            return [firsts[key] for key in added]

    def read_users(
        self, wanted: Sequence[tuple[str, ReadCursor | None]], limit: int | None = None
    ) -> list[UserReadResult]:
        with self._file.read_transaction() as reader:
            end = reader.execute(SELECT_LAST_ARRIVAL).get or 0
            return [_read_user(reader, user, mark, limit or -1, end) for user, mark in wanted]

    def set_attributes(self, users: Mapping[str, Attributes | None]) -> None:
        rows = [(user, None if own is None else orjson.dumps(own)) for user, own in users.items()]
        with self._file.write_transaction() as writer:
            writer.executemany(SET_ATTRIBUTES, rows)

    def move_user(
        self, user: str, into: str | None, with_attributes: bool = True, covers_until: int = 0
    ) -> None:
        key, body = encode_identity_change(user, into, covers_until)
        with self._file.write_transaction() as writer:
            writer.execute(WRITE_CHANGE, {"now": now_micros(), "key": key, "body": body})
            if into is not None:
                writer.execute(MERGE, {"user": user, "into": into, "brings": with_attributes})
            writer.execute(DELETE_USER, {"user": user})
        move_votes(self.votes, user, into)
        if into is None:
            self._file.truncate_wal()

    def finish_moves(self, older_than: float = 0.0) -> None:
        """A move is one transaction here, so none is ever left unfinished."""

    def purge_erased(self) -> None:
        self._file.truncate_wal()

    def all_events(self) -> Iterator[list[Event]]:
        query = f"SELECT arrival, {COLUMNS} FROM events WHERE arrival > :after ORDER BY arrival"
        after = 0
        while rows := self._file.read(f"{query} LIMIT {STORE_BATCH_SIZE}", after=after):
            yield [Event._make(row[1:]) for row in rows]
            after = rows[-1][0]

    def all_users(self) -> dict[str, Attributes | None]:
        rows = self._file.read("SELECT user, attributes FROM users")
        return {user: _parsed(attributes) for user, attributes in rows}

    def remove_events(self, events: Sequence[Event]) -> None:
        for start in range(0, len(events), STORE_BATCH_SIZE):
            with self._file.write_transaction() as writer:
                writer.executemany(
                    "DELETE FROM events WHERE (user, id, item, time) = (?, ?, ?, ?)",
                    [event[:4] for event in events[start : start + STORE_BATCH_SIZE]],
                )
            time.sleep(WRITER_PAUSE_SECONDS)

    def read_feed_page(self, after: int) -> list[FeedEntry]:
        query = f"SELECT * FROM changes WHERE position > :after ORDER BY position LIMIT {STORE_BATCH_SIZE}"
        return list(map(FeedEntry._make, self._file.read(query, after=after)))

    def read_feed_entries(self, keys: Sequence[str]) -> dict[str, FeedEntry]:
        query = "SELECT * FROM changes WHERE key = ?"
        with self._file.write_transaction() as writer:
            rows = writer.executemany(query, [(key,) for key in keys]).fetchall()
        return {change.key: change for change in map(FeedEntry._make, rows)}

    def write_feed_entries(self, changes: Sequence[FeedEntry]) -> bool:
        query, now = "SELECT position FROM changes WHERE key = ?", now_micros()
        with self._file.write_transaction() as writer:
            if any((writer.execute(query, (c.key,)).get or 0) != c.position for c in changes):
                return False
            rows = [{"now": now, "key": change.key, "body": change.body} for change in changes]
            writer.executemany(WRITE_CHANGE, rows)
        return True

    def restore_events(self, events: Sequence[Event]) -> None:
        with self._file.write_transaction() as writer:
            writer.executemany(RESTORE, events)

    def restore_feed_entries(self, changes: Sequence[FeedEntry]) -> None:
        with self._file.write_transaction() as writer:
            if insert_rows(writer, RESTORE_CHANGES, changes):
                writer.execute("UPDATE facts SET value = value + 1 WHERE name = 'restores'")


def _read_user(
    reader: apsw.Connection, user: str, mark: ReadCursor | None, limit: int, end: int
) -> UserReadResult:
    attributes, merged = reader.execute(SELECT_USER, (user,)).fetchone() or (None, 0)
    rows = (
        None
        if mark is None
        else _rows_since(reader, SqliteReadCursor(*mark), user, merged, limit, end)
    )
    if mark is not None and rows is not None:
        *newest, floor, gained = mark[2:]
        continues, gained = True, gained + len(rows)
    else:
        rows = list[Any](reader.execute(SELECT_EVENTS, (user, limit)))
        floor = rows[-1][TIME_INDEX] if len(rows) == limit else NO_TIME
        continues, newest, gained = False, [0, 0], 0
    last, time = (rows[0][-1], rows[0][TIME_INDEX]) if rows else newest
    events = [Event._make(row[:-1]) for row in reversed(rows)]
    place = SqliteReadCursor(end, merged, last, time, floor, gained)
    return UserReadResult(events, _parsed(attributes), place, continues)


def _rows_since(
    reader: apsw.Connection, place: SqliteReadCursor, user: str, merged: int, limit: int, end: int
) -> list[Any] | None:
    """Newest first. None if they do not simply follow what was read."""
    execute = reader.execute
    if (
        place.merge_position != merged
        or execute(SELECT_USER_BY_ARRIVAL, (place.user_last_arrival,)).get != user
    ):
        return None
    query = (
        SELECT_ARRIVALS
        if end - place.store_last_arrival < MAX_SCANNED_ARRIVALS
        else SELECT_ARRIVALS_BY_USER_INDEX
    )
    rows: list[Any] = execute(
        query, (user, limit, place.store_last_arrival, place.min_time)
    ).fetchall()
    too_many = 0 < limit <= place.new_event_count + len(rows)
    return None if too_many or (rows and rows[-1][TIME_INDEX] < place.time) else rows


def _parsed(attributes: bytes | None) -> Attributes | None:
    return None if attributes is None else dict(orjson.loads(attributes))
