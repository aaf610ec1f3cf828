"""Reading, editing and deleting the catalogue's items while the service runs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit, write_edits
from nextpick.data.dataset import ADDED, ELIGIBILITY_COLUMNS, PUBLISHED
from nextpick.data.events import to_micros
from nextpick.data.values import AttributeShape, infer_shape, value_from_json
from nextpick.errors import ParameterError
from nextpick.runtime.parent_edits import with_parent_attributes, with_parent_column
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import ItemEdit, ItemRecord, WriteReceipt

MAX_ATTRIBUTE_NAMES = 1000


def edit_items(runtime: Runtime, items: Sequence[ItemEdit], *, replace: bool) -> WriteReceipt:
    """Write edits to the store. With `replace` each is a whole item (PUT), otherwise a PATCH."""
    runtime.sync()
    catalogue = with_parent_column(runtime.state.catalogue, items)
    items = with_parent_attributes(items, catalogue)
    shapes = check_attribute_values(catalogue.shapes, [item.attributes or {} for item in items])
    now = runtime.clock()
    make_update = _put_update if replace else _patch_update
    updates = [(item.id, make_update(catalogue, item, shapes, now)) for item in items]
    write_edits(runtime.store, updates)
    runtime.sync()
    return WriteReceipt(accepted=len(items))


def delete_item(runtime: Runtime, item: str) -> None:
    """Record an item's deletion in the store, and apply it to this worker at once."""
    write_edits(runtime.store, [(item, StoredEdit.delete)])
    runtime.sync()


def read_item(runtime: Runtime, item: str) -> ItemRecord | None:
    """Return an item with its live edits applied, or None if the catalogue lacks it."""
    if not runtime.store.breaker.reads_paused:
        runtime.sync()
    document = runtime.state.catalogue.item_document(item)
    return None if document is None else ItemRecord(**document)


def check_attribute_values(
    known_shapes: Mapping[str, AttributeShape], batch: Sequence[Mapping[str, Any]]
) -> dict[str, AttributeShape]:
    """Check that each value fits its attribute, and return the shapes of all attributes.

    A known attribute keeps its shape, and a new one takes that of its first value. A value that
    does not fit raises ParameterError.
    """
    shapes = dict(known_shapes)
    for index, attributes in enumerate(batch):
        for name, value in attributes.items():
            try:
                if value not in (None, []):
                    shape = shapes.setdefault(name, infer_shape(name, value))
                    value_from_json(name, shape, value)  # It raises if the value does not fit.
                if name not in known_shapes and len(shapes) > MAX_ATTRIBUTE_NAMES:
                    raise ValueError(f"There may be {MAX_ATTRIBUTE_NAMES:,} different attributes.")
            except ValueError as error:
                location = (index, "attributes")
                raise ParameterError(name, str(error), parent_location=location) from error
    return shapes


def _put_update(
    catalogue: Catalogue, item: ItemEdit, shapes: Mapping[str, AttributeShape], now: int
) -> partial[StoredEdit]:
    """Return the function that applies a PUT to the item's stored edit."""
    values = _edited_values(item, default_attributes={}) | _added_time(catalogue, item.id, now)
    return partial(StoredEdit.put, values=values, shapes=shapes)


def _patch_update(
    catalogue: Catalogue, item: ItemEdit, shapes: Mapping[str, AttributeShape], now: int
) -> partial[StoredEdit]:
    """Return the function that applies a PATCH to the item's stored edit."""
    cleared_attributes: dict[str, Any] = {}
    if "attributes" in item.model_fields_set and item.attributes is None:
        cleared_attributes = dict.fromkeys(catalogue.attributes)
    values = _edited_values(item, default_attributes=cleared_attributes)
    values |= _added_time(catalogue, item.id, now)
    is_known = False
    if catalogue.has_item(item.id):
        rows = catalogue.ids.rows([item.id])
        is_known = catalogue.are_confirmed(rows)[0]
    return partial(StoredEdit.patch, values=values, shapes=shapes, create=not is_known)


def _edited_values(item: ItemEdit, default_attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes and eligibility fields that an edit sets, times as microseconds."""
    values: dict[str, Any] = dict(item.attributes or default_attributes)
    for name in ELIGIBILITY_COLUMNS:
        if name in item.model_fields_set:
            value = getattr(item, name)
            values[name] = to_micros(value) if isinstance(value, datetime) else value
    if "published" in item.model_fields_set:
        values[PUBLISHED] = None if item.published is None else to_micros(item.published)
    return values


def _added_time(catalogue: Catalogue, item: str, now: int) -> dict[str, int]:
    """Return the field that dates an item which this edit brings, or nothing for a known item."""
    rows = catalogue.ids.rows([item])
    is_dated = catalogue.columns[ADDED].numbers(rows)[0] > 0
    return {} if is_dated or catalogue.are_confirmed(rows)[0] else {ADDED: now}
