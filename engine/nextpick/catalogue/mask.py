"""The item mask, which says which items a request may return. Every recommended item passes it."""

from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Bools, Rows, pad_with_zeros
from nextpick.kernels.topk import clear_bits, first_allowed

MAX_DIRECTLY_SCORED_ITEMS = 30_000
"""Up to this many allowed items are scored directly, since an index would search long for them."""


class ItemMask:
    """The set of items that one request may return, as a bitmap that FAISS and the kernels read.

    Item `row` is bit `row % 8` of byte `row // 8`. A mask that allows few items also keeps an array
    of candidate rows, which includes all of them. Methods ignore the row UNKNOWN, and an argument
    called `items` is the number of items in the catalogue.
    """

    __slots__ = ("_candidate_rows", "allowed_share", "bitmap")

    def __init__(
        self, bitmap: Array, candidate_rows: Rows | None = None, allowed_share: float = 1.0
    ) -> None:
        self.bitmap = bitmap
        self._candidate_rows = candidate_rows
        self.allowed_share = allowed_share
        """An estimate of the share of the catalogue that the mask allows."""

    @classmethod
    def all_except(cls, items: int, *blocked: Rows) -> Self:
        """Return a mask that allows all items but the blocked rows."""
        all_bits = np.full((items + 7) // 8, 0xFF, np.uint8)
        return cls(all_bits).without(*blocked)

    @classmethod
    def from_rows(cls, items: int, allowed: Rows) -> Self:
        """Return a mask that allows only these rows."""
        rows = np.unique(allowed[allowed >= 0])
        bitmap = ~cls.all_except(items, allowed).bitmap
        return cls(bitmap, rows, allowed_share=len(rows) / max(items, 1))

    @classmethod
    def from_bools(cls, allowed: Bools, keep_rows_if_few: bool = True) -> Self:
        """Return a mask from one boolean for each item."""
        count = int(np.count_nonzero(allowed))
        rows = None
        if keep_rows_if_few and count <= MAX_DIRECTLY_SCORED_ITEMS:
            rows = np.flatnonzero(allowed).astype(np.int32)
        bitmap = np.packbits(allowed, bitorder="little")
        return cls(bitmap, rows, allowed_share=count / max(len(allowed), 1))

    def without(self, *blocked: Rows) -> Self:
        """Return a mask that also blocks these rows."""
        bitmap = self.bitmap
        for rows in blocked:
            bitmap = clear_bits(bitmap, rows)
        return type(self)(bitmap, self._candidate_rows, self.allowed_share)

    def with_changes(self, items: int, rows: Rows, allowed: Bools) -> "ItemMask":
        """Return a mask, grown to `items`, in which each of `rows` is set as `allowed` says."""
        grown = pad_with_zeros(self.bitmap, (items + 7) // 8)
        bitmap = clear_bits(grown, rows)
        allowed_rows = rows[allowed]
        bits = (1 << (allowed_rows & 7)).astype(np.uint8)
        np.bitwise_or.at(bitmap, allowed_rows >> 3, bits)
        candidate_rows = self._candidate_rows
        if candidate_rows is not None:
            candidate_rows = np.union1d(candidate_rows, allowed_rows)
        count = int(np.bitwise_count(bitmap).sum())
        return ItemMask(bitmap, candidate_rows, allowed_share=count / max(items, 1))

    def with_bitmap(self, bitmap: Array) -> "ItemMask":
        """Return a mask of another bitmap, which allows about as many items or fewer."""
        rows = None
        if self._candidate_rows is not None:
            is_allowed = np.unpackbits(bitmap, bitorder="little").view(bool)
            rows = np.flatnonzero(is_allowed).astype(np.int32)
        return ItemMask(bitmap, rows, self.allowed_share)

    def __and__(self, other: "ItemMask") -> "ItemMask":
        rows = other._candidate_rows if self._candidate_rows is None else self._candidate_rows
        return ItemMask(self.bitmap & other.bitmap, rows, self.allowed_share * other.allowed_share)

    def allows(self, row: int) -> bool:
        return row >= 0 and bool((self.bitmap[row >> 3] >> (row & 7)) & 1)

    def first_allowed(self, rows: Rows, count: int) -> Rows:
        """Return the first `count` of these rows that the mask allows, in their order."""
        (padded,) = first_allowed(rows, self.bitmap[None], count)
        return np.asarray(padded[padded >= 0])

    def rows_if_few(self, limit: int = MAX_DIRECTLY_SCORED_ITEMS) -> Rows | None:
        """Return all the allowed rows if they are known to be within the limit, or else None."""
        rows = self._candidate_rows
        if rows is None or len(rows) > limit:
            return None
        return self.first_allowed(rows, len(rows))
