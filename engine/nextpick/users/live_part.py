"""A user's live events as the columns that a version's snapshot lacks."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from nextpick.answering.view import View
from nextpick.data.arrays import Array, Bools
from nextpick.stores.base import Attributes, Event
from nextpick.users.matching import match_live, places_of


class LivePart(NamedTuple):
    columns: Sequence[Array] = ()
    """Items, times, rules and values, oldest first."""
    new: Bools = np.empty(0, bool)
    """Which of the events the snapshot does not hold."""
    attributes: Attributes | None = None
    is_plain: bool = True
    """Whether every event is sure to be a positive of weight 1."""

    @classmethod
    def of(
        cls, view: View, user: str, events: Sequence[Event], attributes: Attributes | None = None
    ) -> Self:
        if not events:
            return cls(attributes=attributes)
        log, meaning, row_of = view.version.data.events, view.meaning, cache(view.catalogue.ids.row)
        rows = [row_of(event.item) for event in events]
        matches = match_live(log, places_of(log, view.owners.rows(user)), events, rows, meaning)
        columns: list[Array] = [
            np.array(rows, np.int32),
            np.array([event.time for event in events]),
            meaning.rules_of(event.type for event in events),
            np.array([event.value for event in events], np.float64),
        ]
        new = np.array([place is None for place in matches])
        has_details = any(event.type is not None or event.value is not None for event in events)
        return cls(columns, new, attributes, meaning.is_plain(has_details))

    def followed_by(self, later: "LivePart", limit: int) -> "LivePart":
        """The newest events of both, with the later attributes."""
        if not later.columns:
            return self._replace(attributes=later.attributes)
        pairs = zip((*self.columns, self.new), (*later.columns, later.new), strict=True)
        *columns, new = (np.concatenate(pair)[-limit:] for pair in pairs)
        return LivePart(columns, new, later.attributes, self.is_plain and later.is_plain)


NOBODY = LivePart()
