"""The one gate that every recommended item passes."""

import copy
from typing import Self

import numpy as np

from nextpick.answering.kernels import clear_bits, first_allowed
from nextpick.data.arrays import Rows


class Gate:
    """Which items one request may return, as a bitmap that FAISS and the kernels both read."""

    def __init__(self, items: int, *blocked: Rows) -> None:
        """UNKNOWN rows are passed over."""
        self.bitmap = np.full((items + 7) // 8, 0xFF, np.uint8)
        for rows in blocked:
            clear_bits(self.bitmap, rows)

    @classmethod
    def only(cls, items: int, allowed: Rows) -> Self:
        gate = cls(items, allowed)
        gate.bitmap ^= 0xFF
        return gate

    def without(self, rows: Rows) -> Self:
        narrower = copy.deepcopy(self)
        clear_bits(narrower.bitmap, rows)
        return narrower

    def first(self, rows: Rows, count: int) -> Rows:
        return first_allowed(rows, self.bitmap, count)
