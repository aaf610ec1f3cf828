"""Matching live events with an export that is in local time and does not name its zone.

Such rows are read as UTC, so each lies a fixed number of hours from its live event. That offset is
found from the pairs themselves. Daylight saving time gives an export two offsets.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Ints
from nextpick.data.events import DATE_ONLY, HOUR, NO_KEY, NO_ZONE, SECOND, EventLog
from nextpick.storage.base import Event
from nextpick.users.dedup import MATCH_TIME_TOLERANCE, match_live_events
from nextpick.users.event_meanings import EventMeanings

MAX_ZONE_OFFSET = 14 * HOUR
OFFSET_STEP = HOUR // 4
MAX_CLOCK_ERROR = 30 * SECOND
"""Only a pair this close to an offset is evidence for it, which few pairs are by chance."""
MIN_USERS = 3
MIN_USER_SHARE = 0.1


class UnmatchedEvent(NamedTuple):
    """A live event that no row was matched with at its own time."""

    event: Event
    item_row: int
    number: int
    """Its place among all unmatched events."""


class LocalTimeMatcher:
    """Collects users' unmatched events, and then matches them at the export's offsets."""

    def __init__(self, log: EventLog, meanings: EventMeanings) -> None:
        self._log = log
        self._meaning = meanings
        self._waiting: list[tuple[Ints, list[UnmatchedEvent]]] = []
        self._users_by_offset: Counter[int] = Counter()

    def add_user(self, places: Ints, unmatched: Sequence[UnmatchedEvent]) -> None:
        """Note those of one user's events whose item has a zoneless row within reach."""
        log = self._log
        is_local = log.extras["flags"][places] & (NO_ZONE | DATE_ONLY) == NO_ZONE
        places = places[is_local & (log.extras["prints"][places] == NO_KEY)]
        if not len(places):
            return
        items = log.items[places]
        times = log.times[places]
        in_reach = []
        offsets: set[int] = set()
        for candidate in unmatched:
            gaps = times[items == candidate.item_row] - candidate.event.time
            gaps = gaps[np.abs(gaps) <= MAX_ZONE_OFFSET + MATCH_TIME_TOLERANCE]
            if len(gaps):
                in_reach.append(candidate)
                nearest = np.rint(gaps / OFFSET_STEP).astype(np.int64) * OFFSET_STEP
                offsets.update(nearest[np.abs(gaps - nearest) <= MAX_CLOCK_ERROR].tolist())
        if in_reach:
            self._waiting.append((places, in_reach))
            self._users_by_offset.update(offsets)

    def matches(self) -> Iterator[tuple[UnmatchedEvent, int]]:
        """Give each event that matches at an offset, with the place of its row."""
        offsets = self._offsets()
        for places, unmatched in self._waiting:
            for offset in offsets:
                if not unmatched:
                    break
                shifted = [each.event._replace(time=each.event.time + offset) for each in unmatched]
                item_rows = [each.item_row for each in unmatched]
                found = match_live_events(self._log, places, shifted, item_rows, self._meaning)
                pairs = list(zip(unmatched, found, strict=True))
                yield from ((each, place) for each, place in pairs if place is not None)
                unmatched = [each for each, place in pairs if place is None]
                places = places[~np.isin(places, [place for place in found if place is not None])]

    def _offsets(self) -> list[int]:
        """Give the commonest offset if enough users show it, and its daylight saving partner."""
        for offset, users in self._users_by_offset.most_common(1):
            if users >= max(MIN_USERS, MIN_USER_SHARE * len(self._waiting)):
                partner = max(offset - HOUR, offset + HOUR, key=self._users_by_offset.__getitem__)
                has_partner = self._users_by_offset[partner] >= MIN_USERS
                return [offset, partner] if has_partner else [offset]
        return []
