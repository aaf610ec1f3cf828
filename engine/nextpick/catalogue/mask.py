"""The one gate that every recommended item passes."""

from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Bools, Rows, pad_with_zeros
from nextpick.kernels.topk import clear_bits, first_allowed

MAX_DIRECTLY_SCORED_ITEMS = 30_000
"""So few items are scored one by one, since an index would look far and wide for them."""


class ItemMask:
    """Which items one request may return, as a bitmap that FAISS and the kernels both read."""

    __slots__ = ("_among", "allowed_share", "bitmap")

    def __init__(self, bitmap: Array, among: Rows | None = None, share: float = 1.0) -> None:
        self.bitmap, self._among = bitmap, among
        self.allowed_share = share
        """About how much of the catalogue it allows."""

    @classmethod
    def all_except(cls, items: int, *blocked: Rows) -> Self:
        """UNKNOWN rows are passed over, here and below."""
        return cls(np.full((items + 7) // 8, 0xFF, np.uint8)).without(*blocked)

    @classmethod
    def from_rows(cls, items: int, allowed: Rows) -> Self:
        among = np.unique(allowed[allowed >= 0])
        return cls(~cls.all_except(items, allowed).bitmap, among, len(among) / max(items, 1))

    @classmethod
    def from_bools(cls, allowed: Bools, keep_rows_if_few: bool = True) -> Self:
        count = int(np.count_nonzero(allowed))
        among = (
            np.flatnonzero(allowed).astype(np.int32)
            if keep_rows_if_few and count <= MAX_DIRECTLY_SCORED_ITEMS
            else None
        )
        return cls(np.packbits(allowed, bitorder="little"), among, count / max(len(allowed), 1))

    def without(self, *blocked: Rows) -> Self:
        bitmap = self.bitmap
        for rows in blocked:
            bitmap = clear_bits(bitmap, rows)
        return type(self)(bitmap, self._among, self.allowed_share)

    def with_changes(self, items: int, rows: Rows, allowed: Bools) -> "ItemMask":
        """For a catalogue of this size, in which only these items are new or have changed."""
        bitmap, admitted = (
            clear_bits(pad_with_zeros(self.bitmap, (items + 7) // 8), rows),
            rows[allowed],
        )
        np.bitwise_or.at(bitmap, admitted >> 3, (1 << (admitted & 7)).astype(np.uint8))
        among = None if self._among is None else np.union1d(self._among, admitted)
        return ItemMask(bitmap, among, int(np.bitwise_count(bitmap).sum()) / max(items, 1))

    def __and__(self, other: "ItemMask") -> "ItemMask":
        among = other._among if self._among is None else self._among
        return ItemMask(self.bitmap & other.bitmap, among, self.allowed_share * other.allowed_share)

    def allows(self, row: int) -> bool:
        return row >= 0 and bool(self.bitmap[row >> 3] >> (row & 7) & 1)

    def first_allowed(self, rows: Rows, count: int) -> Rows:
        (found,) = first_allowed(rows, self.bitmap[None], count)
        return np.asarray(found[found >= 0])

    def rows_if_few(self, most: int = MAX_DIRECTLY_SCORED_ITEMS) -> Rows | None:
        """All the allowed items, if they are known to be few."""
        among = self._among
        return None if among is None or len(among) > most else self.first_allowed(among, len(among))
