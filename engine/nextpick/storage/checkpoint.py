"""A local copy of the store's feed, kept as an SQLite file in the home.

It lets a worker start while the store is unreachable, and restores a store that has lost data.
It may lack the merges and erasures that a version already had when this machine first served it.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from nextpick.data.ids import stable_hash
from nextpick.formats import STORE_FORMAT
from nextpick.storage.base import FeedEntry

WRITE_TIMEOUT_MS = 200
READ_TIMEOUT_MS = 2000

# `changes` holds the feed's entries. `store` has one row: the identity of the store they are from.
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS changes (position INTEGER, key TEXT PRIMARY KEY, body TEXT) STRICT;
CREATE INDEX IF NOT EXISTS changes_by_position ON changes (position);
CREATE TABLE IF NOT EXISTS store (identity TEXT) STRICT;
PRAGMA user_version = {STORE_FORMAT};
"""
READ_ENTRIES = "SELECT * FROM changes WHERE position > ? ORDER BY position"
WRITE_ENTRY_IF_NEWER = """
INSERT INTO changes VALUES (?, ?, ?) ON CONFLICT DO UPDATE
SET position = excluded.position, body = excluded.body WHERE excluded.position > position
"""

log = logging.getLogger("nextpick")


class Checkpoint:
    """The home's copy of one store's feed.

    The workers on a machine share one file, and a slower one never overwrites a newer entry.
    """

    def __init__(self, home: Path, store_address: str) -> None:
        address_hash = stable_hash(store_address) % 2**32
        self._path = home / f"checkpoint-{address_hash:08x}.sqlite"
        self._unsaved_entries: dict[str, FeedEntry] = {}
        self._unsaved_identity: str | None = None
        self._has_warned = False

    def read(self, after: int = 0) -> list[FeedEntry] | None:
        """Return the entries that follow a position, or None if there is no usable checkpoint."""
        return _read_entries(self._path, after)

    def read_all(self, after: int = 0) -> Iterator[FeedEntry]:
        """Yield the entries of every store that the home has used, and any not yet saved."""
        for path in self._path.parent.glob("checkpoint-*.sqlite"):
            yield from _read_entries(path, after) or ()
        unsaved = list(self._unsaved_entries.values())
        yield from (entry for entry in unsaved if entry.position > after)

    def store_identity(self) -> str | None:
        """Return the identity of the store that this is a copy of, if it is known."""
        if self._unsaved_identity is not None:
            return self._unsaved_identity
        with suppress(apsw.Error), _open_existing(self._path) as connection:
            identity: str | None = connection.execute("SELECT identity FROM store").get
            return identity
        return None

    def add(self, entries: Sequence[FeedEntry], identity: str | None = None) -> None:
        """Save feed entries, and the store's identity if one is given.

        Whatever cannot be written now stays in memory, and is written by a later call.
        """
        self._unsaved_entries |= {entry.key: entry for entry in entries}
        if identity:
            self._unsaved_identity = identity
        if not (self._unsaved_entries or self._unsaved_identity):
            return
        try:
            self._write_unsaved()
        except (OSError, apsw.Error) as error:
            if not self._has_warned and not isinstance(error, apsw.BusyError):
                log.warning(
                    "Cannot write %s: %s. Check its permissions and free space.", self._path, error
                )
                self._has_warned = True
        else:
            self._unsaved_entries = {}
            self._unsaved_identity = None
            self._has_warned = False

    def _write_unsaved(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(apsw.Connection(str(self._path))) as connection:
            connection.set_busy_timeout(WRITE_TIMEOUT_MS)
            connection.transaction_mode = "IMMEDIATE"
            with connection:
                connection.execute(SCHEMA)
                connection.executemany(WRITE_ENTRY_IF_NEWER, self._unsaved_entries.values())
                if self._unsaved_identity is not None:
                    connection.execute("DELETE FROM store")
                    connection.execute("INSERT INTO store VALUES (?)", (self._unsaved_identity,))


@contextmanager
def _open_existing(path: Path) -> Iterator[apsw.Connection]:
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)) as connection:
        connection.set_busy_timeout(READ_TIMEOUT_MS)
        yield connection


def _read_entries(path: Path, after: int) -> list[FeedEntry] | None:
    """Return a file's entries, or None if it is missing, damaged or of a newer format."""
    with suppress(apsw.Error), _open_existing(path) as connection:
        if 0 < connection.pragma("user_version") <= STORE_FORMAT:
            rows = connection.execute(READ_ENTRIES, (after,))
            return list(map(FeedEntry._make, rows))
    return None
