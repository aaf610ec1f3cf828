"""A version beside what has changed since it was made. A request sees one view throughout."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.trend import Trend
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.stock import Stock
from nextpick.config import Settings
from nextpick.data.arrays import Rows
from nextpick.data.events import HOUR
from nextpick.data.listing import Listing
from nextpick.users.ledger import Owners
from nextpick.users.meaning import Meaning
from nextpick.versions.version import Version


@dataclass(frozen=True, eq=False)
class View:
    version: Version
    """Its paths and tie-breakers cover the whole catalogue."""
    settings: Settings
    meaning: Meaning
    stock: Stock
    owners: Owners
    trend: Trend | None = None
    trend_time: int = 0

    @classmethod
    def of(
        cls, version: Version, settings: Settings | None = None, newer: Listing | None = None
    ) -> Self:
        """Before any live write. With a `newer` listing, the paths do not yet cover its items."""
        settings = settings or Settings.model_construct()
        rules = settings.rules(version.rules)
        catalogue = Catalogue.of(version.data.listing, newer, rules.catalogue.attributes)
        stock = Stock(catalogue, rules.catalogue)
        owners = Owners(version.data.users.ids, version.origin.position)
        return cls(version, settings, Meaning.of(rules), stock, owners)

    @property
    def catalogue(self) -> Catalogue:
        return self.stock.catalogue

    @property
    def half_life(self) -> float:
        return self.settings.trending.half_life_hours * HOUR

    def fading_at(self, now: int) -> float:
        return float(0.5 ** (max(now - self.trend_time, 0) / self.half_life))

    def has_learned(self, items: Rows) -> bool:
        """Whether the version has learned from events on any of them."""
        learned = self.version.data.active_items
        return len(items) > 0 and bool(
            0 <= items[-1] < learned or ((items >= 0) & (items < learned)).any()
        )

    @property
    def new_items(self) -> Gate:
        """Those on which the version has learned from no event."""
        return _from_row(self.version.data.active_items, len(self.catalogue))


@lru_cache(4)
def _from_row(first: int, items: int) -> Gate:
    return Gate.of_mask(np.repeat([False, True], [first, items - first]))
