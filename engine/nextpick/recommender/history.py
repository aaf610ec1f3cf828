"""One user's history: the version's snapshot, and then what has happened since."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from nextpick.data.arrays import NO_ROWS, Array, Rows
from nextpick.data.events import NO_TIME, EventLog, max_plausible_time, now_micros
from nextpick.data.ids import UNKNOWN
from nextpick.recall.context import RecallContext
from nextpick.recommender.live_history import EMPTY_LIVE_HISTORY, LiveHistory
from nextpick.recommender.state import ServingState
from nextpick.storage.base import Attributes
from nextpick.users.dedup import user_event_indices
from nextpick.util.instrumentation import record_count

ATTRIBUTE_CHECK_WINDOW = 50


class UserHistory(NamedTuple):
    context: RecallContext
    seen: Rows
    disliked: Rows


def build_user_history(
    state: ServingState,
    user_id: str | None,
    live: LiveHistory = EMPTY_LIVE_HISTORY,
    recent: Sequence[str] = (),
    now: int | None = None,
) -> UserHistory:
    now = now_micros() if now is None else now
    owned = () if user_id is None else state.user_rows.rows(user_id)
    if user_id is not None and not owned and live is EMPTY_LIVE_HISTORY:
        record_count("unknown_users")
    user = owned[0] if owned else UNKNOWN
    return _interpret(state, user, _events(state, owned, live, now), live.attributes, recent, now)


def build_history_from_log(
    state: ServingState, user: int, log: EventLog, places: slice, rows: Rows, now: int
) -> UserHistory:
    """Build the past that a request would have, if the user's events were these of a log.

    `rows` has the view's row for each of the log's items, and `user` is the view's row too.
    """
    columns: list[Array] = [rows[log.items[places]], log.times[places]]
    if not state.meanings.is_log_unweighted(log):
        columns += [
            state.meanings.log_rule_indices(log, places),
            log.extra_column("values", places),
        ]
    return _interpret(state, user, columns, None, (), now)


def _interpret(
    state: ServingState,
    user: int,
    columns: Sequence[Array],
    attributes: Attributes | None,
    recent: Sequence[str],
    now: int,
) -> UserHistory:
    items, times, *details = columns
    seen, disliked, weights = items, NO_ROWS, None
    if details:
        meanings, (rules, values), ages = state.meanings, details, now - times
        weights, dislikes = meanings.weigh(items, rules, values)
        seen = items[meanings.are_still_seen(rules, ages)]
        disliked = items[dislikes & meanings.are_still_disliked(rules, ages)]
        positive = weights > 0
        items = items[positive]
        times = times[positive]
        weights = weights[positive] if meanings.has_weights else None
    if recent:
        rows = state.catalogue.ids.rows(recent)
        if unknown := rows.tolist().count(UNKNOWN):
            record_count("unknown_items", "request", unknown)
        items = np.concatenate((items, rows))
        seen = np.concatenate((seen, rows)) if details else items
        times = np.concatenate((times, [NO_TIME] * len(rows)))
        weights = None if weights is None else np.append(weights, np.ones(len(rows), np.float32))
    if len(state.eligibility.ignored_rows):
        kept = ~state.eligibility.is_ignored[items]
        items, times, weights = items[kept], times[kept], None if weights is None else weights[kept]
    context = RecallContext(
        user, items, times, weights, attributes, state.trend, state.trend_decay_at(now)
    )
    return UserHistory(context, seen, disliked)


def drop_uninformative_items(state: ServingState, context: RecallContext) -> RecallContext:
    """Items with no event in training and no attribute are nothing to go on, if they are all."""
    if state.has_learned_any(items := context.items):
        return context
    columns, latest = (
        state.catalogue.attributes.values(),
        items[items >= 0][-ATTRIBUTE_CHECK_WINDOW:].tolist(),
    )
    if any(column.value(row) is not None for row in latest for column in columns):
        return context
    return replace(context, items=np.full(len(items), UNKNOWN, np.int32))


def _events(state: ServingState, owned: Sequence[int], live: LiveHistory, now: int) -> list[Array]:
    """Give the columns of a LivePart for all of a user's events, without those that say nothing.

    An event that a wrong clock has dated far ahead counts as having no time. Otherwise it would
    stay the user's latest.
    """
    log, meanings = state.version.data.events, state.meanings
    places = log.user_slice(owned[0]) if len(owned) == 1 else user_event_indices(log, owned)
    columns: list[Array] = [log.items[places], log.times[places]]
    if not (live.is_unweighted and meanings.is_log_unweighted(log)):
        columns += [meanings.log_rule_indices(log, places), log.extra_column("values", places)]
    in_order = len(owned) < 2
    if live.columns:
        more = list(live.columns[: len(columns)])
        if not live.is_new.all():
            more = [each[live.is_new] for each in more]
        if len(more[1]) and more[1][-1] > max_plausible_time(now):
            more[1] = np.where(more[1] > max_plausible_time(now), NO_TIME, more[1])
            in_order = False
        if len(columns[1]) and len(more[1]):
            in_order &= bool(columns[1][-1] <= more[1][0])
        columns = [np.concatenate(pair) for pair in zip(columns, more, strict=True)]
    if in_order:
        return columns
    order = np.argsort(columns[1], kind="stable")
    return [column[order] for column in columns]


class UserHistorySource(Protocol):
    """Gives a user's past in place of the version's snapshot and the store."""

    def __call__(
        self, state: ServingState, user: str | None, recent: Sequence[str], now: int
    ) -> UserHistory: ...


@dataclass(frozen=True, slots=True)
class FixedUserHistory:
    """A source that gives one past, built beforehand, to every request."""

    user_history: UserHistory

    def __call__(
        self, state: ServingState, user: str | None, recent: Sequence[str], now: int
    ) -> UserHistory:
        return self.user_history
