"""A local copy of a remote store's feed, so that a worker can start while the store is away."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import apsw

from nextpick.data.ids import stable_hash
from nextpick.formats import STORE_FORMAT
from nextpick.stores.base import Change

BUSY_MILLISECONDS = 200
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS changes (position INTEGER, key TEXT PRIMARY KEY, body TEXT) STRICT;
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
        self._unsaved: dict[str, Change] = {}
        self._made = self._failing = False

    def read(self) -> list[Change] | None:
        """In the feed's order. None if there is no usable checkpoint."""
        with (
            suppress(apsw.Error),
            closing(apsw.Connection(str(self._path), apsw.SQLITE_OPEN_READWRITE)) as file,
        ):
            file.set_busy_timeout(10 * BUSY_MILLISECONDS)
            if file.pragma("user_version") == STORE_FORMAT:
                rows = file.execute("SELECT * FROM changes ORDER BY position")
                return list(map(Change._make, rows))
        return None

    def add(self, changes: Sequence[Change]) -> None:
        """What cannot be written now is written by a later call."""
        self._unsaved |= {change.key: change for change in changes}
        if self._made and not self._unsaved:
            return
        try:
            self._write()
        except (OSError, apsw.Error) as error:
            if not self._failing and not isinstance(error, apsw.BusyError):
                log.warning("Cannot write %s: %s. Make the home writable.", self._path, error)
                self._failing = True
        else:
            self._unsaved, self._made, self._failing = {}, True, False

    def _write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(apsw.Connection(str(self._path))) as file:
            file.set_busy_timeout(BUSY_MILLISECONDS)
            file.transaction_mode = "IMMEDIATE"
            with file:
                file.execute(SCHEMA)
                file.executemany(WRITE, self._unsaved.values())
