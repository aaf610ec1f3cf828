"""Matches live events with an export that is in local time and does not name its zone.

Such rows are read as UTC, so each lies a fixed number of hours from its live event. That offset is
found from the pairs themselves. Daylight saving time gives an export two offsets.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Ints
from nextpick.data.events import DATE_ONLY, HOUR, MAX_ZONE_OFFSET, NO_KEY, NO_ZONE, SECOND, EventLog
from nextpick.storage.base import Event
from nextpick.users.dedup import MATCH_TIME_TOLERANCE, match_live_events
from nextpick.users.event_meanings import EventMeanings

OFFSET_STEP = HOUR // 4
"""Every zone's offset from UTC is a multiple of this."""
MAX_CLOCK_ERROR = 30 * SECOND
"""Only a pair this close to an offset is evidence for it, which few pairs are by chance."""

# An offset is believed once this many users show it, and this share of those who could.
MIN_USERS = 3
MIN_USER_SHARE = 0.1


class UnmatchedEvent(NamedTuple):
    """A live event that no row was matched with at its own time."""

    event: Event
    item_row: int
    number: int
    """Its index among the unmatched events of all users."""


class _PendingUser(NamedTuple):
    """One user's exported rows and live events that might match at some offset."""

    row_indices: Ints
    unmatched: list[UnmatchedEvent]


class LocalTimeMatcher:
    """Collects users' unmatched events, and then matches them at the export's offsets."""

    def __init__(self, log: EventLog, meanings: EventMeanings) -> None:
        self._log = log
        self._meanings = meanings
        self._pending_users: list[_PendingUser] = []
        self._user_count_by_offset: Counter[int] = Counter()

    def add_user(self, row_indices: Ints, unmatched: Sequence[UnmatchedEvent]) -> None:
        """Keep those of a user's events whose item has a zoneless row within a zone's offset.

        `row_indices` are the indices of that user's rows in the log.
        """
        log = self._log
        time_flags = log.extras["flags"][row_indices] & (NO_ZONE | DATE_ONLY)
        may_be_local = time_flags == NO_ZONE
        is_unmatched = log.extras["prints"][row_indices] == NO_KEY
        row_indices = row_indices[may_be_local & is_unmatched]
        if not len(row_indices):
            return

        items = log.items[row_indices]
        times = log.times[row_indices]
        in_reach = []
        offsets: set[int] = set()
        for candidate in unmatched:
            gaps = times[items == candidate.item_row] - candidate.event.time
            gaps = gaps[np.abs(gaps) <= MAX_ZONE_OFFSET + MATCH_TIME_TOLERANCE]
            if len(gaps):
                in_reach.append(candidate)
                nearest_offsets = np.rint(gaps / OFFSET_STEP).astype(np.int64) * OFFSET_STEP
                is_close = np.abs(gaps - nearest_offsets) <= MAX_CLOCK_ERROR
                offsets.update(nearest_offsets[is_close].tolist())
        if in_reach:
            self._pending_users.append(_PendingUser(row_indices, in_reach))
            self._user_count_by_offset.update(offsets)

    def matches(self) -> Iterator[tuple[UnmatchedEvent, int]]:
        """Yield each event that matches at an offset, with the index of its row in the log."""
        offsets = self.find_offsets()
        for row_indices, unmatched in self._pending_users:
            for offset in offsets:
                if not unmatched:
                    break
                matches = self._match_at_offset(row_indices, unmatched, offset)
                still_unmatched = []
                matched_rows = []
                for candidate, row_index in zip(unmatched, matches, strict=True):
                    if row_index is None:
                        still_unmatched.append(candidate)
                    else:
                        matched_rows.append(row_index)
                        yield candidate, row_index
                unmatched = still_unmatched
                row_indices = row_indices[~np.isin(row_indices, matched_rows)]

    def _match_at_offset(
        self, row_indices: Ints, unmatched: list[UnmatchedEvent], offset: int
    ) -> list[int | None]:
        """Return the index of the row that each event matches once it is shifted, or None."""
        events = [candidate.event for candidate in unmatched]
        shifted = [event._replace(time=event.time + offset) for event in events]
        item_rows = [candidate.item_row for candidate in unmatched]
        return match_live_events(self._log, row_indices, shifted, item_rows, self._meanings)

    def find_offsets(self) -> list[int]:
        """Return the commonest offset if enough users show it, and its daylight saving partner."""
        user_counts = self._user_count_by_offset
        if not user_counts:
            return []
        offset, user_count = user_counts.most_common(1)[0]
        if user_count < max(MIN_USERS, MIN_USER_SHARE * len(self._pending_users)):
            return []
        partner = max(offset - HOUR, offset + HOUR, key=lambda other: user_counts[other])
        if user_counts[partner] < MIN_USERS:
            return [offset]
        return [offset, partner]
