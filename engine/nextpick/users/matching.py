"""Finding live events among the rows of a log, so that nothing counts twice."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Ints
from nextpick.data.events import NO_KEY, NO_TYPE, EventLog
from nextpick.data.ids import stable_hash
from nextpick.stores.base import Event

Content = tuple[int, int, str | None]


def places_of(log: EventLog, users: Sequence[int]) -> Ints:
    """Where these users' events lie, one user after another."""
    spans = [log.span(user) for user in users] or [slice(0, 0)]
    return np.concatenate([np.arange(span.start, span.stop) for span in spans])


def match_live(
    log: EventLog, places: Ints, live: Sequence[Event], items: Sequence[int]
) -> list[int | None]:
    """For each live event, whose item has the row in `items`: the place that holds it, if any.

    A row that training took from the store matches on its fingerprint. An exported row with an
    event ID matches on that. Any other row matches one live event with its item, its time and,
    if it has one, its type.
    """
    found: list[int | None] = [None] * len(live)
    if "prints" in log.extras:
        prints = log.extras["prints"][places]
        absorbed = dict(zip(prints.tolist(), places.tolist(), strict=True))
        found = [absorbed.get(event.fingerprint) for event in live]
        places = places[prints == NO_KEY]
    if "keys" in log.extras:
        keys = log.extras["keys"][places]
        if keys.any():
            keyed = dict(zip(keys.tolist(), places.tolist(), strict=True))
            for at in _unmatched(found):
                found[at] = keyed.pop(stable_hash(live[at].id), None)
        places = places[keys == NO_KEY]
    places = places[log.times[places] >= min(event.time for event in live)]
    if len(places):
        rows = _by_content(log, places)
        for at in _unmatched(found):
            same = (items[at], live[at].time)
            alike = rows.get((*same, live[at].type)) or rows.get((*same, None))
            found[at] = alike.pop() if alike else None
    return found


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
