"""Works out which items of a catalogue may be shown, and which match a filter.

Both are cached as masks. After an edit only the edited items' bits are computed again, since the
whole of a large catalogue takes far longer than a request may.
"""

import json
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from nextpick.catalogue import filters
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.mask import ItemMask
from nextpick.config.filter_syntax import FilterCondition, parse_filter
from nextpick.config.rules import CatalogueRules
from nextpick.data.arrays import Array, Bools, Rows
from nextpick.data.attributes import Column, NumberColumn
from nextpick.data.dataset import AVAILABILITY_COLUMNS, ELIGIBILITY_COLUMNS, HIDDEN
from nextpick.data.ids import UNKNOWN

FILTER_CACHE_SIZE = 256
ITEMS_PER_PATCH = 1000
"""Patching one item in a mask costs as much as this many items do when a mask is built whole."""


class CachedMask(NamedTuple):
    """A mask that was computed earlier, with what is needed to tell whether it is still right."""

    mask: ItemMask
    changed_rows: tuple[Rows, ...] = ()
    """The rows of each change to the catalogue since the mask was computed."""
    valid_from: float = -np.inf
    valid_until: float = np.inf
    """Between these times, the passing of time does not change the mask."""


class Eligibility:
    """Computes and caches the masks of one catalogue: its eligible items, and filters' matches.

    An item is eligible if it may be shown at all. `ineligible_by_reason` lists what prevents that.
    """

    def __init__(self, catalogue: Catalogue, rules: CatalogueRules) -> None:
        self.catalogue = catalogue
        self.rules = rules
        rows = catalogue.ids.rows(rules.ignored_ids)
        self.ignored_rows = rows[rows != UNKNOWN]
        self._eligible_mask: CachedMask | None = None
        self._filter_masks = LRUCache[str, CachedMask](FILTER_CACHE_SIZE)
        self._lock = threading.Lock()

    def with_catalogue(self, catalogue: Catalogue, changed: Rows) -> "Eligibility":
        """Return the eligibility of a catalogue in which only the `changed` rows differ or are new.

        Cached masks are carried over, to be patched when next used, unless rebuilding is cheaper.
        """
        eligibility = Eligibility(catalogue, self.rules)
        if self._eligible_mask is not None:
            eligibility._eligible_mask = _carry_over(self._eligible_mask, changed, len(catalogue))
        with self._lock:
            filter_masks = list(self._filter_masks.items())
        for key, cached in filter_masks:
            carried = _carry_over(cached, changed, len(catalogue))
            if carried is not None:
                eligibility._filter_masks[key] = carried
        return eligibility

    def eligible(self, now: int) -> ItemMask:
        """Return the mask of the items that may be shown to anyone at this time."""
        cached = self._eligible_mask
        if cached is None or not cached.valid_from <= now < cached.valid_until:
            mask = ItemMask.from_bools(self._is_eligible(now), keep_rows_if_few=False)
            start, end = self._stable_period(now)
            cached = CachedMask(mask, valid_from=start, valid_until=end)
        elif cached.changed_rows:
            rows = np.unique(np.concatenate(cached.changed_rows))
            changed = self._subset(rows)
            start, end = changed._stable_period(now)
            cached = CachedMask(
                cached.mask.with_changes(len(self.catalogue), rows, changed._is_eligible(now)),
                valid_from=max(start, cached.valid_from),
                valid_until=min(end, cached.valid_until),
            )
        self._eligible_mask = cached
        return cached.mask

    def ineligible_by_reason(self, now: int) -> dict[str, Bools]:
        """For each reason why an item may not be shown, mark the items to which it applies."""
        catalogue = self.catalogue
        is_hidden = FilterCondition(HIDDEN, "$eq", [True])
        available_from, available_until = self._availability
        return {
            "deleted": catalogue.deleted,
            "unknown": ~catalogue.present,
            "ignored": self.is_ignored[:-1],
            "unlisted": ~catalogue.listed & self.rules.only_listed,
            "hidden": filters.evaluate_filter(is_hidden, catalogue.columns, len(catalogue)),
            "unavailable": (now < available_from) | (now >= available_until),
            "unconfirmed": catalogue.unconfirmed & ~catalogue.listed,
        }

    def eligible_for_user(self, history_rows: Rows, now: int) -> ItemMask:
        """Return the eligible items, plus the unconfirmed ones among a user's history rows."""
        mask = self.eligible(now)
        if not self.catalogue.has_unconfirmed:
            return mask
        is_unconfirmed = (history_rows >= 0) & ~self.catalogue.are_confirmed(history_rows)
        rows = np.unique(history_rows[is_unconfirmed])
        if not len(rows):
            return mask
        ineligible = self._subset(rows).ineligible_by_reason(now)
        del ineligible["unconfirmed"]
        allowed = ~np.any(list(ineligible.values()), axis=0)
        return mask.with_changes(len(self.catalogue), rows, allowed)

    def ineligibility_reasons(self, row: int, now: int) -> list[str]:
        """Return every reason why one item may not be shown, or none if it is eligible."""
        ineligible = self._subset(np.array([row], np.int32)).ineligible_by_reason(now)
        return [reason for reason, applies in ineligible.items() if applies[0]]

    @cached_property
    def is_ignored(self) -> Bools:
        """Whether the rules ignore each item. An extra last entry, False, serves UNKNOWN."""
        ignored = np.zeros(len(self.catalogue) + 1, bool)
        ignored[self.ignored_rows] = True
        return ignored

    def filter_mask(self, document: dict[str, Any]) -> ItemMask:
        """Return the mask of the items that match a filter, whether or not they are eligible.

        Raises ValueError for an unknown attribute, or a comparison with the wrong type.
        """
        key = json.dumps(document)
        with self._lock:
            cached = self._filter_masks.get(key)
        if cached is not None and not cached.changed_rows:
            return cached.mask
        if cached is None:
            mask = ItemMask.from_bools(_matches(document, self.catalogue))
        else:
            rows = np.unique(np.concatenate(cached.changed_rows))
            matches = _matches(document, self.catalogue.subset(rows))
            mask = cached.mask.with_changes(len(self.catalogue), rows, matches)
        with self._lock:
            self._filter_masks[key] = CachedMask(mask)
        return mask

    def timed_mask(self, key: str, period: range, matches: Callable[[Rows], Bools]) -> ItemMask:
        """Return the mask of the rows that `matches` marks, which is cached for a period."""
        with self._lock:
            cached = self._filter_masks.get(key)
        if cached is None or cached.valid_from != period.start:
            mask = ItemMask.from_bools(matches(np.arange(len(self.catalogue), dtype=np.int32)))
        elif cached.changed_rows:
            rows = np.unique(np.concatenate(cached.changed_rows))
            mask = cached.mask.with_changes(len(self.catalogue), rows, matches(rows))
        else:
            return cached.mask
        with self._lock:
            self._filter_masks[key] = CachedMask(mask, (), period.start, period.stop)
        return mask

    def find_unknown_items(self, items: Sequence[str], excluded: Sequence[str]) -> list[str]:
        """Return those of the items that the catalogue lacks, and that no rule keeps out."""
        if self.rules.only_listed:
            return []
        blocked = {*excluded, *self.rules.ignored_ids}
        return [
            item
            for item in items
            if item not in blocked and self._is_unknown(self.catalogue.ids.row(item))
        ]

    def _subset(self, rows: Rows) -> "Eligibility":
        return Eligibility(self.catalogue.subset(rows), self.rules)

    def _is_unknown(self, row: int) -> bool:
        """Say whether nothing is known of an item.

        It may have a row all the same, from an edit, an older file or a stray event.
        """
        if row == UNKNOWN:
            return True
        catalogue = self.catalogue
        if catalogue.are_confirmed(np.array([row]))[0] or catalogue.deleted[row]:
            return False
        return not any(catalogue.columns[name].value(row) for name in ELIGIBILITY_COLUMNS)

    def _is_eligible(self, now: int) -> Bools:
        ineligible = list(self.ineligible_by_reason(now).values())
        return np.asarray(~np.any(ineligible, axis=0))

    def _stable_period(self, now: int) -> tuple[float, float]:
        """Return the period around `now` in which no availability window opens or closes."""
        edges = np.concatenate(self._availability)
        start = edges[edges <= now].max(initial=-np.inf)
        end = edges[edges > now].min(initial=np.inf)
        return start, end

    @cached_property
    def _availability(self) -> list[Array]:
        """Two arrays: when each item's availability starts and ends, or NaN for no limit."""
        columns = [self.catalogue.columns[name] for name in AVAILABILITY_COLUMNS]
        size = len(self.catalogue)
        has_values = any(column.base is not None or column.layers for column in columns)
        if not has_values:
            # A broadcast array takes no memory.
            return [np.broadcast_to(np.nan, size)] * len(AVAILABILITY_COLUMNS)
        return [column.evaluate(_numbers, size, default=np.nan) for column in columns]


def _carry_over(cached: CachedMask, changed: Rows, item_count: int) -> CachedMask | None:
    """Note changed rows in a cached mask, or return None if rebuilding it would be cheaper."""
    changed_rows = (*cached.changed_rows, changed)
    if sum(map(len, changed_rows)) * ITEMS_PER_PATCH > item_count:
        return None
    return cached._replace(changed_rows=changed_rows)


def _numbers(column: Column) -> Array:
    assert isinstance(column, NumberColumn)
    return column.numbers


def _matches(document: dict[str, Any], catalogue: Catalogue) -> Bools:
    return filters.evaluate_filter(parse_filter(document), catalogue.attributes, len(catalogue))
