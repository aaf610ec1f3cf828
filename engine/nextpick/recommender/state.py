"""The state that requests are answered from."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.eligibility import Eligibility
from nextpick.catalogue.mask import ItemMask
from nextpick.config.settings import Settings
from nextpick.data.arrays import Ints, Rows
from nextpick.data.dataset import PUBLISHED, ItemSnapshot
from nextpick.data.events import HOUR
from nextpick.live_stats.publication import publication_times
from nextpick.live_stats.window import VoteWindow
from nextpick.recall.context import Trend
from nextpick.registry.version import Version
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import EarlierUserRows, UserRows


@dataclass(frozen=True, eq=False)
class ServingState:
    """A model version, together with the changes to items, users and trends since it was built.

    It is immutable. A change makes a new state, so a request sees the same one throughout.
    """

    version: Version
    """Its paths and tie-breakers cover the whole catalogue, including new items."""
    settings: Settings
    meanings: EventMeanings
    eligibility: Eligibility
    user_rows: UserRows
    earlier_rows: UserRows
    """Each user's rows in the version's events from before the training window."""
    trend: Trend | None = None
    trend_time: int = 0
    """The moment at which the trend was counted, in microseconds."""
    vote_window: VoteWindow | None = None
    """The recent votes. Unlike the rest it changes in place, so that an event counts at once."""
    version_cache: dict[Hashable, Any] = field(default_factory=dict)
    """What has been computed from the version's data. The later states of a version share it."""

    @classmethod
    def from_version(
        cls, version: Version, settings: Settings | None = None, newer: ItemSnapshot | None = None
    ) -> Self:
        """Build the state of a version before any live change is applied.

        The items of a `newer` snapshot join the catalogue, but the paths do not cover them yet.
        """
        settings = settings or Settings.model_construct()
        rules = settings.rules(version.rules)
        catalogue = Catalogue.from_snapshot(
            version.data.item_snapshot, newer, rules.catalogue.attributes
        )
        if version.learned_products is not None:
            trained_items = None if newer is None else version.data.items
            catalogue = catalogue.with_products(version.learned_products, trained_items)
        eligibility = Eligibility(catalogue, rules.catalogue)
        user_rows = UserRows(version.data.users.ids, version.watermark.position)
        earlier_rows = EarlierUserRows(version.earlier.users, version.watermark.position)
        meanings = EventMeanings.from_rules(rules)
        return cls(version, settings, meanings, eligibility, user_rows, earlier_rows)

    @cached_property
    def catalogue(self) -> Catalogue:
        return self.eligibility.catalogue

    @cached_property
    def trend_half_life(self) -> float:
        """The half-life of trending counts, in microseconds."""
        return self.settings.trending.half_life_hours * HOUR

    def trend_decay_at(self, now: int) -> float:
        """Return the factor by which the trend's counts have decayed since they were counted."""
        age = max(now - self.trend_time, 0)
        return float(0.5 ** (age / self.trend_half_life))

    def has_learned_any(self, items: Rows) -> bool:
        """Say whether any of these items had events in training."""
        if not len(items):
            return False
        # Such items have the first rows. The last item usually is one, which saves a pass.
        learned_count = self.version.data.active_item_count
        if 0 <= items[-1] < learned_count:
            return True
        is_learned = (items >= 0) & (items < learned_count)
        return bool(is_learned.any())

    def publication_times(self, rows: Rows) -> Ints:
        """Return when each item was published, or UNDATED. The rows may have any shape.

        A product variant that was given no time of its own is as old as its product.
        """
        if self.catalogue.products is not None:
            is_undated = np.isnan(self.catalogue.columns[PUBLISHED].numbers(rows))
            rows = np.where(is_undated, self.catalogue.representatives(rows), rows)
        rising = self.version.paths.get("rising")
        # A version from before that path has only its log.
        first_times = (
            rising.arrays["first_times"] if rising else self.version.data.first_event_times
        )
        return publication_times(rows, self.catalogue, first_times, self.vote_window)

    @cached_property
    def new_item_mask(self) -> ItemMask:
        """The mask of the items that had no events in training, nor had their sibling variants."""
        first_new_row = self.version.data.active_item_count
        products = self.catalogue.products
        if products is None:
            return _mask_from_row(first_new_row, len(self.catalogue))
        return ItemMask.from_bools(products.representatives[:-1] >= first_new_row)


@lru_cache(maxsize=4)
def _mask_from_row(first_row: int, item_count: int) -> ItemMask:
    is_allowed = np.zeros(item_count, bool)
    is_allowed[first_row:] = True
    return ItemMask.from_bools(is_allowed)
