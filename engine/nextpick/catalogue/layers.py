"""One attribute of every item: the file's column, with layers of edits on top."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.attributes import AttributeKind, AttributeValue, Column, make_column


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
