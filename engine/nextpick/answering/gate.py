"""The one gate that every recommended item passes."""

from typing import Self

import numpy as np

from nextpick.answering.kernels import clear_bits, first_allowed
from nextpick.data.arrays import Array, Bools, Rows

FEW = 2000
"""So few items are scored one by one, since an index would look far and wide for them."""


class Gate:
    """Which items one request may return, as a bitmap that FAISS and the kernels both read."""

    __slots__ = ("_among", "bitmap")

    def __init__(self, bitmap: Array, among: Rows | None = None) -> None:
        self.bitmap, self._among = bitmap, among

    @classmethod
    def all_but(cls, items: int, *blocked: Rows) -> Self:
        """UNKNOWN rows are passed over, here and below."""
        return cls(np.full((items + 7) // 8, 0xFF, np.uint8)).without(*blocked)

    @classmethod
    def only(cls, items: int, allowed: Rows) -> Self:
        return cls(~cls.all_but(items, allowed).bitmap, np.unique(allowed[allowed >= 0]))

    @classmethod
    def of_mask(cls, allowed: Bools, list_few: bool = True) -> Self:
        few = list_few and np.count_nonzero(allowed) <= FEW
        among = np.flatnonzero(allowed).astype(np.int32) if few else None
        return cls(np.packbits(allowed, bitorder="little"), among)

    def without(self, *blocked: Rows) -> Self:
        bitmap = self.bitmap.copy()
        for rows in blocked:
            clear_bits(bitmap, rows)
        return type(self)(bitmap, self._among)

    def __and__(self, other: "Gate") -> "Gate":
        among = other._among if self._among is None else self._among
        return Gate(self.bitmap & other.bitmap, among)

    def allows(self, row: int) -> bool:
        return row >= 0 and bool(self.bitmap[row >> 3] >> (row & 7) & 1)

    def allows_each(self, rows: Rows) -> Bools:
        return np.asarray(self.bitmap[rows >> 3] >> (rows & 7) & 1, bool)

    def first(self, rows: Rows, count: int) -> Rows:
        return first_allowed(rows, self.bitmap, count)

    def few(self) -> Rows | None:
        """All the allowed items, if they are known to be few."""
        return None if self._among is None else self.first(self._among, len(self._among))
