"""What tends to follow the latest items, by counting alone (the PCTM model)."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.recall.context import RecentItems
from nextpick.recall.neighbours import NeighbourPath

DIRECTIONS = ("next", "after", "before")
"""Further tables, for the ranker: what came right after an item, soon after, and soon before."""

SECOND_HOP_ITEMS = 12
SECOND_HOP_WEIGHTS = np.reciprocal(np.arange(2, SECOND_HOP_ITEMS + 2, dtype=np.float32))


class Transitions(NeighbourPath):
    extra_signals = (*NeighbourPath.extra_signals, *DIRECTIONS, "onward")

    def history_weights(self, latest: RecentItems) -> Floats:
        """A mean, not a sum, so that the prior weighs the same for any length of history."""
        return latest.normalised_weights

    def compute_extra_signals(self, last: Rows, best: Rows, rows: Rows) -> list[Array]:
        """`onward` takes a second step, from the best candidates."""
        leading = best[:, :SECOND_HOP_ITEMS].copy()
        onward = self.neighbour_scores(
            leading, rows, "onward_", SECOND_HOP_WEIGHTS[: leading.shape[1]]
        )
        directed = [self.neighbour_scores(last, rows, f"{name}_") for name in DIRECTIONS]
        return [*directed, np.log1p(1000 * onward)]
