"""The catalogue at one moment, in the rows of one version. A change makes a new one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nextpick.catalogue.columns import ColumnLayer, ItemIdMap, LayeredColumn
from nextpick.catalogue.edits import StoredEdit
from nextpick.data.arrays import NO_ROWS, Array, Bools, Rows, pad_with_zeros
from nextpick.data.attributes import AttributeKind, AttributeTable, AttributeValue, column_shapes
from nextpick.data.dataset import (
    AVAILABILITY_COLUMNS,
    ELIGIBILITY_COLUMNS,
    HIDDEN,
    ItemSnapshot,
    OutdatedEdits,
)
from nextpick.data.events import to_iso
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.data.values import AttributeShape, coerce_attributes, value_to_json

MIN_USERS_TO_CONFIRM = 3
"""An item that only live events name is shown to others once this many users have had it."""


@dataclass(frozen=True)
class Catalogue:
    ids: ItemIdMap
    columns: dict[str, LayeredColumn]
    """The attributes, and the STATES."""
    shapes: dict[str, AttributeShape]
    listed: Bools
    """In the items file, or made through the API."""
    active: Bools
    """Having events. It may be left unset for a listed item."""
    deleted: Bools
    unconfirmed: Bools
    """Named by too few users' live events, and by no file. It counts for nothing if listed."""
    outdated_edits: OutdatedEdits

    @classmethod
    def from_snapshot(
        cls,
        own: ItemSnapshot,
        newer: ItemSnapshot | None = None,
        declared: Mapping[str, AttributeKind] | None = None,
    ) -> "Catalogue":
        """A version's own listing or, after a rollback, a newer one in the version's rows."""
        ids, listed = ItemIdMap(own.items.ids), own.listed
        columns = {name: LayeredColumn(each.kind, each) for name, each in own.items.columns.items()}
        shapes, active = column_shapes(own.items), np.arange(len(ids)) < own.active
        if newer is not None:
            ids = ids.with_ids(newer.items.ids)
            rows = ids.rows(newer.items.ids)
            listed, active = np.zeros(len(ids), bool), pad_with_zeros(active, len(ids))
            listed[rows], active[rows[: newer.active]] = newer.listed, True
            columns, shapes = (
                _newer_columns(own.items, newer.items, rows),
                column_shapes(newer.items),
            )
        states = {name: LayeredColumn(kind) for name, kind in ELIGIBILITY_COLUMNS.items()}
        shapes = {name: (kind, 0) for name, kind in ELIGIBILITY_COLUMNS.items()} | shapes
        deleted = np.zeros(len(ids), bool)
        unconfirmed = np.zeros(len(ids), bool)
        unconfirmed[ids.rows(own.unconfirmed)] = True
        if newer is not None:
            unconfirmed[rows] = False
            unconfirmed[ids.rows(newer.unconfirmed)] = True
        outdated = (newer or own).outdated
        whole = cls(ids, states | columns, shapes, listed, active, deleted, unconfirmed, outdated)
        return whole.with_attributes({name: (kind, 0) for name, kind in (declared or {}).items()})

    def __len__(self) -> int:
        return len(self.listed)

    @cached_property
    def attributes(self) -> dict[str, LayeredColumn]:
        return {
            name: column for name, column in self.columns.items() if name not in ELIGIBILITY_COLUMNS
        }

    @cached_property
    def present(self) -> Bools:
        return self.are_present(slice(None))

    def are_present(self, rows: Rows | slice | int) -> Bools:
        return np.asarray((self.listed[rows] | self.active[rows]) & ~self.deleted[rows])

    def has_item(self, item: str) -> bool:
        row = self.ids.row(item)
        return row != UNKNOWN and bool(self.are_present(row))

    def are_confirmed(self, rows: Rows) -> Bools:
        """Say which items are known to be real. An unknown row, or one past the end, is not."""
        confirmed = (rows >= 0) & (rows < len(self))
        known = rows[confirmed]
        confirmed[confirmed] = self.listed[known] | (self.active[known] & ~self.unconfirmed[known])
        return np.asarray(confirmed)

    @cached_property
    def has_unconfirmed(self) -> bool:
        return bool((self.unconfirmed & self.active & ~self.listed).any())

    def with_voters(self, voters: Mapping[str, int]) -> tuple["Catalogue", Rows]:
        """Note how many users have had each item that only live events name.

        Give the catalogue, and the rows of the items whose standing has changed.
        """
        changed = [item for item, count in voters.items() if self._is_changed_by(item, count)]
        if not changed:
            return self, NO_ROWS
        grown = self._grown(changed)
        rows = grown.ids.rows(changed)
        counts = np.array([voters[item] for item in changed])
        grown.active[rows] = counts > 0
        grown.unconfirmed[rows] = counts < MIN_USERS_TO_CONFIRM
        return grown, rows

    def _is_changed_by(self, item: str, voters: int) -> bool:
        row = self.ids.row(item)
        if row == UNKNOWN or not (self.active[row] or self.listed[row]):
            return voters > 0
        if self.listed[row]:
            return False
        return voters == 0 or bool(self.unconfirmed[row] != (voters < MIN_USERS_TO_CONFIRM))

    def with_attributes(self, shapes: Mapping[str, AttributeShape]) -> "Catalogue":
        """Those that it lacks are added, with no values."""
        new = {name: shape for name, shape in shapes.items() if name not in self.shapes}
        columns = {name: LayeredColumn(kind) for name, (kind, _) in new.items()}
        return replace(self, columns=self.columns | columns, shapes=self.shapes | new)

    def with_edits(self, edits: Mapping[str, StoredEdit]) -> "Catalogue":
        if not edits:
            return self
        named = {name: shape for edit in edits.values() for name, shape in edit.shapes.items()}
        rows = self.ids.rows(edits)
        keeps_flags = (rows != UNKNOWN).all() and all(
            (self.listed[row] or not edit.created) and self.deleted[row] == edit.deleted
            for row, edit in zip(rows.tolist(), edits.values(), strict=True)
        )
        grown = (self if keeps_flags else self._grown(list(edits))).with_attributes(named)
        shapes = dict(grown.shapes)
        values: defaultdict[str, dict[int, AttributeValue]] = defaultdict(dict)
        for item, edit in edits.items():
            row = grown.ids.row(item)
            if not keeps_flags:
                grown.listed[row] |= edit.created
                grown.deleted[row] = edit.deleted
            winning = edit.effective_values(shapes, self.outdated_edits.get(item, {}))
            for name, value in coerce_attributes(shapes, winning).items():
                values[name][row] = value
        columns = {
            name: self.columns.get(name, LayeredColumn(shapes[name][0])).with_edits(changed)
            for name, changed in values.items()
        }
        return replace(grown, columns=grown.columns | columns, shapes=shapes)

    def item_document(self, item: str) -> dict[str, Any] | None:
        """The item as `GET /items` shows it."""
        if not self.has_item(item):
            return None
        row = self.ids.row(item)
        values = {name: value_to_json(column.value(row)) for name, column in self.columns.items()}
        return {
            "id": item,
            HIDDEN: bool(values[HIDDEN]),
            **{
                name: None if values[name] is None else to_iso(values[name])
                for name in AVAILABILITY_COLUMNS
            },
            "attributes": {n: values[n] for n in self.attributes if values[n] is not None},
        }

    def to_table(self, rows: Array) -> AttributeTable:
        """Some items' attributes, for the models."""
        columns = {name: each.take(rows) for name, each in self.attributes.items()}
        return AttributeTable(IdMap.from_ids(self.ids.ids(rows)), columns)

    def subset(self, rows: Rows) -> "Catalogue":
        """A catalogue of these items alone, for filters and rules."""
        columns = {n: LayeredColumn(each.kind, each.take(rows)) for n, each in self.columns.items()}
        ids = ItemIdMap(IdMap.from_ids(self.ids.ids(rows)))
        listed, active, deleted = self.listed[rows], self.active[rows], self.deleted[rows]
        return Catalogue(
            ids, columns, self.shapes, listed, active, deleted, self.unconfirmed[rows], {}
        )

    def _grown(self, items: Sequence[str]) -> "Catalogue":
        """A copy with a row for each item, whose flags may still be written."""
        ids = self.ids.with_ids(items)
        return replace(
            self,
            ids=ids,
            listed=pad_with_zeros(self.listed, len(ids)),
            active=pad_with_zeros(self.active, len(ids)),
            deleted=pad_with_zeros(self.deleted, len(ids)),
            unconfirmed=pad_with_zeros(self.unconfirmed, len(ids)),
        )


def _newer_columns(
    own: AttributeTable, newer: AttributeTable, rows: Rows
) -> dict[str, LayeredColumn]:
    """An item that the newer listing has never heard of keeps the version's values."""
    order, shapes, columns = np.argsort(rows), column_shapes(own), {}
    for name, shape in column_shapes(newer).items():
        base = own.columns[name] if shapes.get(name) == shape else None
        columns[name] = LayeredColumn(
            shape[0], base, (ColumnLayer(newer.columns[name], rows[order], order),)
        )
    return columns
