"""The embedded store: one SQLite file that all workers on a machine share."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import apsw
import orjson
from filelock import FileLock

from nextpick.data.events import NO_TIME, now_micros
from nextpick.errors import StoreUnavailableError
from nextpick.formats import STORE_FORMAT, check_format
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

# `merged` is the position in the feed of the last merge into a user.
# `clash` is 0, except for an event that a merge brought to a user who had its ID already.
SCHEMA = f"""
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
PRAGMA user_version = {STORE_FORMAT};
"""
COLUMNS = ", ".join(Event._fields)
# OR FAIL spares SQLite a journal for each statement. A failure rolls the transaction back anyway.
INSERT = f"INSERT OR FAIL INTO events ({COLUMNS}) VALUES {{}} ON CONFLICT DO NOTHING"
SELECT_END = "SELECT max(arrival) FROM events"
SELECT_USER = "SELECT attributes, merged FROM users WHERE user = ?"
SELECT_OWNER = "SELECT user FROM events WHERE arrival = ?"
NEWEST = f"SELECT {COLUMNS}, arrival FROM events {{}} ORDER BY time DESC, arrival DESC LIMIT ?2"
SELECT_EVENTS = NEWEST.format("WHERE user = ?1")
ARRIVED = "WHERE user = ?1 AND arrival > ?3 AND time >= ?4"
SELECT_OWN_ARRIVALS = NEWEST.format(f"INDEXED BY events_by_time {ARRIVED}")
SELECT_ARRIVALS = NEWEST.format(f"NOT INDEXED {ARRIVED}")
FEW_ARRIVALS = 500
"""So few of everyone's events are looked through sooner than all of a busy user's."""

TIME = Event._fields.index("time")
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
ON CONFLICT DO UPDATE SET attributes = excluded.attributes
"""
FORGET = "DELETE FROM events WHERE user = :user; DELETE FROM users WHERE user = :user"
NEXT = "max(:now, coalesce((SELECT max(position) + 1 FROM {}), 0))"
WRITE_CHANGE = f"REPLACE INTO changes VALUES ({NEXT.format('changes')}, :key, :body)"
ADD_HEAT = """
INSERT OR FAIL INTO heat VALUES {{}}
ON CONFLICT (item) DO UPDATE SET position = excluded.position, time = max(time, excluded.time),
    total = total * pow(0.5, max(excluded.time - time, 0) / {half_life:f})
        + excluded.total * pow(0.5, max(time - excluded.time, 0) / {half_life:f})
"""
ROWS_AT_ONCE = 100
WRITE_CACHE_KIB, CHECKPOINT_PAGES = 32_000, 8000
"""Each event touches a page of each index, and these let a page be touched often for one write."""

PAUSE_FOR_WRITERS = 0.01
"""SQLite queues nobody, so a long job that never paused would starve the service's writes."""


class Place(NamedTuple):
    """This store's Mark."""

    end: int
    """Everyone's last arrival."""
    merged: int
    last: int
    """The arrival of the user's newest event. An erasure or a merge away takes it for good."""
    time: int
    floor: int
    """An event before this time is too old to be read."""
    gained: int = 0
    """How many events have come since the floor was set."""


class SqliteStore(Store):
    """Reads have a connection of their own, so that they never wait behind a write."""

    def __init__(self, path: Path, survive_power_cuts: bool = False) -> None:
        super().__init__()
        self._path = path
        self._reading, self._writing = threading.Lock(), threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The busy timeout does not cover two processes turning on WAL at once.
            with FileLock(f"{path}.lock"):
                self._writer = self._connect(WRITE_TIMEOUT, "IMMEDIATE")
                self._writer.pragma("journal_mode", "wal")
                self._writer.pragma("synchronous", "full" if survive_power_cuts else "normal")
                self._writer.pragma("secure_delete", "on")
                self._writer.pragma("cache_size", -WRITE_CACHE_KIB)
                self._writer.pragma("wal_autocheckpoint", CHECKPOINT_PAGES)
                if not self._writer.pragma("user_version"):
                    with self._writer:
                        self._writer.execute(SCHEMA)
            self._reader = self._connect(READ_TIMEOUT, "DEFERRED")
        except (OSError, apsw.Error) as error:
            raise self._unavailable(error) from error

    def check(self) -> None:
        ((found,),) = self._read("PRAGMA user_version")
        check_format(f"The store at {self._path}", found, STORE_FORMAT)

    def close(self) -> None:
        with self._reading, self._writing:
            self._reader.close()
            self._writer.close()

    def add_events(self, events: Sequence[Event]) -> list[Event]:
        with self._transaction() as writer:
            end = writer.execute(SELECT_END).get or 0
            if _insert(writer, INSERT, events) == len(events):
                return list(events)
            added = writer.execute("SELECT user, id FROM events WHERE arrival > ?", (end,))
            firsts = {event[:2]: event for event in reversed(events)}
            return [firsts[key] for key in added]

    def read_users(
        self, wanted: Sequence[tuple[str, Mark | None]], limit: int | None = None
    ) -> list[Reading]:
        with self._snapshot() as reader:
            end = reader.execute(SELECT_END).get or 0
            return [self._read_user(user, mark, limit or -1, end) for user, mark in wanted]

    def set_attributes(self, users: Mapping[str, Attributes]) -> None:
        rows = [(user, orjson.dumps(attributes)) for user, attributes in users.items()]
        with self._transaction() as writer:
            writer.executemany(SET_ATTRIBUTES, rows)

    def move_user(self, user: str, into: str | None, with_attributes: bool = True) -> None:
        key, body = ledger_entry(user, into)
        with self._transaction() as writer:
            writer.execute(WRITE_CHANGE, {"now": now_micros(), "key": key, "body": body})
            if into is not None:
                writer.execute(MERGE, {"user": user, "into": into, "brings": with_attributes})
            writer.execute(FORGET, {"user": user})
        if into is None:
            # The log still has the old pages. If it is too busy to empty, it is overwritten later.
            with self._using(self._writing, WRITE_TIMEOUT), suppress(apsw.BusyError):
                self._writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def finish_moves(self, older_than: float = 0.0) -> None:
        """A move is one transaction here, so none is ever left unfinished."""

    def all_events(self) -> Iterator[list[Event]]:
        query = f"SELECT arrival, {COLUMNS} FROM events WHERE arrival > :after ORDER BY arrival"
        after = 0
        while rows := self._read(f"{query} LIMIT {PAGE}", after=after):
            yield [Event._make(row[1:]) for row in rows]
            after = rows[-1][0]

    def all_users(self) -> dict[str, Attributes | None]:
        rows = self._read("SELECT user, attributes FROM users")
        return {user: _parsed(attributes) for user, attributes in rows}

    def remove_events(self, events: Sequence[Event]) -> None:
        for start in range(0, len(events), PAGE):
            with self._transaction() as writer:
                writer.executemany(
                    "DELETE FROM events WHERE (user, id, item, time) = (?, ?, ?, ?)",
                    [event[:4] for event in events[start : start + PAGE]],
                )
            time.sleep(PAUSE_FOR_WRITERS)

    def changes(self, after: int) -> list[Change]:
        return list(map(Change._make, self._page("changes", after)))

    def read_changes(self, keys: Sequence[str]) -> dict[str, Change]:
        query = "SELECT * FROM changes WHERE key = ?"
        with self._transaction() as writer:
            rows = writer.executemany(query, [(key,) for key in keys]).fetchall()
        return {change.key: change for change in map(Change._make, rows)}

    def write_changes(self, changes: Sequence[Change]) -> bool:
        query, now = "SELECT position FROM changes WHERE key = ?", now_micros()
        with self._transaction() as writer:
            if any((writer.execute(query, (c.key,)).get or 0) != c.position for c in changes):
                return False
            rows = [{"now": now, "key": change.key, "body": change.body} for change in changes]
            writer.executemany(WRITE_CHANGE, rows)
        return True

    def add_heat(self, counts: Sequence[tuple[str, float, int]], half_life: float) -> None:
        with self._transaction() as writer:
            first = writer.execute(f"SELECT {NEXT.format('heat')}", {"now": now_micros()}).get
            rows = [(position, *count) for position, count in enumerate(counts, first)]
            _insert(writer, ADD_HEAT.format(half_life=half_life), rows)

    def heat(self, after: int) -> list[Heat]:
        return list(map(Heat._make, self._page("heat", after)))

    def remove_heat(self, before: int) -> None:
        with self._transaction() as writer:
            writer.execute("DELETE FROM heat WHERE position < ?", (before,))

    def _connect(self, timeout: float, transaction_mode: str) -> apsw.Connection:
        connection = apsw.Connection(str(self._path))
        connection.set_busy_timeout(int(timeout * 1000))
        connection.transaction_mode = transaction_mode
        return connection

    def _read_user(self, user: str, mark: Mark | None, limit: int, end: int) -> Reading:
        attributes, merged = self._reader.execute(SELECT_USER, (user,)).fetchone() or (None, 0)
        rows = None if mark is None else self._rows_since(Place(*mark), user, merged, limit, end)
        if mark is not None and rows is not None:
            *newest, floor, gained = mark[2:]
            continues, gained = True, gained + len(rows)
        else:
            rows = list[Any](self._reader.execute(SELECT_EVENTS, (user, limit)))
            floor = rows[-1][TIME] if len(rows) == limit else NO_TIME
            continues, newest, gained = False, [0, 0], 0
        last, time = (rows[0][-1], rows[0][TIME]) if rows else newest
        events = [Event._make(row[:-1]) for row in reversed(rows)]
        place = Place(end, merged, last, time, floor, gained)
        return Reading(events, _parsed(attributes), place, continues)

    def _rows_since(
        self, place: Place, user: str, merged: int, limit: int, end: int
    ) -> list[Any] | None:
        """Newest first. None if they do not simply follow what was read."""
        execute = self._reader.execute
        if place.merged != merged or execute(SELECT_OWNER, (place.last,)).get != user:
            return None
        query = SELECT_ARRIVALS if end - place.end < FEW_ARRIVALS else SELECT_OWN_ARRIVALS
        rows: list[Any] = execute(query, (user, limit, place.end, place.floor)).fetchall()
        too_many = 0 < limit <= place.gained + len(rows)
        return None if too_many or (rows and rows[-1][TIME] < place.time) else rows

    def _page(self, table: str, after: int) -> list[Any]:
        query = f"SELECT * FROM {table} WHERE position > :after ORDER BY position LIMIT {PAGE}"
        return self._read(query, after=after)

    def _read(self, query: str, **parameters: Any) -> list[Any]:
        with self._using(self._reading, READ_TIMEOUT):
            return self._reader.execute(query, parameters).fetchall()

    @contextmanager
    def _snapshot(self) -> Iterator[apsw.Connection]:
        with self._using(self._reading, READ_TIMEOUT), self._reader:
            yield self._reader

    @contextmanager
    def _transaction(self) -> Iterator[apsw.Connection]:
        with self._using(self._writing, WRITE_TIMEOUT), self._writer:
            yield self._writer

    @contextmanager
    def _using(self, lock: threading.Lock, timeout: float) -> Iterator[None]:
        self.health.check_patience()
        if not lock.acquire(timeout=timeout):
            raise self._unavailable("it is busy")
        try:
            self.health.check_patience()
            yield
        except apsw.Error as error:
            raise self._unavailable(error) from error
        finally:
            lock.release()

    def _unavailable(self, cause: object) -> StoreUnavailableError:
        self.health.note_failure()
        return StoreUnavailableError(
            f"Cannot use the SQLite store at {self._path}: {cause}. "
            "Check --store, the folder's permissions and free space."
        )


def _insert(writer: apsw.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> int:
    """Many rows to a statement: after each one, this thread must wait its turn for Python again."""
    changes = 0
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        writer.execute(statement.format(values), list(chain.from_iterable(some)))
        changes += writer.changes()
    return changes


def _parsed(attributes: bytes | None) -> Attributes | None:
    return None if attributes is None else dict(orjson.loads(attributes))
