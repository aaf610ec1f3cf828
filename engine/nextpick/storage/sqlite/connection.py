"""An SQLite file that threads and processes share: its connections, timeouts and errors."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import apsw
from filelock import FileLock

from nextpick.errors import StoreUnavailableError
from nextpick.formats import check_format
from nextpick.storage.health import CircuitBreaker

INSERT_BATCH_SIZE = 100
WRITE_CACHE_KIB, CHECKPOINT_PAGES = 32_000, 8000
"""Each row touches a page of each index, and these let a page be touched often for one write."""

WRITER_PAUSE_SECONDS = 0.01
"""SQLite queues nobody, so a long job that never paused would starve the service's writes."""


class _Session:
    """One connection, used by one thread at a time. It follows its file if that is replaced."""

    def __init__(self, path: Path, connect: Callable[[], apsw.Connection], timeout: float) -> None:
        self.lock = threading.Lock()
        self.timeout = timeout
        self._path = path
        self._connect = connect
        self._connection = connect()
        self._inode = self._current_inode()

    def connection(self) -> apsw.Connection:
        """A deleted file would go on taking writes that no other process could read."""
        if self._current_inode() != self._inode:
            replaced = self._connection
            self._connection = self._connect()
            self._inode = self._current_inode()
            replaced.close()
        return self._connection

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None


class SqliteConnection:
    """Reads have a connection of their own, so that they never wait behind a write."""

    def __init__(
        self,
        path: Path,
        migrations: Sequence[str],
        breaker: CircuitBreaker,
        survive_power_cuts: bool = False,
    ) -> None:
        """The script `migrations[n]` takes a file from format n to the next. A new file has 0."""
        self.path = path
        self._migrations = migrations
        self._health = breaker
        self._survive_power_cuts = survive_power_cuts
        try:
            self._writer = _Session(path, self._connect_writer, breaker.timeouts.write)
            self._reader = _Session(path, self._connect_reader, breaker.timeouts.read)
        except (OSError, apsw.Error) as error:
            raise self._unavailable(error) from error

    def check(self, newest_format: int) -> None:
        ((found,),) = self.read("PRAGMA user_version")
        check_format(f"The store at {self.path}", found, newest_format)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def read(self, query: str, **parameters: Any) -> list[Any]:
        with self._using(self._reader) as reader:
            return reader.execute(query, parameters).fetchall()

    @contextmanager
    def read_transaction(self) -> Iterator[apsw.Connection]:
        with self._using(self._reader) as reader, reader:
            yield reader

    @contextmanager
    def write_transaction(self) -> Iterator[apsw.Connection]:
        with self._using(self._writer) as writer, writer:
            yield writer

    def truncate_wal(self) -> None:
        """It still has what was erased. If it is too busy to empty, it is overwritten later."""
        with self._using(self._writer) as writer, suppress(apsw.BusyError):
            writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def _connect_writer(self) -> apsw.Connection:
        connection = self._connect(self._health.timeouts.write, "IMMEDIATE")
        connection.pragma("synchronous", "full" if self._survive_power_cuts else "normal")
        connection.pragma("cache_size", -WRITE_CACHE_KIB)
        connection.pragma("wal_autocheckpoint", CHECKPOINT_PAGES)
        return connection

    def _connect_reader(self) -> apsw.Connection:
        return self._connect(self._health.timeouts.read, "DEFERRED")

    def _connect(self, timeout: float, transaction_mode: str) -> apsw.Connection:
        """Open the file, which is made or brought up to date if need be."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The busy timeout does not cover two processes turning on WAL at once.
        with FileLock(f"{self.path}.lock"):
            if not self.path.exists():
                # These belong to a lost file, which other processes may still have open.
                for suffix in ("-wal", "-shm"):
                    Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            connection = apsw.Connection(str(self.path))
            connection.set_busy_timeout(int(self._health.timeouts.write * 1000))
            connection.pragma("journal_mode", "wal")
            connection.pragma("secure_delete", "on")
            connection.transaction_mode = "IMMEDIATE"
            found = connection.pragma("user_version")
            if found < len(self._migrations):
                with connection:
                    for script in self._migrations[found:]:
                        connection.execute(script)
                    connection.pragma("user_version", len(self._migrations))
        connection.set_busy_timeout(int(timeout * 1000))
        connection.transaction_mode = transaction_mode
        return connection

    @contextmanager
    def _using(self, session: _Session) -> Iterator[apsw.Connection]:
        self._health.raise_if_failed_while_waiting()
        if not session.lock.acquire(timeout=session.timeout):
            raise self._unavailable("it is busy")
        try:
            self._health.raise_if_failed_while_waiting()
            yield session.connection()
        except (OSError, apsw.Error) as error:
            raise self._unavailable(error) from error
        finally:
            session.lock.release()

    def _unavailable(self, cause: object) -> StoreUnavailableError:
        self._health.record_failure()
        return StoreUnavailableError(
            f"Cannot use the SQLite store at {self.path}: {cause}. "
            "Check --store, the folder's permissions and free space."
        )


def insert_rows(writer: apsw.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> int:
    """Many rows to a statement: after each one, this thread must wait its turn for Python again."""
    changes = 0
    for start in range(0, len(rows), INSERT_BATCH_SIZE):
        some = rows[start : start + INSERT_BATCH_SIZE]
        values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        writer.execute(statement.format(values), list(chain.from_iterable(some)))
        changes += writer.changes()
    return changes
