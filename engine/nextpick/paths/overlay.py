"""A path's arrays for the items that its version has not indexed."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nextpick.data.arrays import Array, Rows


@dataclass(frozen=True)
class NewItemOverlay:
    rows: Rows
    """The items that have been embedded, sorted."""
    arrays: Mapping[str, Array]
    """A row for each, then one that stands for any item that has not been."""

    def find_positions(self, rows: Rows) -> Array:
        places = self.rows.searchsorted(rows)
        return np.where(np.append(self.rows, -1)[places] == rows, places, -1)

    def merge(self, newer: "NewItemOverlay", wanted: Rows) -> "NewItemOverlay":
        """The wanted items, each from the newer overlay if that has it."""
        new, old = newer.find_positions(wanted), self.find_positions(wanted)
        places = np.append(np.where(new >= 0, len(self.rows) + 1 + new, old), -1)
        arrays = {
            name: np.concatenate((array, newer.arrays[name]))[places]
            for name, array in self.arrays.items()
        }
        return NewItemOverlay(wanted, arrays)
