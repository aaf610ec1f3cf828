"""Matrix factorisation: the baseline. Knows a user by ID alone, so live events never move it."""

from nextpick.answering.history import History
from nextpick.data.arrays import Floats, Rows
from nextpick.data.features import Features
from nextpick.paths.vectors import VectorPath


class Mf(VectorPath):
    """An item's last dimension is its bias, which meets a 1 in the user's."""

    optional = True

    def embed(self, features: Features, learned: Rows) -> Floats:
        return self.arrays["item_ids"][learned]

    def encode(self, history: History) -> Floats | None:
        if not self.arrays["trained_users"][history.user]:
            return None
        return self.arrays["users"][history.user]  # type: ignore[no-any-return]
