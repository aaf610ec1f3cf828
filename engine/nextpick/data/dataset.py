"""Events with their users and items: what is trained on, and what a version keeps as a snapshot."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Bools, lengths_to_offsets, load_array, save_arrays
from nextpick.data.attributes import AttributeKind, AttributeTable
from nextpick.data.events import EventLog
from nextpick.data.ids import UNKNOWN, IdMap

SNAPSHOT_METADATA_FILE = "listing.json"
HIDDEN = "hidden"
AVAILABILITY_COLUMNS = ("available_from", "available_until")
ELIGIBILITY_COLUMNS: dict[str, AttributeKind] = {
    HIDDEN: "boolean",
    **dict.fromkeys(AVAILABILITY_COLUMNS, "number"),
}
"""Columns that say whether an item may be shown. No model reads them. Times are microseconds."""

OutdatedEdits = dict[str, dict[str, int]]
"""By item and field: edits up to this revision have given way to a later file."""


@dataclass(frozen=True)
class ItemSnapshot:
    items: AttributeTable
    listed: Bools
    """Which items the items file names."""
    active: int = 0
    """How many items have events. They take the first rows."""
    outdated: OutdatedEdits = field(default_factory=dict)
    unconfirmed: Sequence[str] = ()
    """The items that no file names, and that too few users' live events do."""

    @classmethod
    def empty(cls) -> Self:
        return cls(AttributeTable.empty(), np.zeros(0, bool))

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts = json.loads((folder / SNAPSHOT_METADATA_FILE).read_bytes())
        return cls(AttributeTable.load(folder), load_array(folder, "listed"), **facts)

    def save(self, folder: Path) -> None:
        self.items.save(folder)
        save_arrays(folder, listed=self.listed)
        facts = {"active": self.active, "outdated": self.outdated, "unconfirmed": self.unconfirmed}
        (folder / SNAPSHOT_METADATA_FILE).write_text(json.dumps(facts))


@dataclass(frozen=True)
class Dataset:
    """Users and items with events take the first rows; those only listed in a file follow.

    The listed items can therefore be replaced without moving a row that a model has learned.
    """

    users: AttributeTable
    items: AttributeTable
    events: EventLog
    listed_items: Bools
    """Which items an items file names."""
    outdated_edits: OutdatedEdits = field(default_factory=dict)
    unconfirmed_items: Sequence[str] = ()
    former_active_item_count: int = 0
    """How many items had events before erased users' events were taken out, if that was more."""

    @classmethod
    def build(
        cls,
        user_ids: Sequence[str],
        item_ids: Sequence[str],
        events: EventLog,
        user_file: AttributeTable | None = None,
        item_file: AttributeTable | None = None,
    ) -> Self:
        """Join events, whose rows point into `user_ids` and `item_ids`, with attribute files."""
        user_file, item_file = (
            user_file or AttributeTable.empty(),
            item_file or AttributeTable.empty(),
        )
        users = user_file.reindex(IdMap.from_ids(dict.fromkeys([*user_ids, *user_file.ids])))
        items = item_file.reindex(IdMap.from_ids(dict.fromkeys([*item_ids, *item_file.ids])))
        return cls(users, items, events, item_file.ids.rows(items.ids) != UNKNOWN)

    @classmethod
    def load(cls, folder: Path) -> Self:
        users, item_snapshot = (
            AttributeTable.load(folder / "users"),
            ItemSnapshot.load(folder / "items"),
        )
        events = EventLog.load(folder / "events")
        data = cls(
            users,
            item_snapshot.items,
            events,
            item_snapshot.listed,
            item_snapshot.outdated,
            item_snapshot.unconfirmed,
        )
        if item_snapshot.active > data.active_item_count:
            return replace(data, former_active_item_count=item_snapshot.active)
        return data

    def save(self, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder)
        self.users.save(folder / "users")
        self.item_snapshot.save(folder / "items")
        self.events.save(folder / "events")

    @property
    def item_snapshot(self) -> ItemSnapshot:
        return ItemSnapshot(
            self.items,
            self.listed_items,
            self.active_item_count,
            self.outdated_edits,
            self.unconfirmed_items,
        )

    @cached_property
    def active_item_count(self) -> int:
        """How many items have events, or had them when the models learned their rows."""
        return max(int(self.events.items.max(initial=-1)) + 1, self.former_active_item_count)

    def filter_events(self, mask: Bools) -> "Dataset":
        """The data as if only the marked events had ever been read: even IDs leave no trace."""
        events = self.events.filter(mask)
        users = np.flatnonzero(events.lengths)
        _, firsts = np.unique(events.items, return_index=True)
        items = events.items[np.sort(firsts)]
        new_row = np.zeros(len(self.items), np.int32)
        new_row[items] = np.arange(len(items))
        events = replace(
            events, offsets=lengths_to_offsets(events.lengths[users]), items=new_row[events.items]
        )
        listed = IdMap.from_ids(sorted(self.items.ids.ids(np.flatnonzero(self.listed_items))))
        return self.build(
            self.users.ids.ids(users),
            self.items.ids.ids(items),
            events,
            self.users if self.users.columns else None,
            self.items.reindex(listed),
        )

    def with_item_snapshot(self, item_snapshot: ItemSnapshot) -> Self:
        """The listing must begin with this data's items with events."""
        return replace(
            self,
            items=item_snapshot.items,
            listed_items=item_snapshot.listed,
            outdated_edits=item_snapshot.outdated,
            unconfirmed_items=item_snapshot.unconfirmed,
        )
