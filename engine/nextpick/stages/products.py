"""Grouping the training data's items into products, of which the models learn one row each."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nextpick.catalogue.columns import ItemIdMap
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.parents import ID_KINDS, PARENT_ID, LearnedProducts, parents_in_table
from nextpick.catalogue.products import Products
from nextpick.data.arrays import Ints, pad_with_zeros
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.data.values import value_to_json
from nextpick.util.console import warn

TURN_OFF_HINT = "set `variants = false` in [catalogue]"


def learn_products(
    positives: Dataset, edits: Mapping[str, StoredEdit], variants: bool | None
) -> Products | None:
    """Group the items for a training run, or return None if `parent_id` is an ordinary attribute.

    `positives` has the edits' attributes, and `variants` is the setting of that name.
    """
    if variants is False:
        return None
    items = positives.items
    kind = items.kinds.get(PARENT_ID, "category")
    if kind not in ID_KINDS:
        warn(
            f"{PARENT_ID} is a {kind} attribute, so it does not make items variants of products. "
            f"Give each item at most one parent's ID, or {TURN_OFF_HINT}."
        )
        return None

    parents = parents_in_table(items)
    is_numbered_from_zero = stable_hash("1") in parents or items.ids.row("0") != UNKNOWN
    learned = LearnedProducts(
        parents,
        user_counts=_count_users(positives),
        is_representative=np.empty(0, bool),
        is_zero_blank=not is_numbered_from_zero,
        is_guarded=variants is None,
    )
    products = _group(learned, positives, edits)
    if learned.is_guarded and products.look_like_categories():
        _warn_of_categories(products, items)
        return None
    is_representative = products.is_representative if len(parents) else np.ones(len(items), bool)
    learned = replace(
        learned,
        is_representative=is_representative,
        is_guarded=learned.is_guarded and not products.is_in_use,
    )
    return replace(products, learned=learned)


def regroup_products(
    learned: LearnedProducts, positives: Dataset, edits: Mapping[str, StoredEdit]
) -> Products:
    """Group a newer catalogue for `index`. Only the items with events have kept their rows."""
    active_count = len(learned.user_counts)
    was_trained = pad_with_zeros(learned.is_representative[:active_count], active_count)
    parents = parents_in_table(positives.items)
    learned = replace(learned, parents=parents, is_representative=was_trained)
    products = _group(learned, positives, edits)
    is_representative = np.concatenate((was_trained, products.is_representative[active_count:]))
    return replace(products, learned=replace(learned, is_representative=is_representative))


def with_product_events(positives: Dataset, products: Products) -> Dataset:
    """Move every event to the representative of its item."""
    items = products.representatives[positives.events.items]
    return replace(positives, events=replace(positives.events, items=items))


def product_attributes(items: AttributeTable, products: Products) -> AttributeTable:
    """Give each representative the attributes of its best variant, and the other variants none.

    No path then indexes or proposes the others. `parent_id` is dropped, as it is only another ID.
    """
    table = products.table
    sources = np.arange(len(items))
    sources[table.rows] = UNKNOWN
    sources[table.representatives] = table.rows[table.offsets[:-1]]
    columns = {
        name: column.take(sources) for name, column in items.columns.items() if name != PARENT_ID
    }
    return AttributeTable(items.ids, columns)


def describe_products(products: Products) -> str:
    """Say how the items were grouped, so that a `parent_id` with another meaning is noticed."""
    table = products.table
    return (
        f"{PARENT_ID} makes {len(table.rows):,} items variants of {len(table.keys):,} products. "
        f"If it means something else, {TURN_OFF_HINT}."
    )


def _group(learned: LearnedProducts, data: Dataset, edits: Mapping[str, StoredEdit]) -> Products:
    products = Products.empty(learned)
    if not len(learned.parents):
        return products
    is_retired = ~data.listed_items
    for row, edit in zip(data.items.ids.rows(edits).tolist(), edits.values(), strict=True):
        if row != UNKNOWN and (edit.created or edit.deleted):
            is_retired[row] = edit.deleted
    return products.update(ItemIdMap(data.items.ids), learned.parents, is_retired)


def _count_users(positives: Dataset) -> Ints:
    """Count the users of each item with events, so that no one person makes a variant the best."""
    log = positives.events
    pairs = log.items.astype(np.int64)
    pairs <<= 32
    pairs |= log.users
    pairs.sort()
    is_first = np.ones(len(pairs), bool)
    is_first[1:] = pairs[1:] != pairs[:-1]
    return np.bincount(pairs[is_first] >> 32, minlength=positives.active_item_count)


def _warn_of_categories(products: Products, items: AttributeTable) -> None:
    table = products.table
    largest = int(np.diff(table.offsets).argmax())
    rows = table.rows[table.offsets[largest] : table.offsets[largest + 1]]
    parent = next(value for value in items.values(PARENT_ID, rows) if value is not None)
    warn(
        f"{PARENT_ID} looks like a category, so it stays an ordinary attribute: {len(rows):,} of "
        f"the {len(items):,} items are linked to {value_to_json(parent)!r}. If it does name "
        "products, set `variants = true` in [catalogue]. If not, set `variants = false`."
    )
