"""Item-based collaborative filtering: an item's score is its summed similarity to the history."""

from typing import Annotated

from pydantic import Field, PositiveInt

from nextpick.config.rules import ConfigSection, NonNegativeNumber
from nextpick.recall.neighbours import NeighbourPath
from nextpick.recall.uses import PathUses


class IbcfSettings(ConfigSection):
    """The `[ibcf]` section, for item-based collaborative filtering. Unset keys are tuned."""

    neighbours: PositiveInt | None = None
    shrinkage: NonNegativeNumber | None = None
    decay: Annotated[float, Field(gt=0, le=1)] | None = None


class Ibcf(NeighbourPath):
    """A neighbour path whose links are the cosine similarities between items' sets of users."""

    name = "ibcf"
    description = "Chosen by the same people"
    settings_type = IbcfSettings
    uses = PathUses(similar_weight=1.0)
    optional = False
