"""A user's live events as the columns that a version's snapshot lacks."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from nextpick.answering.view import ServingState
from nextpick.data.arrays import Array, Bools
from nextpick.stores.base import Attributes, Event
from nextpick.users.matching import match_live_events, user_event_indices


class LiveHistory(NamedTuple):
    columns: Sequence[Array] = ()
    """Items, times, rules and values, oldest first."""
    is_new: Bools = np.empty(0, bool)
    """Which of the events the snapshot does not hold."""
    attributes: Attributes | None = None
    is_unweighted: bool = True
    """Whether every event is sure to be a positive of weight 1."""

    @classmethod
    def from_events(
        cls,
        state: ServingState,
        user: str,
        events: Sequence[Event],
        attributes: Attributes | None = None,
    ) -> Self:
        if not events:
            return cls(attributes=attributes)
        log, meanings, row_of = (
            state.version.data.events,
            state.meanings,
            cache(state.catalogue.ids.row),
        )
        rows = [row_of(event.item) for event in events]
        matches = match_live_events(
            log, user_event_indices(log, state.user_rows.rows(user)), events, rows, meanings
        )
        columns: list[Array] = [
            np.array(rows, np.int32),
            np.array([event.time for event in events]),
            meanings.rule_indices(event.type for event in events),
            np.array([event.value for event in events], np.float64),
        ]
        new = np.array([place is None for place in matches])
        has_details = any(event.type is not None or event.value is not None for event in events)
        return cls(columns, new, attributes, meanings.is_unweighted(has_details))

    def concatenate(self, later: "LiveHistory", limit: int) -> "LiveHistory":
        """The newest events of both, with the later attributes."""
        if not later.columns:
            return self._replace(attributes=later.attributes)
        pairs = zip((*self.columns, self.is_new), (*later.columns, later.is_new), strict=True)
        *columns, new = (np.concatenate(pair)[-limit:] for pair in pairs)
        return LiveHistory(
            columns, new, later.attributes, self.is_unweighted and later.is_unweighted
        )


EMPTY_LIVE_HISTORY = LiveHistory()
