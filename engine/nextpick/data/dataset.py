"""Events with their users and items: what is trained on, and what a version keeps as a snapshot."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Bools, load_array, offsets_of, save_arrays
from nextpick.data.attributes import Table, make_column
from nextpick.data.events import EventLog
from nextpick.data.ids import UNKNOWN, IdMap


@dataclass(frozen=True)
class Dataset:
    """Users and items with events take the first rows; those only listed in a file follow.

    The listed items can therefore be replaced without moving a row that a model has learned.
    """

    users: Table
    items: Table
    events: EventLog
    listed_items: Bools
    """Which items an items file names."""

    @classmethod
    def build(
        cls,
        user_ids: Sequence[str],
        item_ids: Sequence[str],
        events: EventLog,
        user_file: Table | None = None,
        item_file: Table | None = None,
    ) -> Self:
        """Join events, whose rows point into `user_ids` and `item_ids`, with attribute files."""
        user_file, item_file = user_file or Table.empty(), item_file or Table.empty()
        users = user_file.aligned_to(IdMap.of(dict.fromkeys([*user_ids, *user_file.ids])))
        items = item_file.aligned_to(IdMap.of(dict.fromkeys([*item_ids, *item_file.ids])))
        return cls(users, items, events, item_file.ids.rows(items.ids) != UNKNOWN)

    @classmethod
    def load(cls, folder: Path) -> Self:
        users, items = Table.load(folder / "users"), Table.load(folder / "items")
        return cls(users, items, EventLog.load(folder / "events"), load_array(folder, "listed"))

    def save(self, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder)
        self.users.save(folder / "users")
        self.items.save(folder / "items")
        self.events.save(folder / "events")
        save_arrays(folder, listed=self.listed_items)

    @property
    def active_items(self) -> int:
        """How many items have events."""
        return int(self.events.items.max(initial=-1)) + 1

    def keep_events(self, mask: Bools) -> "Dataset":
        """The data as if only the marked events had ever been read: even IDs leave no trace."""
        events = self.events.keep(mask)
        users = np.flatnonzero(events.lengths)
        _, firsts = np.unique(events.items, return_index=True)
        items = events.items[np.sort(firsts)]
        new_row = np.zeros(len(self.items), np.int32)
        new_row[items] = np.arange(len(items))
        events = replace(
            events, offsets=offsets_of(events.lengths[users]), items=new_row[events.items]
        )
        listed = IdMap.of(sorted(self.items.ids.ids(np.flatnonzero(self.listed_items))))
        return self.build(
            self.users.ids.ids(users),
            self.items.ids.ids(items),
            events,
            self.users if self.users.columns else None,
            self.items.aligned_to(listed),
        )

    def with_item_file(self, file: Table) -> Self:
        """Take a newer items file. An item keeps any attribute that the file does not speak of."""
        active = self.items.ids.ids(np.arange(self.active_items))
        ids = IdMap.of(dict.fromkeys([*active, *file.ids]))
        old_rows, file_rows = self.items.ids.rows(ids), file.ids.rows(ids)
        listed = file_rows != UNKNOWN
        columns = {}
        for name, kind in (self.items.kinds | file.kinds).items():
            old, new = self.items.values(name, old_rows), file.values(name, file_rows)
            from_file = listed & (name in file.columns)
            values = [b if newer else a for a, b, newer in zip(old, new, from_file, strict=True)]
            columns[name] = make_column(kind, values)
        return replace(self, items=Table(ids, columns), listed_items=listed)
