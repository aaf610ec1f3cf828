"""The listing that a new version takes: the last one, a newer items file, and items made live."""

from collections.abc import Mapping, Sequence

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import Edit
from nextpick.data.attributes import Table, make_column, table_shapes
from nextpick.data.ids import UNKNOWN, IdMap
from nextpick.data.listing import STATES, Listing, Outdated


def renewed(
    last: Listing,
    active: Sequence[str],
    file: Table | None,
    edits: Mapping[str, Edit],
    *,
    keep_columns: bool = False,
    own: Listing | None = None,
) -> Listing:
    """`active` are the items with events. Those that the file leaves out keep their values.

    An attribute that the file does not have is dropped, unless `keep_columns`. After a rollback,
    the version's `own` listing has the values of items that the last listing has never heard of.
    """
    listed = last.items.ids.ids(np.flatnonzero(last.listed)) if file is None else list(file.ids)
    made = [item for item, edit in edits.items() if edit.created and not edit.deleted]
    ids = IdMap.of(dict.fromkeys([*active, *listed, *made]))
    known = _filled(last.items.aligned_to(ids), last.items.ids, None if own is None else own.items)
    unconfirmed = _still_unconfirmed(last, own, active, listed)
    if file is None:
        flags = IdMap.of(listed).rows(ids) != UNKNOWN
        return Listing(known, flags, len(active), last.outdated, unconfirmed)
    items = _joined(known, file, keep_columns)
    flags = file.ids.rows(ids) != UNKNOWN
    return Listing(items, flags, len(active), _outdated(last, file, edits), unconfirmed)


def edited_items(listing: Listing, edits: Mapping[str, Edit]) -> Table:
    """The attributes that the models learn from."""
    if not edits:
        return listing.items
    return Catalogue.of(listing).edited(edits).table(np.arange(len(listing.items)))


def _still_unconfirmed(
    last: Listing, own: Listing | None, active: Sequence[str], listed: Sequence[str]
) -> list[str]:
    """Leave out the listed items, or a scrub would take their IDs for an erased user's data."""
    unconfirmed = set(last.unconfirmed)
    if own is not None:
        unconfirmed.update(item for item in own.unconfirmed if last.items.ids.row(item) == UNKNOWN)
    unconfirmed.difference_update(listed)
    return [item for item in active if item in unconfirmed]


def _filled(table: Table, known: IdMap, own: Table | None) -> Table:
    if own is None:
        return table
    own_rows = np.where(known.rows(table.ids) == UNKNOWN, own.ids.rows(table.ids), UNKNOWN)
    columns, shapes = dict(table.columns), table_shapes(own)
    for name, shape in table_shapes(table).items():
        if shapes.get(name) == shape and (own_rows != UNKNOWN).any():
            pairs = zip(table.values(name), own.values(name, own_rows), strict=True)
            columns[name] = make_column(shape[0], [b if a is None else a for a, b in pairs])
    return Table(table.ids, columns)


def _joined(last: Table, file: Table, keep_columns: bool) -> Table:
    ids, file_rows = last.ids, file.ids.rows(last.ids)
    before = table_shapes(last)
    kept = {name: shape for name, shape in before.items() if keep_columns or name in STATES}
    columns = {}
    for name, (kind, length) in (kept | table_shapes(file)).items():
        alike = before.get(name) == (kind, length) or keep_columns
        old = last.values(name) if alike else [None] * len(ids)
        from_file = (file_rows != UNKNOWN) & (name in file.columns or not keep_columns)
        pairs = zip(old, file.values(name, file_rows), from_file, strict=True)
        columns[name] = make_column(kind, [b if newer else a for a, b, newer in pairs])
    return Table(ids, columns)


def _outdated(last: Listing, file: Table, edits: Mapping[str, Edit]) -> Outdated:
    """An edit gives way once a file has changed its field."""
    outdated = {item: dict(fields) for item, fields in last.outdated.items() if item in edits}
    items = [item for item in edits if file.ids.row(item) != UNKNOWN]
    last_rows, file_rows = last.items.ids.rows(items), file.ids.rows(items)
    for name in file.columns:
        values = last.items.values(name, last_rows), file.values(name, file_rows)
        for item, old, new in zip(items, *values, strict=True):
            revision = edits[item].revision_of(name)
            if revision and not np.array_equal(old, new):  # type: ignore[arg-type]
                outdated.setdefault(item, {})[name] = revision
    return outdated
