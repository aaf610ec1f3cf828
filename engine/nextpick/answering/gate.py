"""The one gate that every recommended item passes."""

import numpy as np

from nextpick.answering.kernels import clear_bits, first_allowed
from nextpick.data.arrays import Rows


class Gate:
    """Which items one request may return, as a bitmap that FAISS and the kernels both read."""

    __slots__ = ("bitmap",)

    def __init__(self, items: int, *blocked: Rows) -> None:
        self.bitmap = np.full((items + 7) // 8, 0xFF, np.uint8)
        for rows in blocked:
            self.block(rows)

    def block(self, rows: Rows) -> None:
        """UNKNOWN rows are passed over."""
        clear_bits(self.bitmap, rows)

    def first(self, rows: Rows, count: int) -> Rows:
        return first_allowed(rows, self.bitmap, count)
