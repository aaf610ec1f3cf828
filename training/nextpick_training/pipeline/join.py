"""Joins a dataset's events with the archived live events, so that each event is there once.

An export and the archive often hold the same event. The exported row is then kept, and marked with
the live event's fingerprint. Merges and erasures of users are applied on the way.
"""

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
    MAX_ZONE_OFFSET,
    MISSING_VALUES,
    NO_KEY,
    NO_ORDER,
    NO_TIME,
    NO_TYPE,
    NO_ZONE,
    PUBLIC,
    ContextPairs,
    EventLog,
    max_plausible_time,
)
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.data.segments import ContextNumbering
from nextpick.storage.base import Event
from nextpick.users.dedup import find_merge_duplicates, match_live_events, user_event_indices
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import IdentityLog, find_guests_by_visitor
from nextpick_training.pipeline.guest_rows import GuestRowMatcher
from nextpick_training.pipeline.local_times import LocalTimeMatcher, UnmatchedEvent


@dataclass(frozen=True)
class JoinedEvents:
    """The joined event log, with the IDs of exactly those users and items that have events."""

    user_ids: list[str]
    item_ids: list[str]
    events: EventLog
    matched_count: int
    """How many of the archived events were found among the exported rows."""


class IdNumbering(dict[str, int]):
    """Maps IDs to consecutive numbers. Looking up a new ID gives it the next number."""

    def __init__(self, ids: Iterable[str]) -> None:
        super().__init__((id_, number) for number, id_ in enumerate(ids))

    def __missing__(self, id_: str) -> int:
        number = len(self)
        self[id_] = number
        return number


def join_events(
    data: Dataset,
    feed_position: int | None,
    identity_log: IdentityLog,
    user_id_by_hash: Mapping[int, str],
    archived: Iterable[tuple[str, Sequence[Event]]],
    meanings: EventMeanings,
    now: int,
    visitor_prefix: str | None = None,
) -> JoinedEvents:
    """Apply merges and erasures to a dataset's events, and add the archived events that it lacks.

    A version's snapshot already reflects the identity changes up to its `feed_position`. An export
    has no such position, so each row's time decides which changes apply to it. `archived` gives
    each user's ID with their live events. A guest whose ID is `visitor_prefix` and a visitor's ID
    is matched, merged and erased as that visitor.
    """
    users = IdNumbering(data.users.ids)
    items = IdNumbering(data.items.ids)
    types = IdNumbering(data.events.type_names)
    contexts = ContextNumbering(data.events.contexts)
    changed_users = _find_changed_users(data, identity_log, visitor_prefix)
    current_users = _resolve_users(
        data.events, changed_users, feed_position, identity_log, user_id_by_hash, users
    )
    log = _reassign_events(data.events, current_users)

    owners = log.users.copy()

    def encode(event: Event) -> dict[str, float]:
        return _encode_event(event, users, items, types, contexts, now)

    def record_match(index: int, event: Event) -> None:
        _record_match(log, index, encode(event))
        # A row that had no user belongs to the user of its live event.
        owners[index] = users[event.user]
        context_codes = log.extras["contexts"]
        context_codes[index] = contexts.fill_in(context_codes[index], event.context)

    columns: dict[str, Array] = {"users": owners, "items": log.items, "times": log.times}
    columns |= log.extras
    added: dict[str, array[Any]] = {
        name: array(column.dtype.char) for name, column in columns.items()
    }
    matched_count = 0
    local_time_matcher = LocalTimeMatcher(log, meanings)
    guest_row_matcher = GuestRowMatcher(log, meanings)
    for user_id, events in archived:
        item_rows = [items[event.item] for event in events]
        user_rows = [users[user_id]]
        if visitor_prefix is not None and visitor_prefix + user_id in users:
            user_rows.append(users[visitor_prefix + user_id])
        user_indices = user_event_indices(log, user_rows)
        matches = match_live_events(log, user_indices, events, item_rows, meanings)
        unmatched = []
        for event, item_row, index in zip(events, item_rows, matches, strict=True):
            if index is None:
                if not event.is_public:
                    unmatched.append(UnmatchedEvent(event, item_row, number=len(added["users"])))
                for name, value in encode(event).items():
                    added[name].append(value)
            elif log.extras["prints"][index] == NO_KEY:
                record_match(index, event)
                matched_count += 1
        local_time_matcher.add_user(user_indices, unmatched)
        guest_row_matcher.add(unmatched)

    # Some of the added events match a row after all, once the export's time zone is known.
    is_new = np.ones(len(added["users"]), bool)
    for late_match, index in local_time_matcher.matches():
        record_match(index, late_match.event)
        is_new[late_match.number] = False
        matched_count += 1

    # Others match a row that had no user.
    taken = set(np.flatnonzero(~is_new).tolist())
    for guest_match, index in guest_row_matcher.matches(taken, local_time_matcher.find_offsets()):
        record_match(index, guest_match.event)
        is_new[guest_match.number] = False
        matched_count += 1

    joined_columns = {}
    for name, column in columns.items():
        new_values = np.asarray(added[name])[is_new]
        joined_columns[name] = np.concatenate((column, new_values))
    return _compact(
        joined_columns,
        list(users),
        list(items),
        tuple(types),
        tuple(contexts.contexts),
        matched_count,
    )


def _find_changed_users(
    data: Dataset, identity_log: IdentityLog, visitor_prefix: str | None
) -> list[tuple[int, int]]:
    """Return the row of each user who was merged or erased, with the hash that the log has."""
    if not identity_log.last_position:
        return []
    hashes = data.users.ids.hashes()
    rows = np.arange(len(hashes))
    if visitor_prefix is not None:
        guests = find_guests_by_visitor(data.users.ids, visitor_prefix)
        hashes = np.append(hashes, np.fromiter(guests, np.int64))
        rows = np.append(rows, np.fromiter(guests.values(), np.int64))
    is_changed = identity_log.are_changed(hashes)
    return list(zip(rows[is_changed].tolist(), hashes[is_changed].tolist(), strict=True))


def _resolve_users(
    log: EventLog,
    changed_users: Iterable[tuple[int, int]],
    feed_position: int | None,
    identity_log: IdentityLog,
    user_id_by_hash: Mapping[int, str],
    users: IdNumbering,
) -> Array:
    """Return the number of the user whom each event now belongs to, with the shape [events].

    It is UNKNOWN if the user has been erased, or if a merge has made the event a duplicate.
    """
    current_users = log.users.copy()
    gained_by_user: defaultdict[int, list[int]] = defaultdict(list)
    for row, user_hash in changed_users:
        span = log.user_slice(row)
        times = log.times[span].tolist()
        time_flags = log.extra_column("flags", span).tolist()
        for index, (time, flags) in enumerate(zip(times, time_flags, strict=True), span.start):
            if feed_position is None:
                target_hash = _resolve_exported_row(identity_log, user_hash, time, flags)
            else:
                target_hash, _ = identity_log.resolve_user(user_hash, feed_position)
            if target_hash == user_hash:
                continue
            if target_hash is not None and target_hash in user_id_by_hash:
                target_user = users[user_id_by_hash[target_hash]]
            else:
                target_user = UNKNOWN
            current_users[index] = target_user
            gained_by_user[target_user].append(index)

    for user, gained_indices in gained_by_user.items():
        original_indices = user_event_indices(log, [user])
        kept_indices = original_indices[current_users[original_indices] == user]
        indices = np.append(kept_indices, gained_indices)
        is_duplicate = find_merge_duplicates(log, indices)
        current_users[indices[is_duplicate]] = UNKNOWN
    return current_users


def _resolve_exported_row(
    identity_log: IdentityLog, user_hash: int, time: int, flags: int
) -> int | None:
    """Return the hash of the user whom an exported row now belongs to, or None if it is erased.

    A time without a zone may be local, so the row is erased if it would be in any zone.
    """
    if flags & NO_ZONE:
        earliest_time = time - MAX_ZONE_OFFSET
        if identity_log.resolve_exported_user(user_hash, earliest_time) is None:
            return None
    return identity_log.resolve_exported_user(user_hash, time)


def _reassign_events(log: EventLog, current_users: Array) -> EventLog:
    """Copy a log with new users and every extra column. Events of UNKNOWN users are dropped."""
    is_kept = current_users != UNKNOWN
    extras = {name: log.extra_column(name, is_kept) for name in MISSING_VALUES}
    return EventLog.from_rows(
        current_users[is_kept],
        log.items[is_kept],
        log.times[is_kept],
        extras,
        log.type_names,
        log.contexts,
    )


def _record_match(log: EventLog, index: int, live_event: Mapping[str, float]) -> None:
    """Mark an exported row as the same as a live event, and fill in the details that it lacks."""
    extras = log.extras
    if extras["keys"][index] == NO_KEY:
        extras["keys"][index] = live_event["keys"]
    extras["prints"][index] = live_event["prints"]
    extras["flags"][index] |= MATCHED
    if extras["types"][index] == NO_TYPE and np.isnan(extras["values"][index]):
        extras["types"][index] = live_event["types"]
        extras["values"][index] = live_event["values"]
    if np.isnan(extras["dwells"][index]):
        extras["dwells"][index] = live_event["dwells"]


def _encode_event(
    event: Event,
    users: IdNumbering,
    items: IdNumbering,
    types: IdNumbering,
    contexts: ContextNumbering,
    now: int,
) -> dict[str, float]:
    """Return a live event's value for each column of an event log.

    An event that a wrong clock has dated far ahead counts as having no time.
    """
    return {
        "users": users[event.user],
        "items": items[event.item],
        "times": event.time if event.time <= max_plausible_time(now) else NO_TIME,
        "types": NO_TYPE if event.type is None else types[event.type],
        "keys": stable_hash(event.id),
        "values": np.nan if event.value is None else event.value,
        "dwells": np.nan if event.dwell is None else event.dwell,
        "prints": event.fingerprint,
        "flags": PUBLIC if event.is_public else 0,
        "contexts": contexts.code(event.context),
        "orders": NO_ORDER,
    }


def _compact(
    columns: dict[str, Array],
    user_ids: list[str],
    item_ids: list[str],
    type_names: tuple[str, ...],
    contexts: tuple[ContextPairs, ...],
    matched_count: int,
) -> JoinedEvents:
    """Build the result, leaving out IDs without events and extra columns without values."""
    used_users, users = np.unique(columns["users"], return_inverse=True)
    used_items, items = np.unique(columns["items"], return_inverse=True)
    extras = {}
    for name, missing_value in MISSING_VALUES.items():
        blank_column = np.broadcast_to(missing_value, len(users))
        if not np.array_equal(columns[name], blank_column, equal_nan=True):
            extras[name] = columns[name]
    return JoinedEvents(
        user_ids=[user_ids[row] for row in used_users.tolist()],
        item_ids=[item_ids[row] for row in used_items.tolist()],
        events=EventLog.from_rows(
            users,
            items,
            columns["times"],
            extras,
            type_names,
            contexts if "contexts" in extras else (),
        ),
        matched_count=matched_count,
    )
