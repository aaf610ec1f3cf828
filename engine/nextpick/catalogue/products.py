"""Products: the groups of items, such as sizes and colours, that `parent_id` links.

The items of a product are its *variants*, and they include the parent if that is an item. One of
them is the product's *representative*. Models, histories and votes use its row for all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpick.catalogue.columns import ItemIdMap
from nextpick.catalogue.mask import ItemMask
from nextpick.catalogue.parents import NO_PARENT, LearnedProducts
from nextpick.data.arrays import NO_ROWS, Array, Bools, Ints, Rows, gather_ragged, pad_with_zeros
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.kernels.variants import allow_representatives

MAX_VARIANTS = 199
MAX_MEAN_VARIANTS = 50
MAX_CATALOGUE_SHARE = 0.1
ALWAYS_PLAUSIBLE_VARIANTS = 12
"""A product this small is no category, whatever its share of a small catalogue."""

UNGROUPED = -1


@dataclass(frozen=True)
class VariantTable:
    """The variants of each product, as a ragged array. The products are sorted by their keys."""

    rows: Rows
    """Each product's variants, the best to show first."""
    offsets: Ints
    keys: Ints  # [products]
    representatives: Rows  # [products]
    product_of: Rows
    """Each item's product, or UNGROUPED. An extra last entry serves UNKNOWN."""
    ungrouped_bitmap: Array

    @classmethod
    def build(cls, rows: Rows, keys: Ints, representatives: Rows) -> Self:
        """Group these rows, and keep their order within a product. The other arrays are [items]."""
        rows = rows[np.argsort(keys[rows], kind="stable")]
        sorted_keys = keys[rows]
        is_first = np.ones(len(rows), bool)
        is_first[1:] = sorted_keys[1:] != sorted_keys[:-1]
        product_of = np.full(len(keys) + 1, UNGROUPED, np.int32)
        product_of[rows] = np.cumsum(is_first) - 1
        return cls(
            rows,
            offsets=np.append(np.flatnonzero(is_first), len(rows)),
            keys=sorted_keys[is_first],
            representatives=representatives[rows[is_first]],
            product_of=product_of,
            ungrouped_bitmap=np.packbits(product_of[:-1] == UNGROUPED, bitorder="little"),
        )

    def allow_representatives(self, bitmap: Array) -> Array:
        """Return a bitmap in which a representative stands for all its allowed variants."""
        return allow_representatives(
            bitmap, self.ungrouped_bitmap, self.rows, self.offsets, self.representatives
        )


@dataclass(frozen=True, eq=False)
class Products:
    """The products of a catalogue at one moment. It never changes: `update` returns a new one."""

    learned: LearnedProducts
    parents: Ints  # [items]
    is_retired: Bools
    """Whether each item is deleted or not listed. Such a variant is the last choice."""
    keys: Ints
    """For each item, the hash of the ID at the top of its chain of parents."""
    representatives: Rows
    """For each item, the row that represents it. An extra last entry maps UNKNOWN to itself."""
    table: VariantTable

    @classmethod
    def empty(cls, learned: LearnedProducts) -> Self:
        """Return the products of no items, for `update` to fill."""
        no_hashes = np.empty(0, np.int64)
        representatives = np.array([UNKNOWN], np.int32)
        table = VariantTable.build(NO_ROWS, no_hashes, representatives)
        return cls(learned, no_hashes, np.empty(0, bool), no_hashes, representatives, table)

    @property
    def is_in_use(self) -> bool:
        """Whether there are any products, and the guard against categories lets them stand."""
        has_products = len(self.table.rows) > 0
        return has_products and not (self.learned.is_guarded and self.look_like_categories())

    @property
    def is_representative(self) -> Bools:
        """Whether each item represents itself, as any item without a product does."""
        return np.asarray(self.representatives[:-1] == np.arange(len(self.keys)))

    def look_like_categories(self) -> bool:
        """Say whether the groups are too large to be the sizes and colours of products."""
        sizes = np.diff(self.table.offsets)
        if not len(sizes):
            return False
        share_limit = max(MAX_CATALOGUE_SHARE * len(self.keys), ALWAYS_PLAUSIBLE_VARIANTS)
        return bool(
            sizes.max() > min(share_limit, MAX_VARIANTS) or sizes.mean() > MAX_MEAN_VARIANTS
        )

    def with_variants(self, rows: Rows) -> Rows:
        """Return the rows with all their siblings. Each product's variants come the best first."""
        table = self.table
        products = table.product_of[rows]
        variants, _ = gather_ragged(table.rows, table.offsets, np.unique(products))
        return np.concatenate((variants, rows[products == UNGROUPED]))

    def choose_variants(self, rows: Rows, mask: ItemMask, preferred: Rows) -> Rows:
        """Return the best allowed variant of each row's product, or UNKNOWN if it has none.

        The `preferred` rows beat the other variants, and a later one beats an earlier one. A parent
        that only events name is never preferred, because it has no attributes to show.
        """
        is_unlisted_parent = self.is_retired[preferred] & (self.parents[preferred] == NO_PARENT)
        preferred = preferred[~is_unlisted_parent]
        worst_first = np.concatenate((self.with_variants(rows)[::-1], preferred))
        allowed = mask.first_allowed(worst_first, len(worst_first))
        best = dict(zip(self.representatives[allowed].tolist(), allowed.tolist(), strict=True))
        products = self.representatives[rows].tolist()
        return np.array([best.get(product, UNKNOWN) for product in products], np.int32)

    def first_of_each_product(self, rows: Rows) -> Bools:
        """Mark the rows before which there is no variant of the same product."""
        _, first_positions = np.unique(self.representatives[rows], return_index=True)
        is_first = np.zeros(len(rows), bool)
        is_first[first_positions] = True
        return is_first

    def find_by_parent(self, parent_ids: Sequence[str]) -> Rows:
        """Return the best variant of the product that has each of these parents, or UNKNOWN."""
        table = self.table
        hashes = np.fromiter(map(stable_hash, parent_ids), np.int64)
        products = table.keys.searchsorted(hashes).clip(max=len(table.keys) - 1)
        best = table.rows[table.offsets[products]]
        return np.where(table.keys[products] == hashes, best, np.int32(UNKNOWN))

    def update(self, ids: ItemIdMap, parents: Ints, is_retired: Bools) -> "Products":
        """Return the products of these items, which begin with the ones so far.

        Only the products that a changed item leaves or joins are grouped again, because sorting a
        whole large catalogue would delay every edit.
        """
        old_count = len(self.keys)
        is_changed = np.ones(len(parents), bool)
        is_changed[:old_count] = parents[:old_count] != self.parents
        is_changed[:old_count] |= is_retired[:old_count] != self.is_retired
        if not is_changed.any():
            return self

        item_hashes = ids.hashes()
        keys = np.concatenate((self.keys, item_hashes[old_count:]))
        is_affected = is_changed
        if old_count:
            named = np.concatenate((item_hashes[is_changed], parents[is_changed]))
            affected_keys = np.concatenate((named, keys[np.isin(item_hashes, named)]))
            is_affected = np.isin(keys, affected_keys)
        affected = np.flatnonzero(is_affected).astype(np.int32)

        links = parents[affected]
        if self.learned.is_zero_blank:
            links[links == stable_hash("0")] = NO_PARENT
        keys[affected], is_variant = _follow_parents(item_hashes[affected], links)
        variants = affected[is_variant]

        representatives = np.append(np.arange(len(keys), dtype=np.int32), np.int32(UNKNOWN))
        unaffected = np.flatnonzero(~is_affected)
        representatives[unaffected] = self.representatives[unaffected]
        user_counts = pad_with_zeros(self.learned.user_counts, len(keys))[variants]
        is_learned = pad_with_zeros(self.learned.is_representative, len(keys))[variants]
        # A row that the models know keeps its role, so a live edit seldom loses what they learned.
        order = np.lexsort((is_retired[variants], -user_counts, ~is_learned, keys[variants]))
        claimants = variants[order]
        representatives[claimants] = claimants[keys[claimants].searchsorted(keys[claimants])]

        best_first = variants[np.lexsort((-user_counts, is_retired[variants], keys[variants]))]
        kept = self.table.rows[~is_affected[self.table.rows]]
        table = VariantTable.build(np.concatenate((kept, best_first)), keys, representatives)
        return Products(self.learned, parents, is_retired, keys, representatives, table)


def _follow_parents(item_hashes: Ints, parents: Ints) -> tuple[Ints, Bools]:
    """Return each item's key, and whether a link joins the item to another ID.

    The key is the hash at the top of the item's chain of parents. If the chain ends in a cycle, it
    is the lowest hash in that cycle. Every parent that is an item must be among these items.
    """
    has_parent = (parents != NO_PARENT) & (parents != item_hashes)
    by_hash = np.argsort(item_hashes)
    places = item_hashes[by_hash].searchsorted(parents).clip(max=len(by_hash) - 1)
    has_item_parent = has_parent & (item_hashes[by_hash[places]] == parents)
    ancestors = np.where(has_item_parent, by_hash[places], np.arange(len(parents)))
    is_linked = has_parent.copy()
    is_linked[ancestors[has_item_parent]] = True

    # Each round doubles the distance to the ancestor, and notes the lowest hash on the way there.
    lowest = np.where(has_parent & ~has_item_parent, parents, item_hashes)
    for _ in range(len(parents).bit_length()):
        further = ancestors[ancestors]
        if np.array_equal(further, ancestors):
            break
        lowest = np.minimum(lowest, lowest[ancestors])
        ancestors = further
    return lowest[ancestors], is_linked
