"""Matrix factorisation, the baseline. It knows a user only by ID, so it ignores live events."""

from pydantic import PositiveInt

from nextpick.config.rules import ConfigSection
from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.recall.context import Batch
from nextpick.recall.vectors import VectorPath


class MfSettings(ConfigSection):
    """The `[mf]` section, for matrix factorisation."""

    dimensions: PositiveInt = 32


class Mf(VectorPath):
    """Scores an item by the dot product of its ID embedding and the user's.

    The last dimension of an item's vector is its bias, and that of a user's vector is 1.
    """

    name = "mf"
    description = "Factorises users and items"
    settings_type = MfSettings
    has_item_neighbours = False
    optional = True
    user_arrays = ("users", "trained_users")

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        return self.arrays["item_ids"][learned]

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        return self.arrays["users"][batch.users], self.arrays["trained_users"][batch.users]
