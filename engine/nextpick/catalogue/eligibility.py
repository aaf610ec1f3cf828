"""Which items of a catalogue may be shown, and which match a filter.

Both are remembered as bitmaps. After an edit only the edited items' bits are worked out again,
since the whole of a large catalogue takes far longer than a request may.
"""

import json
import threading
from collections.abc import Sequence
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
"""One edited item costs as much as this many do when all are done at once."""


class CachedMask(NamedTuple):
    mask: ItemMask
    changed_rows: tuple[Rows, ...] = ()
    """The items that have changed since."""
    valid_from: float = -np.inf
    valid_until: float = np.inf
    """Between these times, no item's window opens or closes."""


class Eligibility:
    def __init__(self, catalogue: Catalogue, rules: CatalogueRules) -> None:
        self.catalogue, self.rules = catalogue, rules
        rows = catalogue.ids.rows(rules.ignore)
        self.ignored_rows = rows[rows != UNKNOWN]
        self._showable: CachedMask | None = None
        self._filters = LRUCache[str, CachedMask](FILTER_CACHE_SIZE)
        self._lock = threading.Lock()

    def with_catalogue(self, catalogue: Catalogue, changed: Rows) -> "Eligibility":
        """For a catalogue that differs only in these items, any new ones among them."""

        def carried(old: CachedMask) -> CachedMask | None:
            changes = (*old.changed_rows, changed)
            worthwhile = sum(map(len, changes)) * ITEMS_PER_PATCH <= len(catalogue)
            return old._replace(changed_rows=changes) if worthwhile else None

        eligibility = Eligibility(catalogue, self.rules)
        eligibility._showable = self._showable and carried(self._showable)
        with self._lock:
            known = list(self._filters.items())
        eligibility._filters.update({text: new for text, old in known if (new := carried(old))})
        return eligibility

    def eligible(self, now: int) -> ItemMask:
        known = self._showable
        if known is None or not known.valid_from <= now < known.valid_until:
            mask = ItemMask.from_bools(self._may_show(now), keep_rows_if_few=False)
            known = CachedMask(mask, (), *self._calm_around(now))
        elif known.changed_rows:
            rows = np.unique(np.concatenate(known.changed_rows))
            part = Eligibility(self.catalogue.subset(rows), self.rules)
            start, end = part._calm_around(now)
            mask = known.mask.with_changes(len(self.catalogue), rows, part._may_show(now))
            known = CachedMask(mask, (), max(start, known.valid_from), min(end, known.valid_until))
        self._showable = known
        return known.mask

    def ineligible_by_reason(self, now: int) -> dict[str, Bools]:
        """The items that nobody is shown, by reason."""
        catalogue, size = self.catalogue, len(self.catalogue)
        is_hidden = FilterCondition(HIDDEN, "$eq", [True])
        return {
            "deleted": catalogue.deleted,
            "unknown": ~catalogue.present,
            "ignored": self.is_ignored[:-1],
            "unlisted": ~catalogue.listed & self.rules.only_listed,
            "hidden": filters.evaluate_filter(is_hidden, catalogue.columns, size),
            "unavailable": (now < self._windows[0]) | (now >= self._windows[1]),
            "unconfirmed": catalogue.unconfirmed & ~catalogue.listed,
        }

    def eligible_for_user(self, own: Rows, now: int) -> ItemMask:
        """Give what may be shown to a user who has had these items, even if few others have."""
        mask = self.eligible(now)
        if not self.catalogue.has_unconfirmed:
            return mask
        rows = np.unique(own[(own >= 0) & ~self.catalogue.are_confirmed(own)])
        if not len(rows):
            return mask
        barred = Eligibility(self.catalogue.subset(rows), self.rules).ineligible_by_reason(now)
        del barred["unconfirmed"]
        return mask.with_changes(len(self.catalogue), rows, ~np.any(list(barred.values()), axis=0))

    def ineligibility_reasons(self, row: int, now: int) -> list[str]:
        part = Eligibility(self.catalogue.subset(np.array([row], np.int32)), self.rules)
        return [reason for reason, barred in part.ineligible_by_reason(now).items() if barred[0]]

    @cached_property
    def is_ignored(self) -> Bools:
        """For each item, and then for UNKNOWN."""
        ignored = np.zeros(len(self.catalogue) + 1, bool)
        ignored[self.ignored_rows] = True
        return ignored

    def filter_mask(self, document: dict[str, Any]) -> ItemMask:
        """Raises ValueError for an unknown attribute, or a comparison with the wrong type."""
        with self._lock:
            known = self._filters.get(text := json.dumps(document))
        if known is not None and not known.changed_rows:
            return known.mask
        if known is None:
            mask = ItemMask.from_bools(_matches(document, self.catalogue))
        else:
            rows = np.unique(np.concatenate(known.changed_rows))
            found = _matches(document, self.catalogue.subset(rows))
            mask = known.mask.with_changes(len(self.catalogue), rows, found)
        with self._lock:
            self._filters[text] = CachedMask(mask)
        return mask

    def find_unknown_items(self, items: Sequence[str], excluded: Sequence[str]) -> list[str]:
        """Those that the catalogue does not have, and that no rule keeps out."""
        barred = {*excluded, *self.rules.ignore}
        return [
            item
            for item in ([] if self.rules.only_listed else items)
            if item not in barred and self._is_unknown(self.catalogue.ids.row(item))
        ]

    def _is_unknown(self, row: int) -> bool:
        """An item can have a row, from an edit, an older file or a stray event, and be unknown."""
        catalogue = self.catalogue
        return row == UNKNOWN or not (
            catalogue.are_confirmed(np.array([row]))[0]
            or catalogue.deleted[row]
            or any(catalogue.columns[name].value(row) for name in ELIGIBILITY_COLUMNS)
        )

    def _may_show(self, now: int) -> Bools:
        return np.asarray(~np.any(list(self.ineligible_by_reason(now).values()), axis=0))

    def _calm_around(self, now: int) -> tuple[float, float]:
        edges = np.concatenate(self._windows)
        return edges[edges <= now].max(initial=-np.inf), edges[edges > now].min(initial=np.inf)

    @cached_property
    def _windows(self) -> list[Array]:
        """Each item's start and end: NaN where it has none. A state of no item takes no room."""
        columns = [self.catalogue.columns[name] for name in AVAILABILITY_COLUMNS]
        used = any(each.base is not None or each.layers for each in columns)
        size = len(self.catalogue)
        if not used:
            return [np.broadcast_to(np.nan, size)] * len(AVAILABILITY_COLUMNS)
        return [each.evaluate(_numbers, size, np.nan) for each in columns]


def _numbers(column: Column) -> Array:
    assert isinstance(column, NumberColumn)
    return column.numbers


def _matches(document: dict[str, Any], catalogue: Catalogue) -> Bools:
    return filters.evaluate_filter(parse_filter(document), catalogue.attributes, len(catalogue))
