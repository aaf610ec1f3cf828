"""Item-based collaborative filtering: an item's score is its summed similarity to the history."""

from nextpick.recall.neighbours import NeighbourPath


class Ibcf(NeighbourPath):
    optional = False
