"""The embedded store: one SQLite file that all workers on a machine share."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import apsw
from filelock import FileLock

from nextpick.errors import StoreUnavailableError
from nextpick.stores.base import FORMAT, READ_TIMEOUT, WRITE_TIMEOUT, Event, Store, check_format

SCHEMA = f"""
CREATE TABLE events (
    arrival INTEGER PRIMARY KEY,
    user TEXT NOT NULL, id TEXT NOT NULL, item TEXT NOT NULL, time INTEGER NOT NULL,
    type TEXT, value REAL, dwell REAL, request_id TEXT,
    UNIQUE (user, id)
) STRICT;
CREATE INDEX events_by_time ON events (user, time);
PRAGMA user_version = {FORMAT};
"""
COLUMNS = ", ".join(Event._fields)
INSERT = f"""
INSERT INTO events ({COLUMNS}) VALUES ({", ".join("?" * len(Event._fields))})
ON CONFLICT (user, id) DO NOTHING
"""
SELECT = f"SELECT {COLUMNS} FROM events WHERE user = ? ORDER BY time DESC, arrival DESC LIMIT ?"


class SqliteStore(Store):
    """Reads have a connection of their own, so that they never wait behind a write."""

    def __init__(self, path: Path, survive_power_cuts: bool = False) -> None:
        self._path = path
        self._reading, self._writing = threading.Lock(), threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The busy timeout does not cover two processes turning on WAL at once.
            with FileLock(f"{path}.lock"):
                self._writer = self._connect(WRITE_TIMEOUT)
                self._writer.pragma("journal_mode", "wal")
                self._writer.pragma("synchronous", "full" if survive_power_cuts else "normal")
                self._create_tables()
            self._reader = self._connect(READ_TIMEOUT)
        except (OSError, apsw.Error) as error:
            raise self._unavailable(error) from error

    def add_events(self, events: Sequence[Event]) -> int:
        with self._using(self._writing, WRITE_TIMEOUT):
            before = self._writer.total_changes()
            with self._writer:
                self._writer.executemany(INSERT, events)
            return self._writer.total_changes() - before

    def newest_events(self, user: str, limit: int) -> list[Event]:
        with self._using(self._reading, READ_TIMEOUT):
            rows = self._reader.execute(SELECT, (user, limit)).fetchall()
        return list(map(Event._make, reversed(rows)))

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _connect(self, timeout: float) -> apsw.Connection:
        connection = apsw.Connection(str(self._path))
        connection.set_busy_timeout(int(timeout * 1000))
        connection.transaction_mode = "IMMEDIATE"
        return connection

    def _create_tables(self) -> None:
        found = self._writer.pragma("user_version")
        check_format(found, str(self._path))
        if not found:
            with self._writer:
                self._writer.execute(SCHEMA)

    @contextmanager
    def _using(self, lock: threading.Lock, timeout: float) -> Iterator[None]:
        if not lock.acquire(timeout=timeout):
            raise self._unavailable("it is busy")
        try:
            yield
        except apsw.Error as error:
            raise self._unavailable(error) from error
        finally:
            lock.release()

    def _unavailable(self, cause: object) -> StoreUnavailableError:
        return StoreUnavailableError(
            f"Cannot use the SQLite store at {self._path}: {cause}. "
            "Check --store, the folder's permissions and free space."
        )
