"""An SQLite file that threads and processes share: its connections, timeouts and errors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import apsw
from filelock import FileLock

from nextpick.errors import StoreUnavailableError
from nextpick.formats import check_format
from nextpick.stores.health import Health

ROWS_AT_ONCE = 100
WRITE_CACHE_KIB, CHECKPOINT_PAGES = 32_000, 8000
"""Each row touches a page of each index, and these let a page be touched often for one write."""

PAUSE_FOR_WRITERS = 0.01
"""SQLite queues nobody, so a long job that never paused would starve the service's writes."""


class SqliteFile:
    """Reads have a connection of their own, so that they never wait behind a write."""

    def __init__(
        self, path: Path, schema: str, health: Health, survive_power_cuts: bool = False
    ) -> None:
        self.path, self._health, self._timeouts = path, health, health.timeouts
        self._reading, self._writing = threading.Lock(), threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The busy timeout does not cover two processes turning on WAL at once.
            with FileLock(f"{path}.lock"):
                self._writer = self._connect(self._timeouts.write, "IMMEDIATE")
                self._writer.pragma("journal_mode", "wal")
                self._writer.pragma("synchronous", "full" if survive_power_cuts else "normal")
                self._writer.pragma("secure_delete", "on")
                self._writer.pragma("cache_size", -WRITE_CACHE_KIB)
                self._writer.pragma("wal_autocheckpoint", CHECKPOINT_PAGES)
                if not self._writer.pragma("user_version"):
                    with self._writer:
                        self._writer.execute(schema)
            self._reader = self._connect(self._timeouts.read, "DEFERRED")
        except (OSError, apsw.Error) as error:
            raise self._unavailable(error) from error

    def check(self, newest_format: int) -> None:
        ((found,),) = self.read("PRAGMA user_version")
        check_format(f"The store at {self.path}", found, newest_format)

    def close(self) -> None:
        with self._reading, self._writing:
            self._reader.close()
            self._writer.close()

    def read(self, query: str, **parameters: Any) -> list[Any]:
        with self._using(self._reading, self._timeouts.read):
            return self._reader.execute(query, parameters).fetchall()

    @contextmanager
    def snapshot(self) -> Iterator[apsw.Connection]:
        with self._using(self._reading, self._timeouts.read), self._reader:
            yield self._reader

    @contextmanager
    def transaction(self) -> Iterator[apsw.Connection]:
        with self._using(self._writing, self._timeouts.write), self._writer:
            yield self._writer

    def empty_log(self) -> None:
        """It still has what was erased. If it is too busy to empty, it is overwritten later."""
        with self._using(self._writing, self._timeouts.write), suppress(apsw.BusyError):
            self._writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def _connect(self, timeout: float, transaction_mode: str) -> apsw.Connection:
        connection = apsw.Connection(str(self.path))
        connection.set_busy_timeout(int(timeout * 1000))
        connection.transaction_mode = transaction_mode
        return connection

    @contextmanager
    def _using(self, lock: threading.Lock, timeout: float) -> Iterator[None]:
        self._health.check_patience()
        if not lock.acquire(timeout=timeout):
            raise self._unavailable("it is busy")
        try:
            self._health.check_patience()
            yield
        except apsw.Error as error:
            raise self._unavailable(error) from error
        finally:
            lock.release()

    def _unavailable(self, cause: object) -> StoreUnavailableError:
        self._health.note_failure()
        return StoreUnavailableError(
            f"Cannot use the SQLite store at {self.path}: {cause}. "
            "Check --store, the folder's permissions and free space."
        )


def insert_rows(writer: apsw.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> int:
    """Many rows to a statement: after each one, this thread must wait its turn for Python again."""
    changes = 0
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        writer.execute(statement.format(values), list(chain.from_iterable(some)))
        changes += writer.changes()
    return changes
