"""What a recall path is told of a request."""

from dataclasses import dataclass

from nextpick.answering.trend import Trend
from nextpick.data.arrays import Floats, Ints, Rows
from nextpick.stores.base import Attributes


@dataclass(slots=True)
class RecallContext:
    """All that the paths go on. The user, or an item, that is not known is UNKNOWN."""

    user: int
    items: Rows
    """The positives, oldest first."""
    times: Ints
    weights: Floats | None = None
    """None if all are 1."""
    attributes: Attributes | None = None
    """The user's live ones, which replace the version's."""
    trend: Trend | None = None
    trend_decay: float = 1.0
    """What brings the trend's counts to the moment of the request."""
    is_basket: bool = False
    """Whether the items all count alike, whatever their order."""

    @property
    def has_known_items(self) -> bool:
        return len(self.items) > 0 and bool(self.items[-1] >= 0 or self.items.max() >= 0)
