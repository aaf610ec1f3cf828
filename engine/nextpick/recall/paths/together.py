"""What goes in the same order as the given items, for `/similar`."""

from nextpick.recall.pair_paths import PairPath


class Together(PairPath):
    """A pair path over orders. A version has it only if its log has orders of several items."""

    name = "together"
    description = "Bought in the same order"
