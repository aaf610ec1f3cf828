"""The field `parent_id` of an item edit, which is stored as the attribute of that name."""

import re
from collections.abc import Sequence

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.parents import PARENT_ID
from nextpick.schemas.records import ItemEdit

EXACT_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
"""An ID that a number column gives back unchanged."""


def with_parent_column(catalogue: Catalogue, items: Sequence[ItemEdit]) -> Catalogue:
    """Return the catalogue to check edits against. A first `parent_id` field makes a category."""
    if PARENT_ID in catalogue.shapes or all(item.parent_id is None for item in items):
        return catalogue
    return catalogue.with_attributes({PARENT_ID: ("category", 0)})


def with_parent_attributes(items: Sequence[ItemEdit], catalogue: Catalogue) -> list[ItemEdit]:
    """Return the edits with each `parent_id` field among their attributes."""
    return [
        _with_parent_attribute(item, catalogue) if PARENT_ID in item.model_fields_set else item
        for item in items
    ]


def _with_parent_attribute(item: ItemEdit, catalogue: Catalogue) -> ItemEdit:
    parent: str | int | None = item.parent_id
    # An integer suits a column of numbers or of text, whichever this or a later items file gives.
    if item.parent_id is not None and EXACT_INTEGER.fullmatch(item.parent_id):
        parent = int(item.parent_id)
    attributes = item.attributes or {}
    if "attributes" in item.model_fields_set and item.attributes is None:
        attributes = dict.fromkeys(catalogue.attributes)  # A null removes them all.
    if parent is None:
        # A caller that sends every field may have its parent among the attributes.
        parent = attributes.get(PARENT_ID)
    return item.model_copy(update={"attributes": attributes | {PARENT_ID: parent}})
