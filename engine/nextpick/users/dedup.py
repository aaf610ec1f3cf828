"""Finding live events among the rows of a log, so that nothing counts twice."""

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
MATCH_TIME_TOLERANCE = 300 * SECOND
"""How far apart the service and an export may date one event."""


def user_event_indices(log: EventLog, users: Sequence[int]) -> Ints:
    """Where these users' events lie, one user after another."""
    spans = [log.user_slice(user) for user in users] or [slice(0, 0)]
    places = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    return places if len(users) < 2 else places[~find_merge_duplicates(log, places)]


def find_merge_duplicates(log: EventLog, places: Ints) -> Bools:
    """In users who were merged: the exported rows of one that another holds as live events."""
    keys, is_live = log.extra_column("keys", places), log.extra_column("prints", places) != NO_KEY
    copies, exported = np.zeros(len(places), bool), np.flatnonzero(~is_live & (keys != NO_KEY))
    if len(exported):
        events = list(zip(keys.tolist(), log.items[places].tolist(), strict=True))
        senders = {events[at]: log.users[places[at]] for at in np.flatnonzero(is_live)}
        for at in exported:
            copies[at] = senders.get(events[at]) not in (None, log.users[places[at]])
    return copies


def match_live_events(
    log: EventLog,
    places: Ints,
    live: Sequence[Event],
    items: Sequence[int],
    meanings: EventMeanings,
) -> list[int | None]:
    """For each live event, whose item has the row in `items`, give the place that holds it, if any.

    A row that training took from the store matches on its fingerprint. An exported row with an
    event ID matches on that. Where either side had no ID, they are matched on their content.
    """
    found: list[int | None] = [None] * len(live)
    if "prints" in log.extras:
        prints = log.extras["prints"][places]
        wanted = [event.fingerprint for event in live]
        found = list(map(_places_by(prints, places, wanted).get, wanted))
        places = places[prints == NO_KEY]

    def match_content(among: Ints, id_prefix: str = "") -> None:
        among = among[log.times[among] >= min(event.time for event in live) - DAY]
        if not len(among):
            return
        waiting = [at for at in _unmatched(found) if live[at].id.startswith(id_prefix)]
        among = among[np.isin(log.items[among], [items[at] for at in waiting])]
        if len(among):
            events = _describe_live(live, items, waiting, meanings)
            for at, place in _pair_up(events, _describe_rows(log, among, meanings)).items():
                found[at] = place

    if "keys" in log.extras and (keys := log.extras["keys"][places]).any():
        own_keys = {at: stable_hash(live[at].id) for at in _unmatched(found)}
        keyed = _places_by(keys, places, list(own_keys.values()))
        for at, key in own_keys.items():
            found[at] = keyed.pop(key, None)
        taken = [place for place in found if place is not None]
        match_content(places[(keys != NO_KEY) & ~np.isin(places, taken)], GENERATED_ID_PREFIX)
        places = places[keys == NO_KEY]
    match_content(places)
    return found


def _places_by(hashes: Ints, places: Ints, wanted: list[int]) -> dict[int, int]:
    """Of a long history, only the wanted ones are worth an entry."""
    kept = np.isin(hashes, wanted) if len(hashes) > LONG_HISTORY_LENGTH else slice(None)
    return dict(zip(hashes[kept].tolist(), places[kept].tolist(), strict=True))


def _unmatched(found: list[int | None]) -> list[int]:
    return [at for at, place in enumerate(found) if place is None]


class EventContent(NamedTuple):
    """What a live event or a row says. Sorting puts the oldest first."""

    time: int
    event_index: int
    item: int
    type: str | None
    is_positive: bool
    has_value: bool = False
    is_date_only: bool = False


class MatchCriterion(NamedTuple):
    """A live event and a row may be one event if these give equal keys. None rules one out."""

    event_key: Callable[[EventContent], Hashable]
    row_key: Callable[[EventContent], Hashable]


def _by_type(content: EventContent) -> Hashable:
    """`Order Completed` in an export is the `purchase` that was sent live."""
    name = content.type and (infer_meaning(content.type) or normalise_name(content.type))
    return name, content.is_positive


def _by_sign(content: EventContent) -> Hashable:
    return content.is_positive


def _by_sign_if_untyped(content: EventContent) -> Hashable:
    return content.is_positive if content.type is None else None


def _if_bare(content: EventContent) -> Hashable:
    return True if content.type is None and not content.has_value else None


MATCH_CRITERIA = (
    MatchCriterion(_by_type, _by_type),
    MatchCriterion(_by_sign, _by_sign_if_untyped),
    MatchCriterion(_by_sign_if_untyped, _by_sign),
    # An event with neither a type nor a value may be what the export calls a poor rating.
    MatchCriterion(_if_bare, lambda _: True),
)
"""The surest first. A live refund or dislike is never taken for an exported purchase."""


def _pair_up(events: list[EventContent], rows: list[EventContent]) -> dict[int, int]:
    """Match one to one: first on equal times, then on near ones, then on the day of a date."""
    pairs: dict[int, int] = {}
    timed = [row for row in rows if not row.is_date_only]
    dated = [row for row in rows if row.is_date_only]
    for among, before, after in (
        (rows, 0, 0),
        (timed, MATCH_TIME_TOLERANCE, MATCH_TIME_TOLERANCE),
        (dated, 0, DAY - 1),
    ):
        for criterion in MATCH_CRITERIA:
            taken = set(pairs.values())
            free_rows = [row for row in among if row.event_index not in taken]
            free_events = [event for event in events if event.event_index not in pairs]
            if not (free_rows and free_events):
                break
            pairs |= _pair_in_order(free_events, free_rows, criterion, before, after)
    return pairs


def _pair_in_order(
    events: list[EventContent],
    rows: list[EventContent],
    criterion: MatchCriterion,
    before: int,
    after: int,
) -> dict[int, int]:
    """Give each event the oldest free row within reach, which makes as many pairs as can be.

    An event may lie from `before` a row's time to `after` it.
    """
    waiting: defaultdict[Hashable, deque[EventContent]] = defaultdict(deque)
    for row in rows:
        key = criterion.row_key(row)
        if key is not None:
            waiting[row.item, key].append(row)
    pairs = {}
    for event in events:
        candidates = waiting.get((event.item, criterion.event_key(event)))
        while candidates and candidates[0].time + after < event.time:
            candidates.popleft()
        if candidates and candidates[0].time - before <= event.time:
            pairs[event.event_index] = candidates.popleft().event_index
    return pairs


def _describe_live(
    live: Sequence[Event], items: Sequence[int], places: list[int], meanings: EventMeanings
) -> list[EventContent]:
    events = [live[at] for at in places]
    values = np.array([event.value for event in events], np.float64)
    positives = meanings.are_positive(meanings.rule_indices(event.type for event in events), values)
    return sorted(
        EventContent(
            event.time, at, items[at], event.type, positive, has_value=event.value is not None
        )
        for at, event, positive in zip(places, events, positives.tolist(), strict=True)
    )


def _describe_rows(log: EventLog, places: Ints, meanings: EventMeanings) -> list[EventContent]:
    codes = log.extra_column("types", places).tolist()
    positives = meanings.are_positive(
        meanings.log_rule_indices(log, places), log.extra_column("values", places)
    )
    columns = zip(
        log.times[places].tolist(),
        places.tolist(),
        log.items[places].tolist(),
        [None if code == NO_TYPE else log.type_names[code] for code in codes],
        positives.tolist(),
        (log.extra_column("flags", places) & DATE_ONLY != 0).tolist(),
        strict=True,
    )
    return sorted(
        EventContent(time, place, item, type_name, positive, is_date_only=date_only)
        for time, place, item, type_name, positive, date_only in columns
    )
