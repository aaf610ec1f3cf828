"""A copy of the store's feed in the home.

With it a worker can start while the store is away, and a store that has lost data is restored.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from nextpick.data.ids import stable_hash
from nextpick.formats import STORE_FORMAT
from nextpick.storage.base import FeedEntry

BUSY_TIMEOUT_MS = 200
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS changes (position INTEGER, key TEXT PRIMARY KEY, body TEXT) STRICT;
CREATE TABLE IF NOT EXISTS store (identity TEXT) STRICT;
PRAGMA user_version = {STORE_FORMAT};
"""
WRITE = """
INSERT INTO changes VALUES (?, ?, ?) ON CONFLICT DO UPDATE
SET position = excluded.position, body = excluded.body WHERE excluded.position > position
"""

log = logging.getLogger("nextpick")


class Checkpoint:
    """The workers on a machine share one file, and a slower one never overwrites a newer entry."""

    def __init__(self, home: Path, store_place: str) -> None:
        self._path = home / f"checkpoint-{stable_hash(store_place) % 2**32:08x}.sqlite"
        self._unsaved: dict[str, FeedEntry] = {}
        self._unsaved_identity: str | None = None
        self._failing = False

    def read(self) -> list[FeedEntry] | None:
        """Give the entries in the feed's order, or None if there is no usable checkpoint."""
        return _read_changes(self._path)

    def read_all(self) -> Iterator[FeedEntry]:
        """Give the entries of every store that the home has used, and any that wait to be saved."""
        for path in self._path.parent.glob("checkpoint-*.sqlite"):
            yield from _read_changes(path) or ()
        yield from list(self._unsaved.values())

    def store_identity(self) -> str | None:
        """Say which store this is a copy of."""
        if self._unsaved_identity is not None:
            return self._unsaved_identity
        with suppress(apsw.Error), _reading(self._path) as file:
            identity: str | None = file.execute("SELECT identity FROM store").get
            return identity
        return None

    def add(self, changes: Sequence[FeedEntry], identity: str | None = None) -> None:
        """What cannot be written now is written by a later call."""
        self._unsaved |= {change.key: change for change in changes}
        self._unsaved_identity = identity or self._unsaved_identity
        if not (self._unsaved or self._unsaved_identity):
            return
        try:
            self._write()
        except (OSError, apsw.Error) as error:
            if not self._failing and not isinstance(error, apsw.BusyError):
                log.warning("Cannot write %s: %s. Make the home writable.", self._path, error)
                self._failing = True
        else:
            self._unsaved = {}
            self._unsaved_identity = None
            self._failing = False

    def _write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(apsw.Connection(str(self._path))) as file:
            file.set_busy_timeout(BUSY_TIMEOUT_MS)
            file.transaction_mode = "IMMEDIATE"
            with file:
                file.execute(SCHEMA)
                file.executemany(WRITE, self._unsaved.values())
                if self._unsaved_identity is not None:
                    file.execute("DELETE FROM store")
                    file.execute("INSERT INTO store VALUES (?)", (self._unsaved_identity,))


@contextmanager
def _reading(path: Path) -> Iterator[apsw.Connection]:
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)) as file:
        file.set_busy_timeout(10 * BUSY_TIMEOUT_MS)
        yield file


def _read_changes(path: Path) -> list[FeedEntry] | None:
    with suppress(apsw.Error), _reading(path) as file:
        if 0 < file.pragma("user_version") <= STORE_FORMAT:
            return list(
                map(FeedEntry._make, file.execute("SELECT * FROM changes ORDER BY position"))
            )
    return None
