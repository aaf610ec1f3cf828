"""A version beside what has changed since it was made. A request sees one view throughout."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.eligibility import Eligibility
from nextpick.catalogue.mask import ItemMask
from nextpick.config.settings import Settings
from nextpick.data.arrays import Rows
from nextpick.data.dataset import ItemSnapshot
from nextpick.data.events import HOUR
from nextpick.recall.context import Trend
from nextpick.registry.version import Version
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import UserRows


@dataclass(frozen=True, eq=False)
class ServingState:
    version: Version
    """Its paths and tie-breakers cover the whole catalogue."""
    settings: Settings
    meanings: EventMeanings
    eligibility: Eligibility
    user_rows: UserRows
    trend: Trend | None = None
    trend_time: int = 0

    @classmethod
    def from_version(
        cls, version: Version, settings: Settings | None = None, newer: ItemSnapshot | None = None
    ) -> Self:
        """Before any live write. With a `newer` listing, the paths do not yet cover its items."""
        settings = settings or Settings.model_construct()
        rules = settings.rules(version.rules)
        catalogue = Catalogue.from_snapshot(
            version.data.item_snapshot, newer, rules.catalogue.attributes
        )
        eligibility = Eligibility(catalogue, rules.catalogue)
        owners = UserRows(version.data.users.ids, version.watermark.position)
        return cls(version, settings, EventMeanings.from_rules(rules), eligibility, owners)

    @property
    def catalogue(self) -> Catalogue:
        return self.eligibility.catalogue

    @property
    def half_life(self) -> float:
        return self.settings.trending.half_life_hours * HOUR

    def trend_decay_at(self, now: int) -> float:
        return float(0.5 ** (max(now - self.trend_time, 0) / self.half_life))

    def has_learned_any(self, items: Rows) -> bool:
        """Whether the version has learned from events on any of them."""
        learned = self.version.data.active_item_count
        return len(items) > 0 and bool(
            0 <= items[-1] < learned or ((items >= 0) & (items < learned)).any()
        )

    @property
    def new_item_mask(self) -> ItemMask:
        """Those on which the version has learned from no event."""
        return _from_row(self.version.data.active_item_count, len(self.catalogue))


@lru_cache(4)
def _from_row(first: int, items: int) -> ItemMask:
    return ItemMask.from_bools(np.repeat([False, True], [first, items - first]))
