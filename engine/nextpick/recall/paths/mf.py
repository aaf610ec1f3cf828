"""Matrix factorisation: the baseline. Knows a user by ID alone, so live events never move it."""

from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.recall.context import Batch
from nextpick.recall.vectors import VectorPath


class Mf(VectorPath):
    """An item's last dimension is its bias, which meets a 1 in the user's."""

    optional = True
    user_arrays = ("users", "trained_users")

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        return self.arrays["item_ids"][learned]

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        return self.arrays["users"][batch.users], self.arrays["trained_users"][batch.users]
