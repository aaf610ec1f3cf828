"""What is being chosen now: faded counts of the latest events, for each item that has any."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows

TREND_HALF_LIVES = 8
MIN_TREND_COUNT = 0.5**TREND_HALF_LIVES
"""An item stops trending when its count has faded to this."""


@dataclass(frozen=True, slots=True, eq=False)
class Trend:
    """The counts are those of one moment."""

    rows: Rows  # sorted
    counts: Array
    rows_by_count: Rows  # the same, the most counted first
    total: float

    @classmethod
    def from_counts(cls, rows: Rows, counts: Array, ties: Ints) -> Self:
        """The rows are distinct."""
        by_row, best = np.argsort(rows), np.lexsort((ties[rows], -counts))
        return cls(rows[by_row], counts[by_row], rows[best], float(counts.sum()))

    def look_up_counts(self, rows: Rows) -> Array:
        places = np.minimum(self.rows.searchsorted(rows), len(self.rows) - 1)
        return np.asarray(self.counts[places] * (self.rows[places] == rows))
