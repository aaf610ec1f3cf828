"""The attribute `parent_id`, which makes an item a variant of a product.

A parent need not be an item, so it has no row. It is held as the `stable_hash` of its ID.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.catalogue.columns import LayeredColumn
from nextpick.data.arrays import Bools, Ints, load_arrays, save_arrays
from nextpick.data.attributes import AttributeTable, AttributeValue, Column, LabelColumn
from nextpick.data.ids import stable_hash
from nextpick.data.values import value_to_json

PARENT_ID = "parent_id"
ID_KINDS = ("category", "text", "number", "date")
"""The kinds of attribute whose values can be IDs."""

NO_PARENT = 0
BLANK_SPELLINGS = frozenset({"", "-1", "n/a", "na", "nan", "none", "null"})
"""What exports write for an item without a parent."""


@dataclass(frozen=True)
class LearnedProducts:
    """What a version stores about its products, so that serving finds the rows that were trained.

    An array may be shorter than the catalogue. The missing entries are 0 or False.
    """

    parents: Ints
    """Each item's parent, with the live edits that the version's snapshot leaves out."""
    user_counts: Ints
    """How many users chose each item in training."""
    is_representative: Bools
    """Whether the models know each item's product under that item's row."""
    is_zero_blank: bool
    """Whether the parent `0` stands for no parent, as it does in many shops' databases."""
    is_guarded: bool
    """Whether parents that come after training are ignored while they look like categories."""

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Return None for a version in which `parent_id` is an ordinary attribute."""
        if not folder.exists():
            return None
        arrays = load_arrays(folder)
        is_zero_blank, is_guarded = arrays.pop("flags").tolist()
        return cls(**arrays, is_zero_blank=is_zero_blank, is_guarded=is_guarded)

    def save(self, folder: Path) -> None:
        save_arrays(
            folder,
            parents=self.parents,
            user_counts=self.user_counts,
            is_representative=self.is_representative,
            flags=np.array([self.is_zero_blank, self.is_guarded]),
        )


def parent_hash(value: AttributeValue) -> int:
    """Return the parent that one value names, or NO_PARENT. The number 17 names the ID `17`."""
    if not isinstance(value, str | float):
        return NO_PARENT
    text = str(value_to_json(value))
    return NO_PARENT if text.strip().casefold() in BLANK_SPELLINGS else stable_hash(text)


def parents_in_table(items: AttributeTable) -> Ints:
    """Return each item's parent. The result is empty if the table has no such column."""
    column = items.columns.get(PARENT_ID)
    return np.empty(0, np.int64) if column is None else _parents_in_column(column)


def parents_in_layers(columns: Mapping[str, LayeredColumn], item_count: int) -> Ints:
    """Return each item's parent, from a catalogue's columns."""
    if PARENT_ID not in columns:
        return np.full(item_count, NO_PARENT)
    return columns[PARENT_ID].evaluate(_parents_in_column, item_count, default=NO_PARENT)


def _parents_in_column(column: Column) -> Ints:
    """Hash each distinct value once, and copy it to the rows that have it."""
    parents = np.full(len(column), NO_PARENT)
    if column.kind == "number":
        values, codes = np.unique(column.numbers[column.present], return_inverse=True)
        hashes = np.fromiter(map(parent_hash, values.tolist()), np.int64)
        parents[column.present] = hashes[codes]
    elif isinstance(column, LabelColumn) and column.kind in ID_KINDS:
        hashes = np.fromiter(map(parent_hash, column.labels), np.int64)
        parents[column.present] = hashes[column.codes]
    return parents
