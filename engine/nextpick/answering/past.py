"""One user's past: the version's snapshot, then what has happened since."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from nextpick.answering.history import History
from nextpick.answering.view import View
from nextpick.data.arrays import NO_ROWS, Array, Rows
from nextpick.data.events import NO_TIME
from nextpick.data.ids import UNKNOWN
from nextpick.stores.base import Event, LiveUser
from nextpick.users.matching import match_live, places_of

NOBODY = LiveUser()
LATEST = 50


class Past(NamedTuple):
    history: History
    seen: Rows
    disliked: Rows


def build_past(
    view: View,
    user_id: str | None,
    live: LiveUser = NOBODY,
    recent: Sequence[str] = (),
    now: int = 0,
) -> Past:
    owned = () if user_id is None else view.owners.rows(user_id)
    items, times, *details = _events(view, owned, live.events)
    seen, disliked, weights = items, NO_ROWS, None
    if details:
        meaning, (rules, values), ages = view.meaning, details, now - times
        weights, dislikes = meaning.weigh(items, rules, values)
        seen = items[meaning.still_seen(rules, ages)]
        disliked = items[dislikes & meaning.still_disliked(rules, ages)]
        items, times, weights = (each[weights > 0] for each in (items, times, weights))
    if recent:
        rows = view.catalogue.ids.rows(recent)
        items, seen = np.concatenate((items, rows)), np.concatenate((seen, rows))
        times = np.concatenate((times, np.full(len(rows), NO_TIME)))
        weights = None if weights is None else np.append(weights, np.ones(len(rows), np.float32))
    if len(view.stock.ignored):
        kept = (items[:, None] != view.stock.ignored).all(axis=1)
        items, times, weights = items[kept], times[kept], None if weights is None else weights[kept]
    user = owned[0] if owned else UNKNOWN
    history = History(user, items, times, weights, live.attributes, view.trend_at(now))
    return Past(history, seen, disliked)


def for_paths(view: View, history: History) -> History:
    """Items with no event in training and no attribute are nothing to go on, if they are all."""
    if view.has_learned(items := history.items):
        return history
    columns, latest = view.catalogue.attributes.values(), items[items >= 0][-LATEST:].tolist()
    if any(column.value(row) is not None for row in latest for column in columns):
        return history
    return replace(history, items=np.full(len(items), UNKNOWN, np.int32))


def _events(view: View, owned: Sequence[int], live: Sequence[Event]) -> list[Array]:
    """Items and times, oldest first. Unless every event means the same, rules and values too."""
    log, meaning = view.version.data.events, view.meaning
    in_order = len(owned) == 1 and not live
    places = log.span(owned[0]) if in_order else places_of(log, owned)
    columns: list[Array] = [log.items[places], log.times[places]]
    if not meaning.is_plain:
        columns += [meaning.rules_in(log, places), log.extra("values", places)]
    if isinstance(places, slice):
        return columns
    if live:
        row_of = cache(view.catalogue.ids.row)
        rows = [row_of(event.item) for event in live]
        new = [at for at, place in enumerate(match_live(log, places, live, rows)) if place is None]
        more: list[Array] = [
            np.array(rows, np.int32)[new],
            np.array([live[at].time for at in new], np.int64),
        ]
        if not meaning.is_plain:
            more.append(meaning.rules_of(live[at].type for at in new))
            more.append(np.array([live[at].value for at in new], np.float64))
        columns = [np.concatenate(pair) for pair in zip(columns, more, strict=True)]
    order = np.argsort(columns[1], kind="stable")
    return [column[order] for column in columns]
