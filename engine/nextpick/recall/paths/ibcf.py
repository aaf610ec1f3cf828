"""Item-based collaborative filtering: an item's score is its summed similarity to the history."""

from nextpick.recall.neighbours import NeighbourPath


class Ibcf(NeighbourPath):
    """A neighbour path whose links are the cosine similarities between items' sets of users."""

    optional = False
