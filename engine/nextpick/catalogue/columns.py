"""The catalogue's item IDs and attribute columns: a version's own, with live edits on top."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows
from nextpick.data.attributes import AttributeKind, AttributeValue, Column, make_column
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash


@dataclass(frozen=True)
class ItemIdMap:
    indexed: IdMap
    added_ids: list[str] = field(default_factory=list)
    added_rows: dict[str, int] = field(default_factory=dict)
    added_hashes: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.indexed) + len(self.added_ids)

    def with_ids(self, ids: Iterable[str]) -> "ItemIdMap":
        new = [id_ for id_ in dict.fromkeys(ids) if self.row(id_) == UNKNOWN]
        if not new:
            return self
        rows = self.added_rows | {id_: row for row, id_ in enumerate(new, len(self))}
        hashes = np.append(self.added_hashes, list(map(stable_hash, new)))
        return ItemIdMap(self.indexed, self.added_ids + new, rows, hashes)

    def row(self, id_: str) -> int:
        return self.added_rows[id_] if id_ in self.added_rows else self.indexed.row(id_)

    def rows(self, ids: Iterable[str]) -> Rows:
        return np.fromiter(map(self.row, ids), np.int32)

    def id(self, row: int) -> str:
        later = row - len(self.indexed) if self.added_ids else -1
        return self.added_ids[later] if later >= 0 else self.indexed.id(row)

    def ids(self, rows: Array) -> list[str]:
        return list(map(self.id, rows.tolist())) if self.added_ids else self.indexed.ids(rows)

    def rows_by_prefix(self, prefixes: Ints, shift: int) -> Rows:
        """The items for which `stable_hash(id) >> shift` is among the prefixes."""
        later = np.flatnonzero(np.isin(self.added_hashes >> shift, prefixes)) + len(self.indexed)
        return np.append(self.indexed.rows_by_prefix(prefixes, shift), later).astype(np.int32)


@dataclass(frozen=True)
class ColumnLayer:
    """The item `rows[n]` has the column's value `places[n]`. The rows are sorted."""

    column: Column
    rows: Rows
    value_indices: Array
    is_edit: bool = False

    @classmethod
    def from_edits(cls, kind: AttributeKind, values: Mapping[int, AttributeValue]) -> Self:
        rows = sorted(values)
        column = make_column(kind, [values[row] for row in rows])
        return cls(column, np.array(rows, np.int32), np.arange(len(rows)), True)


@dataclass(frozen=True)
class LayeredColumn:
    kind: AttributeKind
    base: Column | None = None
    """Values for the first rows, in their order."""
    layers: tuple[ColumnLayer, ...] = ()
    """The newest last."""

    def value(self, row: int) -> AttributeValue:
        for layer in reversed(self.layers):
            at = layer.rows.searchsorted(np.int32(row))
            if at < len(layer.rows) and layer.rows[at] == row:
                return layer.column.value(layer.value_indices[at])
        return self.base.value(row) if self.base is not None and row < len(self.base) else None

    def take(self, rows: Array) -> Column:
        return make_column(self.kind, list(map(self.value, rows.tolist())))

    def evaluate(self, test: Callable[[Column], Array], size: int, blank: float = False) -> Array:
        """`test` of each item's newest layer, or `blank` for an item that is in none."""
        found = np.full(size, blank)
        if self.base is not None:
            found[: len(self.base)] = test(self.base)
        for layer in self.layers:
            found[layer.rows] = test(layer.column)[layer.value_indices]
        return found

    def with_edits(self, values: Mapping[int, AttributeValue]) -> "LayeredColumn":
        """Layers of like size are joined, so they stay few and an edit stays cheap."""
        layers = list(self.layers)
        while layers and layers[-1].is_edit and len(layers[-1].rows) <= 2 * len(values):
            older = layers.pop()
            held = {row: older.column.value(at) for at, row in enumerate(older.rows.tolist())}
            values = held | dict(values)
        return LayeredColumn(
            self.kind, self.base, (*layers, ColumnLayer.from_edits(self.kind, values))
        )
