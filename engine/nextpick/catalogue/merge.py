"""The listing that a new version takes: the last one, a newer items file, and items made live."""

from collections.abc import Mapping, Sequence

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.data.attributes import AttributeTable, column_shapes, make_column
from nextpick.data.dataset import ELIGIBILITY_COLUMNS, ItemSnapshot, OutdatedEdits
from nextpick.data.ids import UNKNOWN, IdMap


def merge_items(
    last: ItemSnapshot,
    active: Sequence[str],
    file: AttributeTable | None,
    edits: Mapping[str, StoredEdit],
    *,
    keep_columns: bool = False,
    version_snapshot: ItemSnapshot | None = None,
) -> ItemSnapshot:
    """`active` are the items with events. Those that the file leaves out keep their values.

    An attribute that the file does not have is dropped, unless `keep_columns`. After a rollback,
    the version's `own` listing has the values of items that the last listing has never heard of.
    """
    listed = last.items.ids.ids(np.flatnonzero(last.listed)) if file is None else list(file.ids)
    made = [item for item, edit in edits.items() if edit.created and not edit.deleted]
    ids = IdMap.from_ids(dict.fromkeys([*active, *listed, *made]))
    known = _filled(
        last.items.reindex(ids),
        last.items.ids,
        None if version_snapshot is None else version_snapshot.items,
    )
    unconfirmed = _still_unconfirmed(last, version_snapshot, active, listed)
    if file is None:
        flags = IdMap.from_ids(listed).rows(ids) != UNKNOWN
        return ItemSnapshot(known, flags, len(active), last.outdated, unconfirmed)
    items = _joined(known, file, keep_columns)
    flags = file.ids.rows(ids) != UNKNOWN
    return ItemSnapshot(items, flags, len(active), _outdated(last, file, edits), unconfirmed)


def apply_item_edits(
    item_snapshot: ItemSnapshot, edits: Mapping[str, StoredEdit]
) -> AttributeTable:
    """The attributes that the models learn from."""
    if not edits:
        return item_snapshot.items
    return (
        Catalogue.from_snapshot(item_snapshot)
        .with_edits(edits)
        .to_table(np.arange(len(item_snapshot.items)))
    )


def _still_unconfirmed(
    last: ItemSnapshot, own: ItemSnapshot | None, active: Sequence[str], listed: Sequence[str]
) -> list[str]:
    """Leave out the listed items, or a scrub would take their IDs for an erased user's data."""
    unconfirmed = set(last.unconfirmed)
    if own is not None:
        unconfirmed.update(item for item in own.unconfirmed if last.items.ids.row(item) == UNKNOWN)
    unconfirmed.difference_update(listed)
    return [item for item in active if item in unconfirmed]


def _filled(table: AttributeTable, known: IdMap, own: AttributeTable | None) -> AttributeTable:
    if own is None:
        return table
    own_rows = np.where(known.rows(table.ids) == UNKNOWN, own.ids.rows(table.ids), UNKNOWN)
    columns, shapes = dict(table.columns), column_shapes(own)
    for name, shape in column_shapes(table).items():
        if shapes.get(name) == shape and (own_rows != UNKNOWN).any():
            pairs = zip(table.values(name), own.values(name, own_rows), strict=True)
            columns[name] = make_column(shape[0], [b if a is None else a for a, b in pairs])
    return AttributeTable(table.ids, columns)


def _joined(last: AttributeTable, file: AttributeTable, keep_columns: bool) -> AttributeTable:
    ids, file_rows = last.ids, file.ids.rows(last.ids)
    before = column_shapes(last)
    kept = {
        name: shape for name, shape in before.items() if keep_columns or name in ELIGIBILITY_COLUMNS
    }
    columns = {}
    for name, (kind, length) in (kept | column_shapes(file)).items():
        alike = before.get(name) == (kind, length) or keep_columns
        old = last.values(name) if alike else [None] * len(ids)
        from_file = (file_rows != UNKNOWN) & (name in file.columns or not keep_columns)
        pairs = zip(old, file.values(name, file_rows), from_file, strict=True)
        columns[name] = make_column(kind, [b if newer else a for a, b, newer in pairs])
    return AttributeTable(ids, columns)


def _outdated(
    last: ItemSnapshot, file: AttributeTable, edits: Mapping[str, StoredEdit]
) -> OutdatedEdits:
    """An edit gives way once a file has changed its field."""
    outdated = {item: dict(fields) for item, fields in last.outdated.items() if item in edits}
    items = [item for item in edits if file.ids.row(item) != UNKNOWN]
    last_rows, file_rows = last.items.ids.rows(items), file.ids.rows(items)
    for name in file.columns:
        values = last.items.values(name, last_rows), file.values(name, file_rows)
        for item, old, new in zip(items, *values, strict=True):
            revision = edits[item].field_revision(name)
            if revision and not np.array_equal(old, new):  # type: ignore[arg-type]
                outdated.setdefault(item, {})[name] = revision
    return outdated
