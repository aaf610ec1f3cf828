"""The catalogue's item IDs and attribute columns: a version's own, with live edits on top."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows
from nextpick.data.attributes import (
    AttributeKind,
    AttributeValue,
    Column,
    NumberColumn,
    make_column,
)
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash


@dataclass(frozen=True)
class ItemIdMap:
    """A map between item IDs and rows: a version's own items, then those added since."""

    indexed: IdMap
    added_ids: list[str] = field(default_factory=list)
    added_rows: dict[str, int] = field(default_factory=dict)
    added_hashes: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.indexed) + len(self.added_ids)

    def with_ids(self, ids: Iterable[str]) -> "ItemIdMap":
        """Return a map that also has these IDs. New ones take the next rows."""
        new_ids = [id_ for id_ in dict.fromkeys(ids) if self.row(id_) == UNKNOWN]
        if not new_ids:
            return self
        new_rows = {id_: row for row, id_ in enumerate(new_ids, start=len(self))}
        new_hashes = list(map(stable_hash, new_ids))
        return ItemIdMap(
            self.indexed,
            added_ids=self.added_ids + new_ids,
            added_rows=self.added_rows | new_rows,
            added_hashes=np.append(self.added_hashes, new_hashes),
        )

    def row(self, id_: str) -> int:
        return self.added_rows[id_] if id_ in self.added_rows else self.indexed.row(id_)

    def rows(self, ids: Iterable[str]) -> Rows:
        return np.fromiter(map(self.row, ids), np.int32)

    def id(self, row: int) -> str:
        if self.added_ids:
            added_index = row - len(self.indexed)
            if added_index >= 0:
                return self.added_ids[added_index]
        return self.indexed.id(row)

    def ids(self, rows: Array) -> list[str]:
        return list(map(self.id, rows.tolist())) if self.added_ids else self.indexed.ids(rows)

    def hashes(self) -> Ints:
        """Return the `stable_hash` of each row's ID."""
        return np.concatenate((self.indexed.hashes(), self.added_hashes))

    def rows_by_prefix(self, prefixes: Ints, shift: int) -> Rows:
        """Return the rows of the IDs for which `stable_hash(id) >> shift` is among the prefixes."""
        indexed_rows = self.indexed.rows_by_prefix(prefixes, shift)
        is_match = np.isin(self.added_hashes >> shift, prefixes)
        added_rows = np.flatnonzero(is_match) + len(self.indexed)
        return np.append(indexed_rows, added_rows).astype(np.int32)


@dataclass(frozen=True)
class ColumnLayer:
    """Newer values of one attribute for some items.

    The item `rows[n]` has the value `column.value(value_indices[n])`. The rows are sorted.
    """

    column: Column
    rows: Rows
    value_indices: Array
    is_edit: bool = False

    @classmethod
    def from_edits(cls, kind: AttributeKind, values: Mapping[int, AttributeValue]) -> Self:
        rows = sorted(values)
        column = make_column(kind, [values[row] for row in rows])
        return cls(column, np.array(rows, np.int32), np.arange(len(rows)), is_edit=True)


@dataclass(frozen=True)
class LayeredColumn:
    """One attribute of the catalogue: a base column, with layers of newer values over it.

    An edit adds a small layer, so that the large, memory-mapped base is never copied.
    """

    kind: AttributeKind
    base: Column | None = None
    """Values for the first rows, in their order."""
    layers: tuple[ColumnLayer, ...] = ()
    """The layers, oldest first."""

    def value(self, row: int) -> AttributeValue:
        """Return an item's newest value, or None."""
        for layer in reversed(self.layers):
            index = layer.rows.searchsorted(np.int32(row))
            if index < len(layer.rows) and layer.rows[index] == row:
                return layer.column.value(layer.value_indices[index])
        if self.base is not None and row < len(self.base):
            return self.base.value(row)
        return None

    def take(self, rows: Array) -> Column:
        """Return a plain column of these rows' newest values."""
        return make_column(self.kind, list(map(self.value, rows.tolist())))

    def numbers(self, rows: Array) -> Array:
        """Return a number column's newest values for rows of any shape, with NaN for none."""
        numbers = np.full(rows.shape, np.nan)
        if isinstance(self.base, NumberColumn):
            in_base = (rows >= 0) & (rows < len(self.base))
            numbers[in_base] = self.base.numbers[rows[in_base]]
        for layer in self.layers:
            if isinstance(layer.column, NumberColumn) and len(layer.rows):
                indices = np.minimum(layer.rows.searchsorted(rows), len(layer.rows) - 1)
                in_layer = layer.rows[indices] == rows
                numbers[in_layer] = layer.column.numbers[layer.value_indices[indices[in_layer]]]
        return numbers

    def evaluate(
        self, function: Callable[[Column], Array], size: int, default: float = False
    ) -> Array:
        """Apply a function, which gives a result for each row of a column, to all `size` items.

        Each item gets the result from its newest layer, or `default` if no layer or base has it.
        """
        results = np.full(size, default)
        if self.base is not None:
            results[: len(self.base)] = function(self.base)
        for layer in self.layers:
            results[layer.rows] = function(layer.column)[layer.value_indices]
        return results

    def with_edits(self, values: Mapping[int, AttributeValue]) -> "LayeredColumn":
        """Return the column with new values for some rows.

        Layers of similar size are merged, so that they stay few and an edit stays cheap.
        """
        layers = list(self.layers)
        while layers and layers[-1].is_edit and len(layers[-1].rows) <= 2 * len(values):
            older = layers.pop()
            older_rows = older.rows.tolist()
            older_values = {row: older.column.value(index) for index, row in enumerate(older_rows)}
            values = older_values | dict(values)
        layers.append(ColumnLayer.from_edits(self.kind, values))
        return LayeredColumn(self.kind, self.base, tuple(layers))
