"""Events with their users and items: what is trained on, and what a version keeps as a snapshot.

An item is *listed* if the items file names it, and *active* if it has events.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Bools, Ints, lengths_to_offsets, load_array, save_arrays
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

PUBLISHED = "$published"
"""The publication time that the items file or the API gave."""
ADDED = "$added"
"""When the API or a later items file first brought the item."""
PUBLICATION_COLUMNS: dict[str, AttributeKind] = {PUBLISHED: "number", ADDED: "number"}
"""Their names start with `$`, so that a site's own attribute `published` stays as it is."""

HIDDEN_BY = "$hidden_by"
"""The attributes, such as `in_stock`, for whose sake alone the items file hid the item."""
SALE_ATTRIBUTES = "$sale_attributes"
"""The attributes that say whether the item is on sale, so that an edit of one can hide it."""
HIDING_COLUMNS: dict[str, AttributeKind] = {HIDDEN_BY: "list", SALE_ATTRIBUTES: "list"}
DERIVED_COLUMNS = PUBLICATION_COLUMNS | HIDING_COLUMNS
"""The columns that nextpick works out, and that no file has under these names."""

RESERVED_COLUMNS = ELIGIBILITY_COLUMNS | DERIVED_COLUMNS
"""The columns of an item table that are not attributes."""

OutdatedEdits = dict[str, dict[str, int]]
"""A revision for each item and field. A later file has overridden the live edits up to it."""


@dataclass(frozen=True)
class ItemSnapshot:
    """The catalogue as a version stores it: every item's attributes, and why it is there."""

    items: AttributeTable
    listed: Bools
    """Which items the items file names."""
    active: int = 0
    """How many items have events. They take the first rows."""
    outdated: OutdatedEdits = field(default_factory=dict)
    unconfirmed: Sequence[str] = ()
    """The items that no file names, and that appear in too few users' live events."""

    @classmethod
    def empty(cls) -> Self:
        return cls(AttributeTable.empty(), np.zeros(0, bool))

    @classmethod
    def load(cls, folder: Path) -> Self:
        metadata = json.loads((folder / SNAPSHOT_METADATA_FILE).read_bytes())
        return cls(AttributeTable.load(folder), load_array(folder, "listed"), **metadata)

    def save(self, folder: Path) -> None:
        self.items.save(folder)
        save_arrays(folder, listed=self.listed)
        metadata = {
            "active": self.active,
            "outdated": self.outdated,
            "unconfirmed": self.unconfirmed,
        }
        (folder / SNAPSHOT_METADATA_FILE).write_text(json.dumps(metadata))


@dataclass(frozen=True)
class Dataset:
    """An event log with the attribute tables of its users and items.

    Users and items with events take the first rows, and those that are only listed in a file
    follow. The listed items can therefore be replaced without moving a row that a model learned.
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
        user_file = user_file or AttributeTable.empty()
        item_file = item_file or AttributeTable.empty()
        all_user_ids = IdMap.from_ids(dict.fromkeys([*user_ids, *user_file.ids]))
        all_item_ids = IdMap.from_ids(dict.fromkeys([*item_ids, *item_file.ids]))
        return cls(
            users=user_file.reindex(all_user_ids),
            items=item_file.reindex(all_item_ids),
            events=events,
            listed_items=item_file.ids.rows(all_item_ids) != UNKNOWN,
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        users = AttributeTable.load(folder / "users")
        item_snapshot = ItemSnapshot.load(folder / "items")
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
        """Write the dataset to a folder, replacing everything that the folder held."""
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
        last_active_row = int(self.events.items.max(initial=-1))
        return max(last_active_row + 1, self.former_active_item_count)

    @cached_property
    def first_event_times(self) -> Ints:
        """The time of each active item's first event, or 0 if none of its events has a time."""
        return self.events.first_times(self.active_item_count)

    def filter_events(self, mask: Bools) -> "Dataset":
        """Return the dataset as if only the marked events had ever been read.

        Users and items are numbered afresh, so that not even an ID of a dropped event remains,
        unless an attribute file names it.
        """
        events = self.events.filter(mask)
        user_rows = np.flatnonzero(events.lengths)
        _, first_events = np.unique(events.items, return_index=True)
        item_rows = events.items[np.sort(first_events)]
        new_item_rows = np.zeros(len(self.items), np.int32)
        new_item_rows[item_rows] = np.arange(len(item_rows))
        renumbered_events = replace(
            events,
            offsets=lengths_to_offsets(events.lengths[user_rows]),
            items=new_item_rows[events.items],
        )
        listed_ids = sorted(self.items.ids.ids(np.flatnonzero(self.listed_items)))
        return self.build(
            user_ids=self.users.ids.ids(user_rows),
            item_ids=self.items.ids.ids(item_rows),
            events=renumbered_events,
            user_file=self.users if self.users.columns else None,
            item_file=self.items.reindex(IdMap.from_ids(listed_ids)),
        )

    def without_live_events_before(self, time: int) -> tuple[Self, Ints]:
        """Drop the live events before a time that no export has. Users and items keep their rows.

        Also return the rows of the users whom that leaves with neither events nor attributes.
        """
        is_dropped = self.events.are_live_before(time)
        if not is_dropped.any():
            return self, np.empty(0, np.int64)
        events = self.events.filter(~is_dropped)
        is_lapsed = (events.lengths == 0) & (self.events.lengths > 0)
        for column in self.users.columns.values():
            is_lapsed &= ~column.present[: events.user_count]
        data = replace(self, events=events, former_active_item_count=self.active_item_count)
        return data, np.flatnonzero(is_lapsed)

    def with_item_snapshot(self, item_snapshot: ItemSnapshot) -> Self:
        """Return a copy with other items. They must begin with this dataset's active items."""
        return replace(
            self,
            items=item_snapshot.items,
            listed_items=item_snapshot.listed,
            outdated_edits=item_snapshot.outdated,
            unconfirmed_items=item_snapshot.unconfirmed,
        )
