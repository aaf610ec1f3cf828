"""Reading an SQLite file on a disk that has no room for the index of its write-ahead log.

An ordinary connection needs that index, the `-shm` file, even to read. A read-only connection can
keep the index in its own memory, and still sees and locks what other processes write.
"""

import errno
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw
from filelock import FileLock

NO_ROOM_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LOCK_POLL_SECONDS = 0.002


class NoRoomError(OSError):
    """A connection could not be opened, because the disk is full."""


def is_for_lack_of_room(error: apsw.Error, connection: apsw.Connection) -> bool:
    """Say whether a full disk or quota caused this error of a new connection."""
    return (
        isinstance(error, apsw.FullError)
        or getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_SHMSIZE
        or connection.system_errno in NO_ROOM_ERRNOS
    )


def opening_lock(path: Path, timeout: float = -1) -> FileLock:
    """Return the lock that a process holds while it opens a connection to this file."""
    return FileLock(f"{path}.lock", timeout=timeout, poll_interval=LOCK_POLL_SECONDS)


@contextmanager
def read_only_connection(path: Path, timeout: float) -> Iterator[apsw.Connection]:
    """Yield a connection that writes nothing to the disk, and close it afterwards.

    No other connection is opened meanwhile. A process's connections share one handle on the index,
    so a new one would stay read-only for good.
    """
    uri = f"{path.absolute().as_uri()}?readonly_shm=1"
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with opening_lock(path, timeout), closing(apsw.Connection(uri, flags)) as connection:
        connection.set_busy_timeout(int(timeout * 1000))
        yield connection
