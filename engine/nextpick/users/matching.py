"""Finding live events among the rows of a log, so that nothing counts twice."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Bools, Ints
from nextpick.data.events import NO_KEY, NO_TYPE, EventLog
from nextpick.data.ids import stable_hash
from nextpick.stores.base import MADE_ID, Event

LONG_HISTORY = 300

Content = tuple[int, int, str | None]


def places_of(log: EventLog, users: Sequence[int]) -> Ints:
    """Where these users' events lie, one user after another."""
    spans = [log.span(user) for user in users] or [slice(0, 0)]
    places = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    return places if len(users) < 2 else places[~copies_among(log, places)]


def copies_among(log: EventLog, places: Ints) -> Bools:
    """In users who were merged: the exported rows of one that another holds as live events."""
    keys, is_live = log.extra("keys", places), log.extra("prints", places) != NO_KEY
    copies, exported = np.zeros(len(places), bool), np.flatnonzero(~is_live & (keys != NO_KEY))
    if len(exported):
        events = list(zip(keys.tolist(), log.items[places].tolist(), strict=True))
        senders = {events[at]: log.users[places[at]] for at in np.flatnonzero(is_live)}
        for at in exported:
            copies[at] = senders.get(events[at]) not in (None, log.users[places[at]])
    return copies


def match_live(
    log: EventLog, places: Ints, live: Sequence[Event], items: Sequence[int]
) -> list[int | None]:
    """For each live event, whose item has the row in `items`: the place that holds it, if any.

    A row that training took from the store matches on its fingerprint. An exported row with an
    event ID matches on that. Where either side had no ID, a row matches one live event with its
    item, its time and, if it has one, its type.
    """
    found: list[int | None] = [None] * len(live)
    if "prints" in log.extras:
        prints = log.extras["prints"][places]
        wanted = [event.fingerprint for event in live]
        found = list(map(_places_by(prints, places, wanted).get, wanted))
        places = places[prints == NO_KEY]

    def match_content(among: Ints, id_prefix: str = "") -> None:
        if len(among := among[log.times[among] >= min(event.time for event in live)]):
            rows = _by_content(log, among)
            for at in (at for at in _unmatched(found) if live[at].id.startswith(id_prefix)):
                same = (items[at], live[at].time)
                alike = rows.get((*same, live[at].type)) or rows.get((*same, None))
                found[at] = alike.pop() if alike else None

    if "keys" in log.extras and (keys := log.extras["keys"][places]).any():
        own_keys = {at: stable_hash(live[at].id) for at in _unmatched(found)}
        keyed = _places_by(keys, places, list(own_keys.values()))
        for at, key in own_keys.items():
            found[at] = keyed.pop(key, None)
        taken = [place for place in found if place is not None]
        match_content(places[(keys != NO_KEY) & ~np.isin(places, taken)], MADE_ID)
        places = places[keys == NO_KEY]
    match_content(places)
    return found


def _places_by(hashes: Ints, places: Ints, wanted: list[int]) -> dict[int, int]:
    """Of a long history, only the wanted ones are worth an entry."""
    kept = np.isin(hashes, wanted) if len(hashes) > LONG_HISTORY else slice(None)
    return dict(zip(hashes[kept].tolist(), places[kept].tolist(), strict=True))


def _unmatched(found: list[int | None]) -> list[int]:
    return [at for at, place in enumerate(found) if place is None]


def _by_content(log: EventLog, places: Ints) -> dict[Content, list[int]]:
    codes = log.extra("types", places).tolist()
    types = [None if code == NO_TYPE else log.type_names[code] for code in codes]
    contents = zip(log.items[places].tolist(), log.times[places].tolist(), types, strict=True)
    rows: defaultdict[Content, list[int]] = defaultdict(list)
    for place, content in zip(places.tolist(), contents, strict=True):
        rows[content].append(place)
    return rows
