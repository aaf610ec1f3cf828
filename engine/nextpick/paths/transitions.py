"""What tends to follow the latest items, by counting alone (the PCTM model)."""

import numpy as np

from nextpick.data.arrays import Floats
from nextpick.paths.neighbours import NeighbourPath


class Transitions(NeighbourPath):
    def weights(self, recency: Floats) -> Floats:
        """A mean, not a sum, so that the prior weighs the same for any length of history."""
        return np.asarray(recency / recency.sum())
