"""The store's feed as one training run read it, in a form that is quick to open.

A version keeps one. Workers and later runs start from it, and read only the feed's later entries.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import orjson

from nextpick.data.arrays import Array, load_array, save_arrays
from nextpick.storage.base import IDENTITY_KEY_PREFIX, FeedEntry, Store, StoreStamp
from nextpick.users.identity import IdentityLog, parse_identity_changes
from nextpick.users.identity_table import IdentityTable

STAMP_FILE = "stamp.json"


def _encode_edits(edits: list[FeedEntry]) -> Array:
    return np.frombuffer(orjson.dumps(list(map(tuple, edits))), np.uint8)


@dataclass(frozen=True)
class FeedSnapshot:
    """Every merge and erasure, and each item's edits, up to some position of one store's feed."""

    identity_table: IdentityTable = field(default_factory=IdentityTable.empty)
    encoded_edits: Array = field(default_factory=lambda: _encode_edits([]))
    """The entries of the edits as JSON. An array can be mapped, so no worker keeps its own copy."""
    stamp: StoreStamp | None = None
    """The stamp of the store that was read."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load a version's snapshot. It is empty if the version has none."""
        if not folder.exists():
            return cls()
        stamp = StoreStamp(*orjson.loads((folder / STAMP_FILE).read_bytes()))
        return cls(IdentityTable.load(folder / "identity"), load_array(folder, "edits"), stamp)

    def save(self, folder: Path) -> None:
        """Write the snapshot, unless the feed was empty."""
        if self.stamp is None or not self.position:
            return
        self.identity_table.save(folder / "identity")
        save_arrays(folder, edits=self.encoded_edits)
        (folder / STAMP_FILE).write_bytes(orjson.dumps(tuple(self.stamp)))

    def edits(self) -> list[FeedEntry]:
        """Return the entries of the items' edits, in the feed's order."""
        return list(map(FeedEntry._make, orjson.loads(self.encoded_edits.data)))

    def identity_log(self) -> IdentityLog:
        identity_log = IdentityLog()
        identity_log.start_from(self.identity_table)
        return identity_log

    @cached_property
    def last_entry(self) -> FeedEntry | None:
        last_change = self.identity_table.entries(slice(-1, None))
        return max(chain(last_change, self.edits()[-1:]), default=None)

    @property
    def position(self) -> int:
        """The position of the last entry, or 0."""
        return 0 if self.last_entry is None else self.last_entry.position

    def is_start_of(self, store: Store, stamp: StoreStamp) -> bool:
        """Say whether a store's merges and erasures begin with exactly those of the snapshot.

        Restoring entries changes the stamp. A store that has only gone back to an earlier state
        keeps its stamp, but lacks the last change if it lacks any.
        """
        if stamp != self.stamp:
            return False
        for last in self.identity_table.entries(slice(-1, None)):
            page = store.read_feed_page(last.position - 1)
            return bool(page) and page[0].key == last.key
        return True

    def caught_up(self, store: Store) -> "FeedSnapshot":
        """Return a snapshot of the store's whole feed, reading only what this one lacks."""
        stamp = store.stamp()
        start = self if self.is_start_of(store, stamp) else FeedSnapshot()
        edits = {entry.key: entry for entry in start.edits()}
        new_changes = []
        for entry in store.read_feed(start.position):
            if entry.key.startswith(IDENTITY_KEY_PREFIX):
                new_changes.append(entry)
            else:
                edits[entry.key] = entry
        table = start.identity_table.extended(
            list(parse_identity_changes(new_changes)), [entry.key for entry in new_changes]
        )
        return FeedSnapshot(table, _encode_edits(sorted(edits.values())), stamp)
