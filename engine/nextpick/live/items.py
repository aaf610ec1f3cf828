"""Editing the catalogue."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import Edit, write_edits
from nextpick.catalogue.values import Shape, from_json, shape_of
from nextpick.data.events import to_micros
from nextpick.data.listing import STATES
from nextpick.errors import ParameterError
from nextpick.live.bodies import Accepted, ItemEdit, ItemRecord
from nextpick.live.live import Live

MAX_NAMES = 1000


def edit_items(live: Live, items: Sequence[ItemEdit], *, replace: bool) -> Accepted:
    live.sync()
    catalogue = live.view.catalogue
    shapes = check_values(catalogue.shapes, [item.attributes or {} for item in items])
    steps = [
        (item.id, partial(Edit.put, values=_values(item, {}), shapes=shapes))
        if replace
        else (item.id, _patch(catalogue, item, shapes))
        for item in items
    ]
    write_edits(live.store, steps)
    live.sync()
    return Accepted(accepted=len(items))


def delete_item(live: Live, item: str) -> None:
    write_edits(live.store, [(item, Edit.delete)])
    live.sync()


def read_item(live: Live, item: str) -> ItemRecord | None:
    if not live.store.health.reads_paused:
        live.sync()
    document = live.view.catalogue.document(item)
    return None if document is None else ItemRecord(**document)


def check_values(
    known: Mapping[str, Shape], batch: Sequence[Mapping[str, Any]]
) -> dict[str, Shape]:
    """An attribute keeps the kind that it has in the files, or else that of its first value."""
    shapes = dict(known)
    for place, attributes in enumerate(batch):
        for name, value in attributes.items():
            try:
                if value not in (None, []):
                    from_json(name, shapes.setdefault(name, shape_of(name, value)), value)
                if name not in known and len(shapes) > MAX_NAMES:
                    raise ValueError(f"There may be {MAX_NAMES:,} different attributes.")
            except ValueError as error:
                raise ParameterError(name, str(error), within=(place, "attributes")) from error
    return shapes


def _patch(catalogue: Catalogue, item: ItemEdit, shapes: Mapping[str, Shape]) -> partial[Edit]:
    clears = "attributes" in item.model_fields_set and item.attributes is None
    values = _values(item, dict.fromkeys(catalogue.attributes if clears else ()))
    is_known = catalogue.has(item.id) and catalogue.are_confirmed(catalogue.ids.rows([item.id]))[0]
    return partial(Edit.patch, values=values, shapes=shapes, create=not is_known)


def _values(item: ItemEdit, attributes: dict[str, Any]) -> dict[str, Any]:
    states = {name: getattr(item, name) for name in STATES if name in item.model_fields_set}
    times = {name: to_micros(each) for name, each in states.items() if isinstance(each, datetime)}
    return (item.attributes or attributes) | states | times
