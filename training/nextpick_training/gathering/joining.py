"""Joining a log with merges, erasures and archived events, so that each event is there once."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpick.data.arrays import Array
from nextpick.data.dataset import Dataset
from nextpick.data.events import (
    MATCHED,
    MISSING_VALUES,
    NO_KEY,
    NO_TIME,
    NO_TYPE,
    NO_ZONE,
    EventLog,
    max_plausible_time,
)
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.stores.base import Event
from nextpick.users.ledger import IdentityLog
from nextpick.users.matching import find_merge_duplicates, match_live_events, user_event_indices
from nextpick.users.meaning import EventMeanings
from nextpick_training.gathering.local_times import (
    MAX_ZONE_OFFSET,
    LocalTimeMatcher,
    UnmatchedEvent,
)


@dataclass(frozen=True)
class JoinedEvents:
    """Only users and items with events have an ID here."""

    user_ids: list[str]
    item_ids: list[str]
    events: EventLog
    matched_count: int
    """How many of the archived events were found among the exported rows."""


class IdNumbering(dict[str, int]):
    """Gives a new name the next number."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__((name, number) for number, name in enumerate(names))

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]


def join_events(
    data: Dataset,
    position: int | None,
    identity_log: IdentityLog,
    names: Mapping[int, str],
    archived: Iterable[tuple[str, Sequence[Event]]],
    meanings: EventMeanings,
    now: int,
) -> JoinedEvents:
    """A snapshot reflects the moves up to its `position`. A file has none: its rows go by time."""
    users, items = IdNumbering(data.users.ids), IdNumbering(data.items.ids)
    owners = _owners(data, position, identity_log, names, users)
    kept, types = owners != UNKNOWN, IdNumbering(data.events.type_names)
    extras = {name: data.events.extra_column(name, kept) for name in MISSING_VALUES}
    log = EventLog.from_rows(
        owners[kept], data.events.items[kept], data.events.times[kept], extras, tuple(types)
    )
    columns: dict[str, Array] = {"users": log.users, "items": log.items, "times": log.times}
    columns |= log.extras
    added: dict[str, array[Any]] = {name: array(each.dtype.char) for name, each in columns.items()}
    matched = 0
    local_times = LocalTimeMatcher(log, meanings)
    for user, events in archived:
        rows = [items[event.item] for event in events]
        own_places = user_event_indices(log, [users[user]])
        places = match_live_events(log, own_places, events, rows, meanings)
        unmatched = []
        for event, row, place in zip(events, rows, places, strict=True):
            if place is None:
                unmatched.append(UnmatchedEvent(event, row, number=len(added["users"])))
                for name, value in _row(event, users, items, types, now).items():
                    added[name].append(value)
            elif log.extras["prints"][place] == NO_KEY:
                _note_match(log, place, _row(event, users, items, types, now))
                matched += 1
        local_times.add_user(own_places, unmatched)

    is_new = np.ones(len(added["users"]), bool)
    for late_match, place in local_times.matches():
        _note_match(log, place, _row(late_match.event, users, items, types, now))
        is_new[late_match.number] = False
        matched += 1
    whole = {
        name: np.concatenate((column, np.asarray(added[name])[is_new]))
        for name, column in columns.items()
    }
    return _compacted(whole, list(users), list(items), tuple(types), matched)


def _owners(
    data: Dataset,
    position: int | None,
    identity_log: IdentityLog,
    names: Mapping[int, str],
    users: IdNumbering,
) -> Array:
    """Each event's user now, or UNKNOWN if it has been erased or a merge has doubled it."""
    log, owners = data.events, data.events.users.copy()
    inherited: defaultdict[int, list[int]] = defaultdict(list)
    for user in identity_log.changes_by_user:
        span = log.user_slice(data.users.ids.row_of_hash(user))
        rows = zip(log.times[span].tolist(), log.extra_column("flags", span).tolist(), strict=True)
        for at, (time, flags) in enumerate(rows, span.start):
            if position is None:
                heir = _owner_of_row(identity_log, user, time, flags)
            else:
                heir = identity_log.resolve_user(user, position)[0]
            if heir != user:
                owners[at] = users[names[heir]] if heir is not None and heir in names else UNKNOWN
                inherited[int(owners[at])].append(at)
    for row, gained in inherited.items():
        own = user_event_indices(log, [row])
        places = np.append(own[owners[own] == row], gained)
        owners[places[find_merge_duplicates(log, places)]] = UNKNOWN
    return owners


def _owner_of_row(identity_log: IdentityLog, user: int, time: int, flags: int) -> int | None:
    """A time without a zone may be local, so the row is erased if it is in any zone."""
    if flags & NO_ZONE and identity_log.resolve_exported_user(user, time - MAX_ZONE_OFFSET) is None:
        return None
    return identity_log.resolve_exported_user(user, time)


def _note_match(log: EventLog, place: int, live: Mapping[str, float]) -> None:
    """Make an exported row stand for a live event. A bare row takes the event's details."""
    extras = log.extras
    extras["keys"][place] = extras["keys"][place] or live["keys"]
    extras["prints"][place] = live["prints"]
    extras["flags"][place] |= MATCHED
    if extras["types"][place] == NO_TYPE and np.isnan(extras["values"][place]):
        extras["types"][place] = live["types"]
        extras["values"][place] = live["values"]
    if np.isnan(extras["dwells"][place]):
        extras["dwells"][place] = live["dwells"]


def _row(
    event: Event, users: IdNumbering, items: IdNumbering, types: IdNumbering, now: int
) -> dict[str, float]:
    """An event that a wrong clock has dated far ahead counts as having no time."""
    return {
        "users": users[event.user],
        "items": items[event.item],
        "times": event.time if event.time <= max_plausible_time(now) else NO_TIME,
        "types": NO_TYPE if event.type is None else types[event.type],
        "keys": stable_hash(event.id),
        "values": np.nan if event.value is None else event.value,
        "dwells": np.nan if event.dwell is None else event.dwell,
        "prints": event.fingerprint,
        "flags": 0,
    }


def _compacted(
    columns: dict[str, Array],
    user_ids: list[str],
    item_ids: list[str],
    types: tuple[str, ...],
    matched: int,
) -> JoinedEvents:
    used_users, users = np.unique(columns["users"], return_inverse=True)
    used_items, items = np.unique(columns["items"], return_inverse=True)
    extras = {
        name: columns[name]
        for name, blank in MISSING_VALUES.items()
        if not np.array_equal(columns[name], np.broadcast_to(blank, len(users)), equal_nan=True)
    }
    return JoinedEvents(
        [user_ids[row] for row in used_users.tolist()],
        [item_ids[row] for row in used_items.tolist()],
        EventLog.from_rows(users, items, columns["times"], extras, types),
        matched,
    )
