"""An SQLite file that threads and processes share: its connections, timeouts and errors."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import apsw

from nextpick.errors import StoreUnavailableError
from nextpick.formats import check_format
from nextpick.storage.health import CircuitBreaker
from nextpick.storage.sqlite.full_disk import (
    NoRoomError,
    is_for_lack_of_room,
    opening_lock,
    read_only_connection,
)

INSERT_BATCH_SIZE = 100
"""How many rows one INSERT statement carries."""

# Each row changes a page of each index. A large cache and rare checkpoints of the write-ahead log
# let a page change many times for each time that it is written to disk.
WRITE_CACHE_KIB = 32_000
CHECKPOINT_PAGES = 8000

WRITER_PAUSE_SECONDS = 0.01
"""How long a long job pauses between its transactions.

SQLite has no queue of writers, so a job that never paused would starve the service's writes.
"""

RECONNECT_SECONDS = 1.0
"""How often reads try to get an ordinary connection while the disk is full."""


class _Session:
    """One connection, used by one thread at a time. It reconnects if its file is replaced."""

    def __init__(
        self,
        path: Path,
        connect: Callable[[], apsw.Connection],
        timeout: float,
        retry_seconds: float = 0.0,
    ) -> None:
        """Connect. If the disk is full, later uses try again, at most once in `retry_seconds`."""
        self.lock = threading.Lock()
        self.timeout = timeout
        self._path = path
        self._connect = connect
        self._retry_seconds = retry_seconds
        self._next_attempt = -math.inf
        self._connection: apsw.Connection | None = None
        self._inode: int | None = None
        self._is_closed = False
        self.connection()

    def connection(self) -> apsw.Connection | None:
        """Return the connection, or None if the disk has no room to open one.

        It reconnects if the file has been deleted or replaced. A deleted file would go on taking
        writes that no other process could read.
        """
        if self._is_closed:
            raise apsw.ConnectionClosedError("it is closed")
        if self._connection is not None and self._current_inode() == self._inode:
            return self._connection
        if time.monotonic() < self._next_attempt:
            return None
        replaced = self._connection
        try:
            self._connection = self._connect()
        except NoRoomError:
            self._next_attempt = time.monotonic() + self._retry_seconds
            return None
        self._inode = self._current_inode()
        if replaced is not None:
            replaced.close()
        return self._connection

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
            if self._connection is not None:
                self._connection.close()

    def _current_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None


class SqliteConnection:
    """Thread-safe access to one SQLite file. Failures raise StoreUnavailableError.

    Reads have a connection of their own, so that they never wait behind a write. They also
    work on a disk that was already full when the file was opened.
    """

    def __init__(
        self,
        path: Path,
        migrations: Sequence[str],
        breaker: CircuitBreaker,
        survive_power_cuts: bool = False,
    ) -> None:
        """Open the file, and create or upgrade it if necessary.

        The script `migrations[n]` takes a file from format n to the next, and a new file has
        format 0. With `survive_power_cuts`, each commit waits until it is on the disk.
        """
        self.path = path
        self._migrations = migrations
        self._breaker = breaker
        self._survive_power_cuts = survive_power_cuts
        try:
            self._writer = _Session(path, self._connect_writer, breaker.timeouts.write)
            self._reader = _Session(
                path, self._connect_reader, breaker.timeouts.read, RECONNECT_SECONDS
            )
        except (OSError, apsw.Error) as error:
            raise self._unavailable(error) from error

    def check(self, newest_format: int) -> None:
        """Refuse a file whose format is newer than this release reads."""
        try:
            ((stored_format,),) = self.read("PRAGMA user_version")
        except StoreUnavailableError as error:
            if isinstance(error.__cause__, NoRoomError):
                return  # The file is new or of an older format, and is set up once there is room.
            raise
        check_format(f"The store at {self.path}", stored_format, newest_format)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def read(self, query: str, **parameters: Any) -> list[Any]:
        """Run one query with named parameters, and return all its rows."""
        with self._acquire(self._reader) as reader:
            return reader.execute(query, parameters).fetchall()

    @contextmanager
    def read_transaction(self) -> Iterator[apsw.Connection]:
        """Yield a connection on which all queries see the same state of the file."""
        with self._acquire(self._reader) as reader, reader:
            yield reader

    @contextmanager
    def write_transaction(self) -> Iterator[apsw.Connection]:
        """Yield a connection that has the write lock, and commit unless an error is raised."""
        with self._acquire(self._writer) as writer, writer:
            yield writer

    def truncate_wal(self) -> None:
        """Empty the write-ahead log, which still contains erased data.

        If the log is too busy to be emptied now, later writes overwrite it.
        """
        with self._acquire(self._writer) as writer, suppress(apsw.BusyError):
            writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def _connect_writer(self) -> apsw.Connection:
        connection = self._connect(self._breaker.timeouts.write, transaction_mode="IMMEDIATE")
        connection.pragma("synchronous", "full" if self._survive_power_cuts else "normal")
        connection.pragma("fullfsync", self._survive_power_cuts)
        connection.pragma("cache_size", -WRITE_CACHE_KIB)
        connection.pragma("wal_autocheckpoint", CHECKPOINT_PAGES)
        # A statement keeps a copy of each page that it changes, by default in a temporary file.
        connection.pragma("temp_store", "memory")
        return connection

    def _connect_reader(self) -> apsw.Connection:
        return self._connect(self._breaker.timeouts.read, transaction_mode="DEFERRED")

    def _connect(self, timeout: float, transaction_mode: str) -> apsw.Connection:
        """Open a connection, and create or upgrade the file if necessary."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The busy timeout does not cover two processes turning on WAL at once.
        with opening_lock(self.path):
            if not self.path.exists():
                # These belong to a lost file, which other processes may still have open.
                for suffix in ("-wal", "-shm"):
                    Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            connection = apsw.Connection(str(self.path))
            try:
                self._prepare(connection)
            except apsw.Error as error:
                with closing(connection):
                    if is_for_lack_of_room(error, connection):
                        raise NoRoomError from error
                raise
        connection.set_busy_timeout(int(timeout * 1000))
        connection.transaction_mode = transaction_mode
        return connection

    def _prepare(self, connection: apsw.Connection) -> None:
        connection.set_busy_timeout(int(self._breaker.timeouts.write * 1000))
        connection.pragma("journal_mode", "wal")
        connection.pragma("secure_delete", "on")
        # With macOS's plain fsync, a power cut during a checkpoint could damage the file.
        connection.pragma("checkpoint_fullfsync", "on")
        connection.transaction_mode = "IMMEDIATE"
        self._migrate(connection)

    def _migrate(self, connection: apsw.Connection) -> None:
        stored_format = connection.pragma("user_version")
        newest_format = len(self._migrations)
        if stored_format < newest_format:
            with connection:
                for script in self._migrations[stored_format:]:
                    connection.execute(script)
                connection.pragma("user_version", newest_format)

    @contextmanager
    def _acquire(self, session: _Session) -> Iterator[apsw.Connection]:
        """Lock a session for this thread, yield its connection, and translate any error."""
        self._breaker.raise_if_failed_while_waiting()
        if not session.lock.acquire(timeout=session.timeout):
            raise self._unavailable("it is busy")
        try:
            self._breaker.raise_if_failed_while_waiting()
            connection = session.connection()
            if connection is not None:
                yield connection
            elif session is self._reader:
                with self._read_without_room() as read_only:
                    yield read_only
            else:
                raise NoRoomError("the disk is full")
        except (OSError, apsw.Error) as error:
            raise self._unavailable(error) from error
        finally:
            session.lock.release()

    @contextmanager
    def _read_without_room(self) -> Iterator[apsw.Connection]:
        with read_only_connection(self.path, self._reader.timeout) as connection:
            if connection.pragma("user_version") < len(self._migrations):
                raise NoRoomError("the disk is too full to create or upgrade it")
            yield connection

    def _unavailable(self, cause: object) -> StoreUnavailableError:
        """Record a failure, and return the error to raise for it."""
        self._breaker.record_failure()
        return StoreUnavailableError(
            f"Cannot use the SQLite store at {self.path}: {cause}. "
            "Check --store, the folder's permissions and free space."
        )


def insert_rows(writer: apsw.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> int:
    """Run an INSERT whose `{}` stands for its values, and return how many rows it changed.

    Each statement carries many rows, because this thread must wait for the GIL again after each.
    """
    changes = 0
    for start in range(0, len(rows), INSERT_BATCH_SIZE):
        batch = rows[start : start + INSERT_BATCH_SIZE]
        row_placeholders = ", ".join(["?"] * len(batch[0]))
        values = ", ".join([f"({row_placeholders})"] * len(batch))
        writer.execute(statement.format(values), list(chain.from_iterable(batch)))
        changes += writer.changes()
    return changes
