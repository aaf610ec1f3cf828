"""Item transitions (the PCTM model): counts of which items tend to follow which."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.recall.context import RecentItems
from nextpick.recall.neighbours import NeighbourPath
from nextpick.recall.uses import PathUses

DIRECTIONS = ("next", "after", "before")
"""The tables for the ranker's signals: what came right after an item, soon after, soon before."""

SECOND_HOP_SCALE = 1000
"""Second-hop scores are small shares, so they are scaled up before their logarithm is taken."""


class Transitions(NeighbourPath):
    """A neighbour path whose links count how often one item came shortly after another.

    The signal `onward` scores a second hop, from the path's best candidates to the item.
    """

    name = "transitions"
    description = "What people go to next"
    uses = PathUses(similar_weight=0.5)
    extra_signals = (*NeighbourPath.extra_signals, *DIRECTIONS, "onward")

    def history_weights(self, recent: RecentItems) -> Floats:
        """Take a mean and not a sum, so that the prior weighs the same for any history length."""
        return recent.normalised_weights

    def compute_extra_signals(self, last_items: Rows, best_rows: Rows, rows: Rows) -> list[Array]:
        onward = self.second_hop_scores(best_rows, rows, prefix="onward_")
        by_direction = [
            self.neighbour_scores(last_items, rows, prefix=f"{direction}_")
            for direction in DIRECTIONS
        ]
        return [*by_direction, np.log1p(SECOND_HOP_SCALE * onward)]
