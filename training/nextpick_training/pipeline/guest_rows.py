"""Matches live events with the exported rows that had no user.

A site sends a guest's events under a cookie, while its export may know only the order. The two
cannot be matched by their user, so they are matched by their event ID, or item, type and time.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nextpick.data.arrays import Ints
from nextpick.data.events import DAY, NO_KEY, NO_ORDER, NO_TYPE, NO_USER, EventLog
from nextpick.users.dedup import match_live_events
from nextpick.users.event_meanings import EventMeanings
from nextpick_training.pipeline.local_times import UnmatchedEvent


class GuestRowMatcher:
    """Collects the live events that their users' own rows lack, and finds them among such rows."""

    def __init__(self, log: EventLog, meanings: EventMeanings) -> None:
        self._log = log
        self._meanings = meanings
        self._rows = np.flatnonzero(log.extras["flags"] & NO_USER)
        self._unmatched: list[UnmatchedEvent] = []
        self._has_event_ids = bool((log.extras["keys"][self._rows] != NO_KEY).any())
        self._period = range(0)
        if len(self._rows):
            times = log.times[self._rows]
            self._period = range(int(times.min()) - DAY, int(times.max()) + DAY)

    def add(self, unmatched: Iterable[UnmatchedEvent]) -> None:
        """Keep those of some events that a row could match."""
        self._unmatched += [
            candidate
            for candidate in unmatched
            if self._has_event_ids or int(candidate.event.time) in self._period
        ]

    def matches(
        self, taken: set[int], offsets: Sequence[int]
    ) -> Iterator[tuple[UnmatchedEvent, int]]:
        """Yield each event that matches a row, with the row's index in the log.

        `taken` has the numbers of the events that have been matched since they were added.
        `offsets` are those at which the export's local times lie from UTC.
        """
        extras = self._log.extras
        rows = self._rows[extras["prints"][self._rows] == NO_KEY]
        is_order_line = (extras["types"][rows] == NO_TYPE) & (extras["orders"][rows] != NO_ORDER)
        # Somebody's view must not be taken for another person's order line, which has no type.
        searches = [
            (rows[is_order_line], list(filter(self._may_be_order_line, self._unmatched))),
            (rows[~is_order_line], self._unmatched),
        ]
        taken = set(taken)
        for searched_rows, candidates in searches:
            free_rows = searched_rows
            for offset in dict.fromkeys([*offsets, 0]):
                free_events = [event for event in candidates if event.number not in taken]
                pairs = self._match(free_rows, free_events, offset)
                taken.update(event.number for event, _ in pairs)
                free_rows = free_rows[~np.isin(free_rows, [row for _, row in pairs])]
                yield from pairs

    def _may_be_order_line(self, candidate: UnmatchedEvent) -> bool:
        name = candidate.event.type
        return name is None or self._meanings.rule_for_type(name).means in ("purchase", "return")

    def _match(
        self, rows: Ints, candidates: list[UnmatchedEvent], offset: int
    ) -> list[tuple[UnmatchedEvent, int]]:
        if not (len(rows) and candidates):
            return []
        events = [each.event._replace(time=each.event.time + offset) for each in candidates]
        item_rows = [each.item_row for each in candidates]
        matches = match_live_events(self._log, rows, events, item_rows, self._meanings)
        # Two users' events may have the same ID, so the item must agree too.
        return [
            (candidate, row)
            for candidate, row in zip(candidates, matches, strict=True)
            if row is not None and self._log.items[row] == candidate.item_row
        ]
