"""One user's past: the version's snapshot, then what has happened since."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpick.answering.history import History
from nextpick.answering.view import View
from nextpick.data.arrays import NO_ROWS, Array, Rows
from nextpick.data.events import NO_TIME, EventLog, latest_plausible, now_micros
from nextpick.data.ids import UNKNOWN
from nextpick.stores.base import Attributes
from nextpick.tally import count
from nextpick.users.live_part import NOBODY, LivePart
from nextpick.users.matching import places_of

LATEST = 50


class Past(NamedTuple):
    history: History
    seen: Rows
    disliked: Rows


def build_past(
    view: View,
    user_id: str | None,
    live: LivePart = NOBODY,
    recent: Sequence[str] = (),
    now: int | None = None,
) -> Past:
    now = now_micros() if now is None else now
    owned = () if user_id is None else view.owners.rows(user_id)
    if user_id is not None and not owned and live is NOBODY:
        count("unknown_users")
    user = owned[0] if owned else UNKNOWN
    return _interpret(view, user, _events(view, owned, live, now), live.attributes, recent, now)


def past_in_log(view: View, user: int, log: EventLog, places: slice, rows: Rows, now: int) -> Past:
    """Build the past that a request would have, if the user's events were these of a log.

    `rows` has the view's row for each of the log's items, and `user` is the view's row too.
    """
    columns: list[Array] = [rows[log.items[places]], log.times[places]]
    if not view.meaning.is_plain_in(log):
        columns += [view.meaning.rules_in(log, places), log.extra("values", places)]
    return _interpret(view, user, columns, None, (), now)


def _interpret(
    view: View,
    user: int,
    columns: Sequence[Array],
    attributes: Attributes | None,
    recent: Sequence[str],
    now: int,
) -> Past:
    items, times, *details = columns
    seen, disliked, weights = items, NO_ROWS, None
    if details:
        meaning, (rules, values), ages = view.meaning, details, now - times
        weights, dislikes = meaning.weigh(items, rules, values)
        seen = items[meaning.still_seen(rules, ages)]
        disliked = items[dislikes & meaning.still_disliked(rules, ages)]
        positive = weights > 0
        items = items[positive]
        times = times[positive]
        weights = weights[positive] if meaning.has_weights else None
    if recent:
        rows = view.catalogue.ids.rows(recent)
        if unknown := rows.tolist().count(UNKNOWN):
            count("unknown_items", "request", unknown)
        items = np.concatenate((items, rows))
        seen = np.concatenate((seen, rows)) if details else items
        times = np.concatenate((times, [NO_TIME] * len(rows)))
        weights = None if weights is None else np.append(weights, np.ones(len(rows), np.float32))
    if len(view.stock.ignored):
        kept = ~view.stock.is_ignored[items]
        items, times, weights = items[kept], times[kept], None if weights is None else weights[kept]
    history = History(user, items, times, weights, attributes, view.trend, view.fading_at(now))
    return Past(history, seen, disliked)


def for_paths(view: View, history: History) -> History:
    """Items with no event in training and no attribute are nothing to go on, if they are all."""
    if view.has_learned(items := history.items):
        return history
    columns, latest = view.catalogue.attributes.values(), items[items >= 0][-LATEST:].tolist()
    if any(column.value(row) is not None for row in latest for column in columns):
        return history
    return replace(history, items=np.full(len(items), UNKNOWN, np.int32))


def _events(view: View, owned: Sequence[int], live: LivePart, now: int) -> list[Array]:
    """Give the columns of a LivePart for all of a user's events, without those that say nothing.

    An event that a wrong clock has dated far ahead counts as having no time. Otherwise it would
    stay the user's latest.
    """
    log, meaning = view.version.data.events, view.meaning
    places = log.span(owned[0]) if len(owned) == 1 else places_of(log, owned)
    columns: list[Array] = [log.items[places], log.times[places]]
    if not (live.is_plain and meaning.is_plain_in(log)):
        columns += [meaning.rules_in(log, places), log.extra("values", places)]
    in_order = len(owned) < 2
    if live.columns:
        more = list(live.columns[: len(columns)])
        if not live.new.all():
            more = [each[live.new] for each in more]
        if len(more[1]) and more[1][-1] > latest_plausible(now):
            more[1] = np.where(more[1] > latest_plausible(now), NO_TIME, more[1])
            in_order = False
        if len(columns[1]) and len(more[1]):
            in_order &= bool(columns[1][-1] <= more[1][0])
        columns = [np.concatenate(pair) for pair in zip(columns, more, strict=True)]
    if in_order:
        return columns
    order = np.argsort(columns[1], kind="stable")
    return [column[order] for column in columns]
