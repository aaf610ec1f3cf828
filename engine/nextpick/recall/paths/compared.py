"""What people look at in the same visit as the given items, for `/similar`."""

from nextpick.recall.pair_paths import PairPath


class Compared(PairPath):
    """A pair path over visits, without the items that were bought together in them.

    A version lacks it if its log holds only sales.
    """

    name = "compared"
    description = "Viewed in the same visit"
