"""Editing the catalogue."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit, write_edits
from nextpick.data.dataset import ELIGIBILITY_COLUMNS
from nextpick.data.events import to_micros
from nextpick.data.values import AttributeShape, infer_shape, value_from_json
from nextpick.errors import ParameterError
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import ItemEdit, ItemRecord, WriteReceipt

MAX_ATTRIBUTE_NAMES = 1000


def edit_items(runtime: Runtime, items: Sequence[ItemEdit], *, replace: bool) -> WriteReceipt:
    runtime.sync()
    catalogue = runtime.state.catalogue
    shapes = check_attribute_values(catalogue.shapes, [item.attributes or {} for item in items])
    steps = [
        (item.id, partial(StoredEdit.put, values=_values(item, {}), shapes=shapes))
        if replace
        else (item.id, _patch(catalogue, item, shapes))
        for item in items
    ]
    write_edits(runtime.store, steps)
    runtime.sync()
    return WriteReceipt(accepted=len(items))


def delete_item(runtime: Runtime, item: str) -> None:
    write_edits(runtime.store, [(item, StoredEdit.delete)])
    runtime.sync()


def read_item(runtime: Runtime, item: str) -> ItemRecord | None:
    if not runtime.store.breaker.reads_paused:
        runtime.sync()
    document = runtime.state.catalogue.item_document(item)
    return None if document is None else ItemRecord(**document)


def check_attribute_values(
    known: Mapping[str, AttributeShape], batch: Sequence[Mapping[str, Any]]
) -> dict[str, AttributeShape]:
    """An attribute keeps the kind that it has in the files, or else that of its first value."""
    shapes = dict(known)
    for place, attributes in enumerate(batch):
        for name, value in attributes.items():
            try:
                if value not in (None, []):
                    value_from_json(name, shapes.setdefault(name, infer_shape(name, value)), value)
                if name not in known and len(shapes) > MAX_ATTRIBUTE_NAMES:
                    raise ValueError(f"There may be {MAX_ATTRIBUTE_NAMES:,} different attributes.")
            except ValueError as error:
                raise ParameterError(
                    name, str(error), parent_location=(place, "attributes")
                ) from error
    return shapes


def _patch(
    catalogue: Catalogue, item: ItemEdit, shapes: Mapping[str, AttributeShape]
) -> partial[StoredEdit]:
    clears = "attributes" in item.model_fields_set and item.attributes is None
    values = _values(item, dict.fromkeys(catalogue.attributes if clears else ()))
    is_known = (
        catalogue.has_item(item.id) and catalogue.are_confirmed(catalogue.ids.rows([item.id]))[0]
    )
    return partial(StoredEdit.patch, values=values, shapes=shapes, create=not is_known)


def _values(item: ItemEdit, attributes: dict[str, Any]) -> dict[str, Any]:
    states = {
        name: getattr(item, name) for name in ELIGIBILITY_COLUMNS if name in item.model_fields_set
    }
    times = {name: to_micros(each) for name, each in states.items() if isinstance(each, datetime)}
    return (item.attributes or attributes) | states | times
