"""The catalogue: a version's items, with the live edits and live events that have come since."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nextpick.catalogue.columns import ColumnLayer, ItemIdMap, LayeredColumn
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.hiding import FileHiding
from nextpick.catalogue.mask import ItemMask
from nextpick.catalogue.parents import (
    PARENT_ID,
    LearnedProducts,
    parent_hash,
    parents_in_layers,
    parents_in_table,
)
from nextpick.catalogue.products import Products
from nextpick.data.arrays import NO_ROWS, Array, Bools, Rows, pad_with_zeros
from nextpick.data.attributes import AttributeKind, AttributeTable, AttributeValue, column_shapes
from nextpick.data.dataset import (
    AVAILABILITY_COLUMNS,
    HIDDEN,
    PUBLISHED,
    RESERVED_COLUMNS,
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
    """All items and their attributes at one moment, in the rows of one version.

    A catalogue never changes once it is in use: each `with_` method returns a new one. The boolean
    arrays have an entry for each item row.
    """

    ids: ItemIdMap
    columns: dict[str, LayeredColumn]
    """The attributes, and the RESERVED_COLUMNS."""
    shapes: dict[str, AttributeShape]
    listed: Bools
    """Whether the item is in the items file, or was created through the API."""
    active: Bools
    """Whether the item has events. It may be left unset for a listed item."""
    deleted: Bools
    unconfirmed: Bools
    """Whether only too few users' live events name the item. It is ignored for a listed item."""
    outdated_edits: OutdatedEdits
    file_hiding: FileHiding | None = None
    """It is None in a `subset`, which takes no edits."""
    grouping: Products | None = None
    """The state behind `products`. It is None if `parent_id` is an ordinary attribute."""

    @classmethod
    def from_snapshot(
        cls,
        snapshot: ItemSnapshot,
        newer: ItemSnapshot | None = None,
        declared: Mapping[str, AttributeKind] | None = None,
    ) -> "Catalogue":
        """Build the catalogue from a version's item snapshot.

        After a rollback, `newer` is the latest snapshot, whose contents are laid over the version's
        rows. `declared` are the attributes that the config names, which exist even without values.
        """
        ids = ItemIdMap(snapshot.items.ids)
        if newer is not None:
            ids = ids.with_ids(newer.items.ids)
        active = np.arange(len(ids)) < snapshot.active
        unconfirmed = np.zeros(len(ids), bool)
        unconfirmed[ids.rows(snapshot.unconfirmed)] = True
        if newer is None:
            latest = snapshot
            listed = snapshot.listed
            columns = {
                name: LayeredColumn(column.kind, base=column)
                for name, column in snapshot.items.columns.items()
            }
        else:
            latest = newer
            newer_rows = ids.rows(newer.items.ids)
            listed = np.zeros(len(ids), bool)
            listed[newer_rows] = newer.listed
            active[newer_rows[: newer.active]] = True
            unconfirmed[newer_rows] = False
            unconfirmed[ids.rows(newer.unconfirmed)] = True
            columns = _layer_newer_columns(snapshot.items, newer.items, newer_rows)
        # The reserved columns always exist, even if no file had them.
        blank_columns = {name: LayeredColumn(kind) for name, kind in RESERVED_COLUMNS.items()}
        columns = blank_columns | columns
        catalogue = cls(
            ids=ids,
            columns=columns,
            shapes=_shapes_of_kinds(RESERVED_COLUMNS) | column_shapes(latest.items),
            listed=listed,
            active=active,
            deleted=np.zeros(len(ids), bool),
            unconfirmed=unconfirmed,
            outdated_edits=latest.outdated,
            file_hiding=FileHiding.from_columns(columns, latest),
        )
        return catalogue.with_attributes(_shapes_of_kinds(declared or {}))

    def __len__(self) -> int:
        return len(self.listed)

    @cached_property
    def attributes(self) -> dict[str, LayeredColumn]:
        """The columns without the reserved ones: those that filters and models read."""
        return {
            name: column for name, column in self.columns.items() if name not in RESERVED_COLUMNS
        }

    @cached_property
    def present(self) -> Bools:
        """Whether each item is in the catalogue: listed or active, and not deleted."""
        return self.are_present(slice(None))

    @cached_property
    def products(self) -> Products | None:
        """The products that `parent_id` forms, or None if every item stands alone."""
        return self.grouping if self.grouping is not None and self.grouping.is_in_use else None

    def with_variants(self, rows: Rows) -> Rows:
        """Return the rows together with the other variants of their products, in any order."""
        return rows if self.products is None else self.products.with_variants(rows)

    def representatives(self, rows: Rows) -> Rows:
        """Return the rows under which models, histories and votes know these items' products."""
        return rows if self.products is None else self.products.representatives[rows]

    def one_per_product(self, rows: Rows) -> Rows:
        """Drop each row that follows another variant of its product."""
        return rows if self.products is None else rows[self.products.first_of_each_product(rows)]

    def product_mask(self, mask: ItemMask) -> ItemMask:
        """Return the mask for the recall paths: the representatives of the allowed items."""
        if self.products is None:
            return mask
        return mask.with_bitmap(self.products.table.allow_representatives(mask.bitmap))

    def find_rows(self, ids: Sequence[str]) -> Rows:
        """Return the IDs' rows. A parent that is no item gives the best variant of its product."""
        rows = self.ids.rows(ids)
        if self.products is not None and UNKNOWN in rows:
            missing = np.flatnonzero(rows == UNKNOWN).tolist()
            rows[missing] = self.products.find_by_parent([ids[index] for index in missing])
        return rows

    def rows_to_show(self, ids: Sequence[str], mask: ItemMask) -> Rows:
        """Return a row for each ID that a rule names. The caller still checks it against the mask.

        A variant that is not allowed gives way to a sibling. A repeated product gives UNKNOWN.
        """
        rows = self.find_rows(ids)
        if self.products is None:
            return rows
        chosen = self.products.choose_variants(rows, mask, preferred=rows[::-1])
        chosen[~self.products.first_of_each_product(rows)] = UNKNOWN
        return chosen

    def with_products(
        self, learned: LearnedProducts, trained_items: AttributeTable | None = None
    ) -> "Catalogue":
        """Return the catalogue with a version's products, which then follow its edits.

        After a rollback, `trained_items` are the version's own items. A parent that has changed
        since replaces the learned one.
        """
        grouping = Products.empty(learned)
        if len(learned.parents) or PARENT_ID in self.columns:
            parents = pad_with_zeros(learned.parents, len(self))
            if trained_items is not None:
                trained = pad_with_zeros(parents_in_table(trained_items), len(self))
                current = parents_in_layers(self.columns, len(self))
                parents = np.where(current == trained, parents, current)
            grouping = grouping.update(self.ids, parents, self.deleted | ~self.listed)
        return replace(self, grouping=grouping)

    def _regrouped(self, edited_rows: Rows) -> "Catalogue":
        """Bring the products up to date with these rows' parents, and with any new rows."""
        grouping = self.grouping
        column = self.columns.get(PARENT_ID)
        if grouping is None or (column is None and not len(grouping.parents)):
            return self
        parents = pad_with_zeros(grouping.parents, len(self))
        if column is not None:
            parents[edited_rows] = [parent_hash(column.value(row)) for row in edited_rows.tolist()]
        grouping = grouping.update(self.ids, parents, self.deleted | ~self.listed)
        return replace(self, grouping=grouping)

    def are_present(self, rows: Rows | slice | int) -> Bools:
        """Say which of these rows are listed or active, and not deleted."""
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
        """Whether any item is known only from too few users' live events."""
        return bool((self.unconfirmed & self.active & ~self.listed).any())

    def with_user_counts(self, user_counts: Mapping[str, int]) -> tuple["Catalogue", Rows]:
        """Apply the number of users who have had each item that only live events name.

        Return the new catalogue, and the rows whose `active` or `unconfirmed` flag has changed.
        """
        changed = [
            item for item, count in user_counts.items() if self._would_change_flags(item, count)
        ]
        if not changed:
            return self, NO_ROWS
        grown = self._copy_with_rows(changed)
        rows = grown.ids.rows(changed)
        counts = np.array([user_counts[item] for item in changed])
        grown.active[rows] = counts > 0
        grown.unconfirmed[rows] = counts < MIN_USERS_TO_CONFIRM
        return grown._regrouped(NO_ROWS), rows

    def _would_change_flags(self, item: str, user_count: int) -> bool:
        row = self.ids.row(item)
        if row == UNKNOWN or not (self.active[row] or self.listed[row]):
            return user_count > 0
        if self.listed[row]:
            return False
        has_too_few_users = user_count < MIN_USERS_TO_CONFIRM
        return user_count == 0 or bool(self.unconfirmed[row] != has_too_few_users)

    def with_attributes(self, shapes: Mapping[str, AttributeShape]) -> "Catalogue":
        """Return a catalogue that has these attributes. New ones have no values."""
        new_shapes = {name: shape for name, shape in shapes.items() if name not in self.shapes}
        columns = {name: LayeredColumn(kind) for name, (kind, _) in new_shapes.items()}
        return replace(self, columns=self.columns | columns, shapes=self.shapes | new_shapes)

    def with_edits(self, edits: Mapping[str, StoredEdit]) -> "Catalogue":
        """Return the catalogue with these items' edits applied. An unknown item gets a new row."""
        if not edits:
            return self
        edited_shapes: dict[str, AttributeShape] = {}
        for edit in edits.values():
            edited_shapes |= edit.shapes
        catalogue = self._with_edited_flags(edits).with_attributes(edited_shapes)

        shapes = dict(catalogue.shapes)  # `coerce_attributes` adds to it.
        new_values: defaultdict[str, dict[int, AttributeValue]] = defaultdict(dict)
        for item, edit in edits.items():
            row = catalogue.ids.row(item)
            effective = edit.effective_values(shapes, self.outdated_edits.get(item, {}))
            values = coerce_attributes(shapes, effective)
            if self.file_hiding is not None:
                is_hidden = self.file_hiding.is_hidden_after(row, edit, values)
                if HIDDEN in values or is_hidden != bool(self.columns[HIDDEN].value(row)):
                    values[HIDDEN] = is_hidden
            for name, value in values.items():
                new_values[name][row] = value

        columns = dict(catalogue.columns)
        for name, values_by_row in new_values.items():
            kind, _ = shapes[name]
            column = self.columns.get(name, LayeredColumn(kind))
            columns[name] = column.with_edits(values_by_row)
        catalogue = replace(catalogue, columns=columns, shapes=shapes)
        return (
            catalogue if self.grouping is None else catalogue._regrouped(catalogue.ids.rows(edits))
        )

    def _with_edited_flags(self, edits: Mapping[str, StoredEdit]) -> "Catalogue":
        """Apply the edits' creations and deletions. The flags are copied only if one changes."""
        rows = self.ids.rows(edits)
        is_unchanged = (rows != UNKNOWN).all() and all(
            (self.listed[row] or not edit.created) and self.deleted[row] == edit.deleted
            for row, edit in zip(rows.tolist(), edits.values(), strict=True)
        )
        if is_unchanged:
            return self
        catalogue = self._copy_with_rows(list(edits))
        for item, edit in edits.items():
            row = catalogue.ids.row(item)
            catalogue.listed[row] |= edit.created
            catalogue.deleted[row] = edit.deleted
        return catalogue

    def item_document(self, item: str) -> dict[str, Any] | None:
        """Return an item as `GET /items` shows it, or None if it is not in the catalogue."""
        if not self.has_item(item):
            return None
        row = self.ids.row(item)
        values = {name: value_to_json(column.value(row)) for name, column in self.columns.items()}
        document: dict[str, Any] = {"id": item, HIDDEN: bool(values[HIDDEN])}
        for name in AVAILABILITY_COLUMNS:
            document[name] = None if values[name] is None else to_iso(values[name])
        if values[PUBLISHED] is not None:
            document["published"] = to_iso(values[PUBLISHED])
        document["attributes"] = {
            name: values[name] for name in self.attributes if values[name] is not None
        }
        return document

    def to_table(self, rows: Array) -> AttributeTable:
        """Return these items' attributes as a plain table, which the models can encode."""
        columns = {name: column.take(rows) for name, column in self.attributes.items()}
        return AttributeTable(IdMap.from_ids(self.ids.ids(rows)), columns)

    def subset(self, rows: Rows) -> "Catalogue":
        """Return a catalogue of these items alone, on which filters and rules run quickly."""
        columns = {
            name: LayeredColumn(column.kind, base=column.take(rows))
            for name, column in self.columns.items()
        }
        return Catalogue(
            ids=ItemIdMap(IdMap.from_ids(self.ids.ids(rows))),
            columns=columns,
            shapes=self.shapes,
            listed=self.listed[rows],
            active=self.active[rows],
            deleted=self.deleted[rows],
            unconfirmed=self.unconfirmed[rows],
            outdated_edits={},
        )

    def _copy_with_rows(self, items: Sequence[str]) -> "Catalogue":
        """Return a copy that has a row for each item, and whose flags the caller may still set."""
        ids = self.ids.with_ids(items)
        return replace(
            self,
            ids=ids,
            listed=pad_with_zeros(self.listed, len(ids)),
            active=pad_with_zeros(self.active, len(ids)),
            deleted=pad_with_zeros(self.deleted, len(ids)),
            unconfirmed=pad_with_zeros(self.unconfirmed, len(ids)),
        )


def _shapes_of_kinds(kinds: Mapping[str, AttributeKind]) -> dict[str, AttributeShape]:
    return {name: (kind, 0) for name, kind in kinds.items()}


def _layer_newer_columns(
    version_items: AttributeTable, newer_items: AttributeTable, newer_rows: Rows
) -> dict[str, LayeredColumn]:
    """Lay a newer snapshot's columns over a version's. `newer_rows` are its items' rows there.

    An item that the newer snapshot does not have keeps the version's values.
    """
    order = np.argsort(newer_rows)
    version_shapes = column_shapes(version_items)
    columns = {}
    for name, (kind, length) in column_shapes(newer_items).items():
        has_same_shape = version_shapes.get(name) == (kind, length)
        base = version_items.columns[name] if has_same_shape else None
        layer = ColumnLayer(newer_items.columns[name], newer_rows[order], value_indices=order)
        columns[name] = LayeredColumn(kind, base, layers=(layer,))
    return columns
