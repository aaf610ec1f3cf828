"""Builds a new version's item snapshot from the last one, a newer items file and live edits."""

from collections.abc import Mapping, Sequence

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.hiding import reasons_to_hide
from nextpick.data.arrays import Array
from nextpick.data.attributes import (
    AttributeKind,
    AttributeTable,
    AttributeValue,
    NumberColumn,
    column_shapes,
    make_column,
)
from nextpick.data.dataset import ADDED, HIDDEN, RESERVED_COLUMNS, ItemSnapshot, OutdatedEdits
from nextpick.data.events import now_micros
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.data.values import convert_value


def merge_items(
    last: ItemSnapshot,
    active: Sequence[str],
    file: AttributeTable | None,
    edits: Mapping[str, StoredEdit],
    *,
    keep_columns: bool = False,
    version_snapshot: ItemSnapshot | None = None,
) -> ItemSnapshot:
    """Return the next item snapshot: the active items, the listed ones, then those made by edits.

    `active` are the items with events. Those that the file leaves out keep their last values. An
    attribute that the file does not have is dropped, unless `keep_columns` is set. After a
    rollback, `version_snapshot` is the older version's own snapshot, which supplies the values of
    items that `last` does not have.
    """
    listed = last.items.ids.ids(np.flatnonzero(last.listed)) if file is None else list(file.ids)
    created = [item for item, edit in edits.items() if edit.created and not edit.deleted]
    ids = IdMap.from_ids(dict.fromkeys([*active, *listed, *created]))
    items = last.items.reindex(ids)
    if version_snapshot is not None:
        items = _fill_from_version(items, last.items.ids, version_snapshot.items)
    if file is None:
        listed_ids = IdMap.from_ids(listed)
        outdated = last.outdated
    else:
        items = _apply_file(items, file, keep_columns)
        items = _with_added_times(items, last, len(active))
        listed_ids = file.ids
        outdated = _find_outdated_edits(last, file, edits)
    return ItemSnapshot(
        items,
        listed=listed_ids.rows(ids) != UNKNOWN,
        active=len(active),
        outdated=outdated,
        unconfirmed=_still_unconfirmed(last, version_snapshot, active, listed),
    )


def apply_item_edits(
    item_snapshot: ItemSnapshot, edits: Mapping[str, StoredEdit]
) -> AttributeTable:
    """Return a snapshot's attributes with live edits applied, which is what models learn from."""
    if not edits:
        return item_snapshot.items
    catalogue = Catalogue.from_snapshot(item_snapshot).with_edits(edits)
    return catalogue.to_table(np.arange(len(item_snapshot.items)))


def _with_added_times(
    items: AttributeTable, last: ItemSnapshot, active_count: int
) -> AttributeTable:
    """Date the items without events that a file brings for the first time, and keep earlier dates.

    A site's first file dates nothing, because it lists old items as well as new ones.
    """
    last_rows = last.items.ids.rows(items.ids)
    last_column = last.items.columns.get(ADDED)
    times = np.full(len(items), np.nan)
    if isinstance(last_column, NumberColumn):
        times = last_column.take(last_rows).numbers
    if last.listed.any():
        times[active_count:][last_rows[active_count:] == UNKNOWN] = now_micros()
    if np.isnan(times).all():
        return items
    return AttributeTable(items.ids, items.columns | {ADDED: NumberColumn(times)})


def _still_unconfirmed(
    last: ItemSnapshot,
    version_snapshot: ItemSnapshot | None,
    active: Sequence[str],
    listed: Sequence[str],
) -> list[str]:
    """Return the active items that were unconfirmed and are still not listed.

    Listed items are left out, or a scrub would take their IDs for an erased user's data.
    """
    unconfirmed = set(last.unconfirmed)
    if version_snapshot is not None:
        unconfirmed.update(
            item for item in version_snapshot.unconfirmed if last.items.ids.row(item) == UNKNOWN
        )
    unconfirmed.difference_update(listed)
    return [item for item in active if item in unconfirmed]


def _fill_from_version(
    table: AttributeTable, known_ids: IdMap, version_items: AttributeTable
) -> AttributeTable:
    """Give the items that are not among `known_ids` the values that the version has for them."""
    is_unknown = known_ids.rows(table.ids) == UNKNOWN
    version_rows = np.where(is_unknown, version_items.ids.rows(table.ids), UNKNOWN)
    version_shapes = column_shapes(version_items)
    columns = dict(table.columns)
    for name, (kind, length) in column_shapes(table).items():
        is_usable = kind != "vector" or version_shapes.get(name) == (kind, length)
        if is_usable and (version_rows != UNKNOWN).any():
            fallbacks = _values_as(kind, version_items, name, version_rows)
            pairs = zip(table.values(name), fallbacks, strict=True)
            values = [fallback if value is None else value for value, fallback in pairs]
            columns[name] = make_column(kind, values)
    return AttributeTable(table.ids, columns)


def _apply_file(last: AttributeTable, file: AttributeTable, keep_columns: bool) -> AttributeTable:
    """Replace the values of the items that the file names. Other items keep their last values."""
    file_rows = file.ids.rows(last.ids)
    last_shapes = column_shapes(last)
    kept_shapes = {
        name: shape
        for name, shape in last_shapes.items()
        if keep_columns or name in RESERVED_COLUMNS
    }
    columns = {}
    for name, (kind, length) in (kept_shapes | column_shapes(file)).items():
        keeps_values = keep_columns or kind != "vector" or last_shapes.get(name) == (kind, length)
        old_values = _values_as(kind, last, name) if keeps_values else [None] * len(last)
        file_sets_column = name in file.columns or not keep_columns
        from_file = (file_rows != UNKNOWN) & file_sets_column
        choices = zip(old_values, file.values(name, file_rows), from_file, strict=True)
        values = [new if use_new else old for old, new, use_new in choices]
        columns[name] = make_column(kind, values)
    return AttributeTable(last.ids, columns)


def _values_as(
    kind: AttributeKind, table: AttributeTable, name: str, rows: Array | None = None
) -> list[AttributeValue]:
    """Return an attribute's values as `kind`, which a newer file may have given it."""
    values = table.values(name, rows)
    stored_kind = table.kinds.get(name, kind)
    if stored_kind == kind:
        return values
    if kind == "list" and stored_kind in ("category", "text"):
        values = [
            [label.strip() for label in value.split(",")] if isinstance(value, str) else None
            for value in values
        ]
    return [convert_value(name, (kind, 0), value) for value in values]


def _find_outdated_edits(
    last: ItemSnapshot, file: AttributeTable, edits: Mapping[str, StoredEdit]
) -> OutdatedEdits:
    """Return the outdated edits: an edit of a field loses once a file has changed that field.

    It also loses if the file gives the field a kind that the edit's value does not fit. An
    edit of `hidden` loses too if the file has a new reason to hide an item that it already hid.
    """
    outdated = {item: dict(fields) for item, fields in last.outdated.items() if item in edits}
    items = [item for item in edits if file.ids.row(item) != UNKNOWN]
    last_rows = last.items.ids.rows(items)
    file_rows = file.ids.rows(items)
    for name, shape in column_shapes(file).items():
        kind, _ = shape
        has_new_kind = last.items.kinds.get(name, kind) != kind
        had_values = [value is not None for value in last.items.values(name, last_rows)]
        old_values = _values_as(kind, last.items, name, last_rows)
        new_values = file.values(name, file_rows)
        for item, had_value, old, new in zip(
            items, had_values, old_values, new_values, strict=True
        ):
            revision = edits[item].field_revision(name)
            # An old value that does not fit the new kind gives no sign of a change.
            is_comparable = old is not None or not had_value
            has_changed = is_comparable and not np.array_equal(old, new)  # type: ignore[arg-type]
            edited, _ = edits[item].fields.get(name, (None, 0))
            is_misfit = (
                has_new_kind and edited is not None and convert_value(name, shape, edited) is None
            )
            if revision and (has_changed or is_misfit):
                outdated.setdefault(item, {})[name] = revision

    old_reasons = reasons_to_hide(last.items, last_rows)
    new_reasons = reasons_to_hide(file, file_rows)
    for item, before, after in zip(items, old_reasons, new_reasons, strict=True):
        revision = edits[item].field_revision(HIDDEN)
        if revision and not after <= before:
            outdated.setdefault(item, {})[HIDDEN] = revision
    return outdated
