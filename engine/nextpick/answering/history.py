"""One user's history: the version's snapshot, then what has happened since."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from nextpick.data.arrays import Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_KEY, NO_TIME, NO_TYPE, EventLog
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.stores.base import Event


@dataclass(frozen=True, slots=True)
class History:
    """Oldest first. The user, or an item, that the version does not know is UNKNOWN."""

    user: int
    items: Rows
    times: Ints

    @property
    def has_known_items(self) -> bool:
        return len(self.items) > 0 and bool(self.items[-1] >= 0 or self.items.max() >= 0)


def build_history(
    data: Dataset, user_id: str | None, live: Sequence[Event] = (), recent: Sequence[str] = ()
) -> History:
    user = UNKNOWN if user_id is None else data.users.ids.row(user_id)
    span = data.events.span(user)
    items, times = data.events.items[span], data.events.times[span]
    if live:
        row_of = cache(data.items.ids.row)
        live_items = np.array([row_of(event.item) for event in live], np.int32)
        new = _not_in_snapshot(data.events, span, live, live_items.tolist())
        items = np.concatenate((items, live_items[new]))
        times = np.concatenate((times, np.array([live[place].time for place in new], np.int64)))
        order = np.argsort(times, kind="stable")
        items, times = items[order], times[order]
    if recent:
        items = np.concatenate((items, data.items.ids.rows(recent)))
        times = np.concatenate((times, np.full(len(recent), NO_TIME)))
    return History(user, items, times)


def _not_in_snapshot(
    log: EventLog, span: slice, live: Sequence[Event], items: list[int]
) -> list[int]:
    """The places of the live events that the snapshot does not also hold from an export.

    A row with an event ID matches on that. Any other row matches one live event with its item,
    its time and, if it has one, its type.
    """
    places = range(len(live))
    may_match = log.times[span] >= min(event.time for event in live)
    if "keys" in log.extras:
        keys = log.extras["keys"][span]
        held = set(keys.tolist())
        places_left = [place for place in places if stable_hash(live[place].id) not in held]
        may_match &= keys == NO_KEY
    else:
        places_left = list(places)
    if not may_match.any():
        return places_left
    rows = Counter(_match_keys(log, np.flatnonzero(may_match) + span.start))
    return [place for place in places_left if not _take_match(rows, items[place], live[place])]


MatchKey = tuple[int, int, str | None]


def _match_keys(log: EventLog, events: Ints) -> list[MatchKey]:
    codes = (
        log.extras["types"][events].tolist() if "types" in log.extras else [NO_TYPE] * len(events)
    )
    types = [None if code == NO_TYPE else log.type_names[code] for code in codes]
    return list(zip(log.items[events].tolist(), log.times[events].tolist(), types, strict=True))


def _take_match(rows: Counter[MatchKey], item: int, event: Event) -> bool:
    for key in ((item, event.time, event.type), (item, event.time, None)):
        if rows[key]:
            rows[key] -= 1
            return True
    return False
