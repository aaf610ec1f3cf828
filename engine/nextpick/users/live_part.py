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
    """Items and times, oldest first. Unless every event means the same, rules and values too."""
    new: Bools = np.empty(0, bool)
    """Which of the events the snapshot does not hold."""
    attributes: Attributes | None = None

    @classmethod
    def of(
        cls, view: View, user: str, events: Sequence[Event], attributes: Attributes | None = None
    ) -> Self:
        if not events:
            return cls(attributes=attributes)
        log, meaning, row_of = view.version.data.events, view.meaning, cache(view.catalogue.ids.row)
        rows = [row_of(event.item) for event in events]
        matches = match_live(log, places_of(log, view.owners.rows(user)), events, rows)
        columns: list[Array] = [np.array(rows, np.int32), np.array([each.time for each in events])]
        if not meaning.is_plain:
            columns.append(meaning.rules_of(each.type for each in events))
            columns.append(np.array([each.value for each in events], np.float64))
        return cls(columns, np.array([place is None for place in matches]), attributes)

    def followed_by(self, later: "LivePart", limit: int) -> "LivePart":
        """The newest events of both, with the later attributes."""
        if not later.columns:
            return self._replace(attributes=later.attributes)
        pairs = zip((*self.columns, self.new), (*later.columns, later.new), strict=True)
        *columns, new = (np.concatenate(pair)[-limit:] for pair in pairs)
        return LivePart(columns, new, later.attributes)


NOBODY = LivePart()
