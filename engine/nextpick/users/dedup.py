"""Finding live events among the rows of an event log, so that nothing counts twice.

One event can reach nextpick twice: live, through the store, and as a row of an exported file. Here
an "event" is a live one, and a "row" is an entry of the log, named by its index. Two of the log's
columns identify a row (see `EventLog`): `prints`, the fingerprint of the live event that it stands
for, and `keys`, the hash of its event ID.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Bools, Ints
from nextpick.data.attributes import normalise_name
from nextpick.data.events import DATE_ONLY, DAY, NO_KEY, NO_TYPE, SECOND, EventLog
from nextpick.data.ids import stable_hash
from nextpick.storage.base import GENERATED_ID_PREFIX, Event
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.type_names import infer_meaning

LONG_HISTORY_LENGTH = 300
"""Above this many rows, it is quicker to filter them with NumPy before building a dictionary."""

MATCH_TIME_TOLERANCE = 300 * SECOND
"""How far apart the service and an export may date one event."""


class EventContent(NamedTuple):
    """The parts of a live event or a row that are compared. Sorting puts the oldest first."""

    time: int
    event_index: int
    """Its index among the live events, or in the log."""
    item: int
    type: str | None
    is_positive: bool
    has_value: bool = False
    is_date_only: bool = False


class MatchCriterion(NamedTuple):
    """A test of whether a live event and a row may be the same event.

    They may if the two functions return equal keys. A key of None matches nothing.
    """

    event_key: Callable[[EventContent], Hashable]
    row_key: Callable[[EventContent], Hashable]


class TimeWindow(NamedTuple):
    """How many microseconds before and after a row's time its live event may be dated."""

    before: int
    after: int


SAME_TIME = TimeWindow(before=0, after=0)
NEAR_TIME = TimeWindow(before=MATCH_TIME_TOLERANCE, after=MATCH_TIME_TOLERANCE)
SAME_DAY = TimeWindow(before=0, after=DAY - 1)


def user_event_indices(log: EventLog, users: Sequence[int]) -> Ints:
    """Return the indices in the log of these users' events, one user after another.

    Several users are taken to have been merged, so the duplicates among them are left out.
    """
    slices = [log.user_slice(user) for user in users]
    if not slices:
        return np.arange(0)
    indices = np.concatenate([np.arange(span.start, span.stop) for span in slices])
    if len(users) == 1:
        return indices
    return indices[~find_merge_duplicates(log, indices)]


def find_merge_duplicates(log: EventLog, row_indices: Ints) -> Bools:
    """Find the duplicates among the given rows, which belong to users who have been merged.

    Return a mask [rows] of the exported rows that another of the users has as a live event, with
    the same event ID and item.
    """
    id_hashes = log.extra_column("keys", row_indices)
    is_live = log.extra_column("prints", row_indices) != NO_KEY
    is_duplicate = np.zeros(len(row_indices), bool)
    exported_with_id = np.flatnonzero(~is_live & (id_hashes != NO_KEY))
    if not len(exported_with_id):
        return is_duplicate

    users = log.users_of(row_indices)
    event_keys = list(zip(id_hashes.tolist(), log.items[row_indices].tolist(), strict=True))
    live_user_by_key = {event_keys[index]: users[index] for index in np.flatnonzero(is_live)}
    for index in exported_with_id:
        live_user = live_user_by_key.get(event_keys[index])
        is_duplicate[index] = live_user is not None and live_user != users[index]
    return is_duplicate


def match_live_events(
    log: EventLog,
    row_indices: Ints,
    live: Sequence[Event],
    items: Sequence[int],
    meanings: EventMeanings,
) -> list[int | None]:
    """Return, for each live event, the index of the log's row that is the same event, or None.

    Only the rows with the given indices are searched, which are usually one user's. `items` has
    the item row of each live event. There are three ways to match, which are tried in order:

    1. A row that training took from the store matches on its fingerprint.
    2. An exported row with an event ID matches on that ID.
    3. Where either side had no ID, they match on their content: item, time and type. An event
       that came with the public key does not, or it could take the row of the backend's event.
    """
    matches: list[int | None] = [None] * len(live)
    candidates = row_indices

    if "prints" in log.extras:
        row_fingerprints = log.extras["prints"][candidates]
        fingerprints = [event.fingerprint for event in live]
        row_by_fingerprint = _rows_by_hash(row_fingerprints, candidates, fingerprints)
        matches = list(map(row_by_fingerprint.get, fingerprints))
        candidates = candidates[row_fingerprints == NO_KEY]

    def match_by_content(rows: Ints, id_prefix: str = "") -> None:
        """Fill in `matches` from these rows, for the unmatched events whose IDs have a prefix."""
        earliest_time = min(event.time for event in live) - DAY
        rows = rows[log.times[rows] >= earliest_time]
        if not len(rows):
            return
        unmatched = [
            index
            for index in _unmatched(matches)
            if live[index].id.startswith(id_prefix) and not live[index].is_public
        ]
        unmatched_items = [items[index] for index in unmatched]
        rows = rows[np.isin(log.items[rows], unmatched_items)]
        if not len(rows):
            return
        event_contents = _describe_live(live, items, unmatched, meanings)
        row_contents = _describe_rows(log, rows, meanings)
        for index, row in _pair_up(event_contents, row_contents).items():
            matches[index] = row

    if "keys" in log.extras:
        row_id_hashes = log.extras["keys"][candidates]
        if row_id_hashes.any():
            id_hashes = {index: stable_hash(live[index].id) for index in _unmatched(matches)}
            row_by_id_hash = _rows_by_hash(row_id_hashes, candidates, list(id_hashes.values()))
            for index, id_hash in id_hashes.items():
                matches[index] = row_by_id_hash.pop(id_hash, None)

            # A row with an ID can still be a live event that was sent without one.
            has_id = row_id_hashes != NO_KEY
            matched_rows = [row for row in matches if row is not None]
            is_free = ~np.isin(candidates, matched_rows)
            match_by_content(candidates[has_id & is_free], id_prefix=GENERATED_ID_PREFIX)
            candidates = candidates[~has_id]

    match_by_content(candidates)
    return matches


def _rows_by_hash(hashes: Ints, rows: Ints, wanted: list[int]) -> dict[int, int]:
    """Map each row's hash to the row. For a long history, only the wanted hashes are included."""
    if len(hashes) > LONG_HISTORY_LENGTH:
        is_wanted = np.isin(hashes, wanted)
        hashes = hashes[is_wanted]
        rows = rows[is_wanted]
    return dict(zip(hashes.tolist(), rows.tolist(), strict=True))


def _unmatched(matches: list[int | None]) -> list[int]:
    return [index for index, row in enumerate(matches) if row is None]


def _type_key(content: EventContent) -> Hashable:
    """Compare types by meaning, so that an exported `Order Completed` is a live `purchase`."""
    name = content.type
    if name:
        name = infer_meaning(name) or normalise_name(name)
    return name, content.is_positive


def _sign_key(content: EventContent) -> Hashable:
    return content.is_positive


def _sign_key_if_untyped(content: EventContent) -> Hashable:
    return content.is_positive if content.type is None else None


def _constant_key(content: EventContent) -> Hashable:
    return True


def _constant_key_if_no_details(content: EventContent) -> Hashable:
    return True if content.type is None and not content.has_value else None


MATCH_CRITERIA = (
    MatchCriterion(event_key=_type_key, row_key=_type_key),
    MatchCriterion(event_key=_sign_key, row_key=_sign_key_if_untyped),
    MatchCriterion(event_key=_sign_key_if_untyped, row_key=_sign_key),
    # An event with neither a type nor a value may be what the export calls a poor rating.
    MatchCriterion(event_key=_constant_key_if_no_details, row_key=_constant_key),
)
"""The strictest comes first. None of them takes a live refund or dislike for a purchase."""


def _pair_up(events: list[EventContent], rows: list[EventContent]) -> dict[int, int]:
    """Match events to rows one to one, and return each matched event's row.

    Equal times are matched first, then near times, and then events on the day of a date-only row.
    """
    pairs: dict[int, int] = {}
    rows_with_time = [row for row in rows if not row.is_date_only]
    rows_with_date = [row for row in rows if row.is_date_only]
    passes = ((rows, SAME_TIME), (rows_with_time, NEAR_TIME), (rows_with_date, SAME_DAY))
    for candidates, window in passes:
        for criterion in MATCH_CRITERIA:
            matched_rows = set(pairs.values())
            free_rows = [row for row in candidates if row.event_index not in matched_rows]
            free_events = [event for event in events if event.event_index not in pairs]
            if not (free_rows and free_events):
                break
            pairs |= _pair_in_order(free_events, free_rows, criterion, window)
    return pairs


def _pair_in_order(
    events: list[EventContent],
    rows: list[EventContent],
    criterion: MatchCriterion,
    window: TimeWindow,
) -> dict[int, int]:
    """Give each event the oldest free row within the window, which makes the most pairs possible.

    Both lists must be sorted by time.
    """
    rows_by_key: defaultdict[Hashable, deque[EventContent]] = defaultdict(deque)
    for row in rows:
        key = criterion.row_key(row)
        if key is not None:
            rows_by_key[row.item, key].append(row)
    pairs = {}
    for event in events:
        candidates = rows_by_key.get((event.item, criterion.event_key(event)))
        while candidates and candidates[0].time + window.after < event.time:
            candidates.popleft()
        if candidates and candidates[0].time - window.before <= event.time:
            pairs[event.event_index] = candidates.popleft().event_index
    return pairs


def _describe_live(
    live: Sequence[Event], items: Sequence[int], indices: list[int], meanings: EventMeanings
) -> list[EventContent]:
    """Return the content of the live events with these indices, oldest first."""
    events = [live[index] for index in indices]
    rule_indices = meanings.rule_indices(event.type for event in events)
    values = np.array([event.value for event in events], np.float64)
    positives = meanings.are_positive(rule_indices, values).tolist()
    return sorted(
        EventContent(
            event.time, index, items[index], event.type, positive, has_value=event.value is not None
        )
        for index, event, positive in zip(indices, events, positives, strict=True)
    )


def _describe_rows(log: EventLog, rows: Ints, meanings: EventMeanings) -> list[EventContent]:
    """Return the content of these rows of the log, oldest first."""
    type_codes = log.extra_column("types", rows).tolist()
    type_names = [None if code == NO_TYPE else log.type_names[code] for code in type_codes]
    rule_indices = meanings.log_rule_indices(log, rows)
    positives = meanings.are_positive(rule_indices, log.extra_column("values", rows))
    is_date_only = (log.extra_column("flags", rows) & DATE_ONLY) != 0
    columns = zip(
        log.times[rows].tolist(),
        rows.tolist(),
        log.items[rows].tolist(),
        type_names,
        positives.tolist(),
        is_date_only.tolist(),
        strict=True,
    )
    return sorted(
        EventContent(time, row, item, type_name, positive, is_date_only=date_only)
        for time, row, item, type_name, positive, date_only in columns
    )
