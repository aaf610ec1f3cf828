"""The catalogue as files gave it, before any live edit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Bools, load_array, save_arrays
from nextpick.data.attributes import AttributeKind, AttributeTable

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
