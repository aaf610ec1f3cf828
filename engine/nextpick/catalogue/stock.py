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

from nextpick.answering.gate import Gate
from nextpick.catalogue import filters
from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import Array, Bools, Rows
from nextpick.data.attributes import Column, NumberColumn
from nextpick.data.ids import UNKNOWN
from nextpick.data.listing import HIDDEN, STATES, WINDOW
from nextpick.rules import CatalogueRules

REMEMBERED_FILTERS = 256
ITEMS_PER_PATCH = 1000
"""One edited item costs as much as this many do when all are done at once."""


class Remembered(NamedTuple):
    gate: Gate
    changes: tuple[Rows, ...] = ()
    """The items that have changed since."""
    start: float = -np.inf
    end: float = np.inf
    """Between these times, no item's window opens or closes."""


class Stock:
    def __init__(self, catalogue: Catalogue, rules: CatalogueRules) -> None:
        self.catalogue, self.rules = catalogue, rules
        rows = catalogue.ids.rows(rules.ignore)
        self.ignored = rows[rows != UNKNOWN]
        self._showable: Remembered | None = None
        self._filters = LRUCache[str, Remembered](REMEMBERED_FILTERS)
        self._lock = threading.Lock()

    def after(self, catalogue: Catalogue, changed: Rows) -> "Stock":
        """For a catalogue that differs only in these items, any new ones among them."""

        def carried(old: Remembered) -> Remembered | None:
            changes = (*old.changes, changed)
            worthwhile = sum(map(len, changes)) * ITEMS_PER_PATCH <= len(catalogue)
            return old._replace(changes=changes) if worthwhile else None

        stock = Stock(catalogue, self.rules)
        stock._showable = self._showable and carried(self._showable)
        with self._lock:
            known = list(self._filters.items())
        stock._filters.update({text: new for text, old in known if (new := carried(old))})
        return stock

    def showable(self, now: int) -> Gate:
        known = self._showable
        if known is None or not known.start <= now < known.end:
            gate = Gate.of_mask(self._may_show(now), list_few=False)
            known = Remembered(gate, (), *self._calm_around(now))
        elif known.changes:
            rows = np.unique(np.concatenate(known.changes))
            part = Stock(self.catalogue.part(rows), self.rules)
            start, end = part._calm_around(now)
            gate = known.gate.patched(len(self.catalogue), rows, part._may_show(now))
            known = Remembered(gate, (), max(start, known.start), min(end, known.end))
        self._showable = known
        return known.gate

    def barred(self, now: int) -> dict[str, Bools]:
        """The items that nobody is shown, by reason."""
        catalogue, size = self.catalogue, len(self.catalogue)
        is_hidden = filters.Condition(HIDDEN, "$eq", [True])
        return {
            "deleted": catalogue.deleted,
            "unknown": ~catalogue.present,
            "ignored": self.is_ignored[:-1],
            "unlisted": ~catalogue.listed & self.rules.only_listed,
            "hidden": filters.matching(is_hidden, catalogue.columns, size),
            "unavailable": (now < self._windows[0]) | (now >= self._windows[1]),
            "unconfirmed": catalogue.unconfirmed & ~catalogue.listed,
        }

    def showable_to(self, own: Rows, now: int) -> Gate:
        """Give what may be shown to a user who has had these items, even if few others have."""
        gate = self.showable(now)
        if not self.catalogue.has_unconfirmed:
            return gate
        rows = np.unique(own[(own >= 0) & ~self.catalogue.are_confirmed(own)])
        if not len(rows):
            return gate
        barred = Stock(self.catalogue.part(rows), self.rules).barred(now)
        del barred["unconfirmed"]
        return gate.patched(len(self.catalogue), rows, ~np.any(list(barred.values()), axis=0))

    def bars_to(self, row: int, now: int) -> list[str]:
        part = Stock(self.catalogue.part(np.array([row], np.int32)), self.rules)
        return [reason for reason, barred in part.barred(now).items() if barred[0]]

    @cached_property
    def is_ignored(self) -> Bools:
        """For each item, and then for UNKNOWN."""
        ignored = np.zeros(len(self.catalogue) + 1, bool)
        ignored[self.ignored] = True
        return ignored

    def matching(self, document: dict[str, Any]) -> Gate:
        """Raises ValueError for an unknown attribute, or a comparison with the wrong type."""
        with self._lock:
            known = self._filters.get(text := json.dumps(document))
        if known is not None and not known.changes:
            return known.gate
        if known is None:
            gate = Gate.of_mask(_matches(document, self.catalogue))
        else:
            rows = np.unique(np.concatenate(known.changes))
            found = _matches(document, self.catalogue.part(rows))
            gate = known.gate.patched(len(self.catalogue), rows, found)
        with self._lock:
            self._filters[text] = Remembered(gate)
        return gate

    def unknown_among(self, items: Sequence[str], excluded: Sequence[str]) -> list[str]:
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
            or any(catalogue.columns[name].value(row) for name in STATES)
        )

    def _may_show(self, now: int) -> Bools:
        return np.asarray(~np.any(list(self.barred(now).values()), axis=0))

    def _calm_around(self, now: int) -> tuple[float, float]:
        edges = np.concatenate(self._windows)
        return edges[edges <= now].max(initial=-np.inf), edges[edges > now].min(initial=np.inf)

    @cached_property
    def _windows(self) -> list[Array]:
        """Each item's start and end: NaN where it has none. A state of no item takes no room."""
        columns = [self.catalogue.columns[name] for name in WINDOW]
        used = any(each.base is not None or each.layers for each in columns)
        size = len(self.catalogue)
        if not used:
            return [np.broadcast_to(np.nan, size)] * len(WINDOW)
        return [each.where(_numbers, size, np.nan) for each in columns]


def _numbers(column: Column) -> Array:
    assert isinstance(column, NumberColumn)
    return column.numbers


def _matches(document: dict[str, Any], catalogue: Catalogue) -> Bools:
    return filters.matching(filters.parse(document), catalogue.attributes, len(catalogue))
