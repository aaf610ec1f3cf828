"""Events with their users and items: what is trained on, and what a version keeps as a snapshot."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Bools, offsets_of
from nextpick.data.attributes import Table
from nextpick.data.events import EventLog
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.data.listing import Listing, Outdated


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
    outdated: Outdated = field(default_factory=dict)
    unconfirmed: Sequence[str] = ()
    once_active: int = 0
    """How many items had events before erased users' events were taken out, if that was more."""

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
        users, listing = Table.load(folder / "users"), Listing.load(folder / "items")
        events = EventLog.load(folder / "events")
        data = cls(
            users, listing.items, events, listing.listed, listing.outdated, listing.unconfirmed
        )
        if listing.active > data.active_items:
            return replace(data, once_active=listing.active)
        return data

    def save(self, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder)
        self.users.save(folder / "users")
        self.listing.save(folder / "items")
        self.events.save(folder / "events")

    @property
    def listing(self) -> Listing:
        return Listing(
            self.items, self.listed_items, self.active_items, self.outdated, self.unconfirmed
        )

    @cached_property
    def active_items(self) -> int:
        """How many items have events, or had them when the models learned their rows."""
        return max(int(self.events.items.max(initial=-1)) + 1, self.once_active)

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

    def with_listing(self, listing: Listing) -> Self:
        """The listing must begin with this data's items with events."""
        return replace(
            self,
            items=listing.items,
            listed_items=listing.listed,
            outdated=listing.outdated,
            unconfirmed=listing.unconfirmed,
        )
