"""The purchases, returns, ratings and dislikes that have left the training window.

No model learns from them. A version keeps them so that they go on hiding their items.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Bools, lengths_to_offsets
from nextpick.data.events import MISSING_VALUES, EventLog
from nextpick.data.ids import IdMap

EXTRA_COLUMNS = ("types", "values", "flags")
DROPPED_TYPES_FILE = "dropped-types.json"


@dataclass(frozen=True)
class EarlierEvents:
    """An event log with IDs of its own, since its users and items may be in no other table."""

    users: IdMap
    """An account whose ID was lost with the store is here under its `lost_id_stand_in`."""
    items: IdMap
    events: EventLog
    """It always has the EXTRA_COLUMNS."""
    dropped_types: tuple[int, ...] = ()
    """The hashes of the types, such as views, whose events were left out."""

    @classmethod
    def empty(cls) -> Self:
        no_rows = np.empty(0, np.int64)
        extras = {name: np.full(0, MISSING_VALUES[name]) for name in EXTRA_COLUMNS}
        events = EventLog.from_rows(no_rows, no_rows, no_rows, extras)
        return cls(IdMap.from_ids(()), IdMap.from_ids(()), events)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load a version's earlier events. There are none if its window has cut nothing."""
        if not folder.exists():
            return cls.empty()
        return cls(
            IdMap.load(folder / "users"),
            IdMap.load(folder / "items"),
            EventLog.load(folder / "events"),
            tuple(json.loads((folder / DROPPED_TYPES_FILE).read_bytes())),
        )

    def save(self, folder: Path) -> None:
        self.users.save(folder / "users")
        self.items.save(folder / "items")
        self.events.save(folder / "events")
        (folder / DROPPED_TYPES_FILE).write_text(json.dumps(self.dropped_types))

    def filter(self, mask: Bools) -> Self:
        """Return the marked events, without the IDs and the types that only the others had."""
        log = self.events.filter(mask).without_unused_types()
        user_rows = np.flatnonzero(log.lengths)
        item_rows, items = np.unique(log.items, return_inverse=True)
        offsets = lengths_to_offsets(log.lengths[user_rows])
        events = replace(log, offsets=offsets, items=items.astype(np.int32))
        users = self.users.take(user_rows)
        return replace(self, users=users, items=self.items.take(item_rows), events=events)
