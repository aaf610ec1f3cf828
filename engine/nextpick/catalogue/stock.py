"""Which items of a catalogue may be shown, and which match a filter. Both are remembered."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.catalogue import filters
from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import Array, Bools
from nextpick.data.attributes import Column, NumberColumn
from nextpick.data.ids import UNKNOWN
from nextpick.data.listing import HIDDEN, STATES, WINDOW
from nextpick.rules import CatalogueRules

REMEMBERED_FILTERS = 256


class Stock:
    def __init__(self, catalogue: Catalogue, rules: CatalogueRules) -> None:
        self.catalogue, self.rules = catalogue, rules
        rows = catalogue.ids.rows(rules.ignore)
        self.ignored = rows[rows != UNKNOWN]
        self._showable: tuple[float, float, Gate] = (0, 0, Gate.all_but(0))
        # The cache must not refer to this object, or only a full collection would free the two.
        self._matching = lru_cache(REMEMBERED_FILTERS)(lambda text: _gate_of(catalogue, text))

    def showable(self, now: int) -> Gate:
        """It is worked out again only when some item's window has opened or closed."""
        start, end, gate = self._showable
        if not start <= now < end:
            gate = Gate.of_mask(~np.any(list(self.barred(now).values()), axis=0), list_few=False)
            edges = np.concatenate(self._windows)
            end = edges[edges > now].min(initial=np.inf)
            self._showable = edges[edges <= now].max(initial=-np.inf), end, gate
        return gate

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
        }

    @cached_property
    def is_ignored(self) -> Bools:
        """For each item, and then for UNKNOWN."""
        ignored = np.zeros(len(self.catalogue) + 1, bool)
        ignored[self.ignored] = True
        return ignored

    def matching(self, document: dict[str, Any]) -> Gate:
        """Raises ValueError for an unknown attribute, or a comparison with the wrong type."""
        return self._matching(json.dumps(document))

    def unknown_among(self, items: Sequence[str], excluded: Sequence[str]) -> list[str]:
        """Those that the catalogue does not have, and that no rule keeps out."""
        barred = {*excluded, *self.rules.ignore}
        return [
            item
            for item in ([] if self.rules.only_listed else items)
            if item not in barred and self._is_unknown(self.catalogue.ids.row(item))
        ]

    def _is_unknown(self, row: int) -> bool:
        """An item can have a row, from an edit or an older file, and be in no catalogue."""
        catalogue = self.catalogue
        return row == UNKNOWN or not (
            catalogue.present[row]
            or catalogue.deleted[row]
            or any(catalogue.columns[name].value(row) for name in STATES)
        )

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


def _gate_of(catalogue: Catalogue, text: str) -> Gate:
    tree = filters.parse(json.loads(text))
    return Gate.of_mask(filters.matching(tree, catalogue.attributes, len(catalogue)))
