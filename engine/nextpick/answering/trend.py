"""What is being chosen now: faded counts of the latest events, for each item that has any."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows

HALF_LIVES = 8
LEAST_COUNT = 0.5**HALF_LIVES
"""An item stops trending when its count has faded to this."""


@dataclass(frozen=True, slots=True)
class Trend:
    """The counts are those of one moment. `fading` brings them to the moment of a request."""

    rows: Rows  # sorted
    counts: Array
    best_rows: Rows  # the same, the most counted first
    falling: Array  # their counts, negated so that they are sorted
    total: float
    fading: float = 1.0

    @classmethod
    def of(cls, rows: Rows, counts: Array, ties: Ints) -> Self:
        """The rows are distinct."""
        by_row, best = np.argsort(rows), np.lexsort((ties[rows], -counts))
        return cls(rows[by_row], counts[by_row], rows[best], -counts[best], float(counts.sum()))

    def faded(self, fading: float) -> "Trend":
        return Trend(self.rows, self.counts, self.best_rows, self.falling, self.total, fading)

    def leading(self) -> Rows:
        """The items that still trend, the most counted first."""
        least = LEAST_COUNT / max(self.fading, 1e-300)
        return self.best_rows[: self.falling.searchsorted(-least, "right")]

    def counts_of(self, rows: Rows) -> Floats:
        places = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        counts = self.counts[places] * (self.rows[places] == rows) * self.fading
        return np.asarray(counts, np.float32)
