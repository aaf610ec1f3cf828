"""What tends to follow the latest items, by counting alone (the PCTM model)."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.paths.neighbours import ONE, NeighbourPath

DIRECTIONS = ("next", "after", "before")
"""Further tables, for the ranker: what came right after an item, soon after, and soon before."""

ONWARD_ITEMS = 12
ONWARD_WEIGHTS = np.reciprocal(np.arange(2, ONWARD_ITEMS + 2, dtype=np.float32))


class Transitions(NeighbourPath):
    extra_signals = (*NeighbourPath.extra_signals, *DIRECTIONS, "onward")

    def weights(self, recency: Floats) -> Floats:
        """A mean, not a sum, so that the prior weighs the same for any length of history."""
        return np.asarray(recency / recency.sum())

    def further_signals(self, last: Rows, best: Rows, rows: Rows) -> list[Array]:
        """`onward` takes a second step, from the best candidates."""
        onward = self.reach(best[:ONWARD_ITEMS], ONWARD_WEIGHTS, rows, "onward_")
        directed = [self.reach(last, ONE, rows, f"{name}_") for name in DIRECTIONS]
        return [*directed, np.log1p(1000 * onward)]
