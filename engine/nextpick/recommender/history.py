"""Building a user's history from the version's snapshot, live events and the request's items.

Events are passed around as a list of equally long columns, oldest first: items, times, rule
indices and values. The last two are left out when every event is a positive of weight 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from nextpick.data.arrays import NO_ROWS, Array, Rows
from nextpick.data.events import NO_TIME, EventLog, max_plausible_time, now_micros
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.recall.context import RecallContext
from nextpick.recommender.earlier_history import with_earlier_events
from nextpick.recommender.live_history import EMPTY_LIVE_HISTORY, TIMES, LiveHistory
from nextpick.recommender.state import ServingState
from nextpick.recommender.variants import find_disliked_products, order_by_preference
from nextpick.storage.base import Attributes
from nextpick.users.dedup import user_event_indices
from nextpick.util.instrumentation import record_count

ATTRIBUTE_CHECK_WINDOW = 50
"""How many of the latest items `drop_uninformative_items` checks for attributes."""


class UserHistory(NamedTuple):
    """What a user's events mean for a request: the input of recall, and the items to mask.

    The first three name a product by its representative.
    """

    context: RecallContext
    seen: Rows
    disliked: Rows
    disliked_variants: Rows = NO_ROWS
    """The very variants that the user dislikes, even if they have since bought another."""
    events: Sequence[Array] = ()
    """The columns of all the user's events, of any kind."""
    in_earlier_rows: Rows = NO_ROWS
    """For a row of a page: the items that the rows before it show the user."""
    recent: Sequence[str] = ()
    """For a row of a page: the items with which the history ends, even if the row has `item`."""
    degraded: Sequence[str] = ()
    """What was missing when a history that was built beforehand was read."""


class UserHistorySource(Protocol):
    """Supplies users' histories in place of the version's snapshot and the store."""

    def __call__(
        self, state: ServingState, user: str | None, recent: Sequence[str], now: int
    ) -> UserHistory: ...


@dataclass(frozen=True, slots=True)
class FixedUserHistory:
    """A `UserHistorySource` that gives every request the same history, built beforehand."""

    user_history: UserHistory

    def __call__(
        self, state: ServingState, user: str | None, recent: Sequence[str], now: int
    ) -> UserHistory:
        return self.user_history


def build_user_history(
    state: ServingState,
    user_id: str | None,
    live: LiveHistory = EMPTY_LIVE_HISTORY,
    recent: Sequence[str] = (),
    now: int | None = None,
) -> UserHistory:
    """Merge a user's events in the snapshot with their live events, and append `recent` items."""
    if now is None:
        now = now_micros()
    # A user has several rows in the snapshot if other users have been merged into them.
    user_rows = () if user_id is None else state.user_rows.rows(user_id)
    if user_id is not None and not user_rows and live is EMPTY_LIVE_HISTORY:
        record_count("unknown_users")
    user = user_rows[0] if user_rows else UNKNOWN
    columns = _merge_events(state, user_rows, live, now)
    history = _interpret_events(state, user, columns, live.attributes, recent, now)
    if user_id is not None:
        history.context.user_hash = stable_hash(user_id)
        if len(state.version.earlier.users):
            history = _hide_earlier_items(state, user_id, history, columns, now)
    return history


def build_history_from_log(
    state: ServingState, user: int, log: EventLog, event_slice: slice, rows: Rows, now: int
) -> UserHistory:
    """Build the history that a request would have if the user's events were a slice of a log.

    `rows` maps each of the log's items to its row in `state`. `user` is a row in `state` too.
    """
    columns: list[Array] = [rows[log.items[event_slice]], log.times[event_slice]]
    if not state.meanings.is_log_unweighted(log):
        columns.append(state.meanings.log_rule_indices(log, event_slice))
        columns.append(log.extra_column("values", event_slice))
    return _interpret_events(state, user, columns, attributes=None, recent=(), now=now)


def drop_uninformative_items(state: ServingState, context: RecallContext) -> RecallContext:
    """Mark all history items as unknown if none of them tells the trained paths anything.

    An item tells them nothing if it had no events in training and has no attributes.
    """
    items = context.items
    if state.has_learned_any(items):
        return context
    columns = state.catalogue.attributes.values()
    latest_rows = items[items >= 0][-ATTRIBUTE_CHECK_WINDOW:].tolist()
    if any(column.value(row) is not None for row in latest_rows for column in columns):
        return context
    return replace(context, items=np.full(len(items), UNKNOWN, np.int32), live_items=items)


def _hide_earlier_items(
    state: ServingState, user_id: str, history: UserHistory, columns: Sequence[Array], now: int
) -> UserHistory:
    """Add what the user's events from before the training window make seen or disliked."""
    earlier_rows = state.earlier_rows.rows(user_id)
    if not earlier_rows:
        return history
    all_columns = with_earlier_events(state, earlier_rows, columns)
    whole = _interpret_events(state, UNKNOWN, all_columns, attributes=None, recent=(), now=now)
    return history._replace(
        seen=np.concatenate((whole.seen, history.seen)),
        disliked=whole.disliked,
        disliked_variants=whole.disliked_variants,
    )


def _merge_events(
    state: ServingState, user_rows: Sequence[int], live: LiveHistory, now: int
) -> list[Array]:
    """Return the columns of all of a user's events, from the snapshot and live, in order of time.

    An event that a wrong clock has dated far ahead counts as having no time. Otherwise it would
    stay the user's latest.
    """
    log = state.version.data.events
    meanings = state.meanings
    has_one_row = len(user_rows) == 1
    events = log.user_slice(user_rows[0]) if has_one_row else user_event_indices(log, user_rows)
    columns: list[Array] = [log.items[events], log.times[events]]
    if not (live.is_unweighted and meanings.is_log_unweighted(log)):
        columns.append(meanings.log_rule_indices(log, events))
        columns.append(log.extra_column("values", events))
    is_sorted = len(user_rows) <= 1

    if live.columns:
        live_columns = list(live.columns[: len(columns)])
        if not live.is_new.all():
            live_columns = [column[live.is_new] for column in live_columns]
        snapshot_times = columns[TIMES]
        live_times = live_columns[TIMES]
        if len(live_times) and live_times[-1] > max_plausible_time(now):
            is_implausible = live_times > max_plausible_time(now)
            live_columns[TIMES] = np.where(is_implausible, NO_TIME, live_times)
            is_sorted = False
        elif len(live_times) and len(snapshot_times) and snapshot_times[-1] > live_times[0]:
            is_sorted = False
        columns = [np.concatenate(pair) for pair in zip(columns, live_columns, strict=True)]

    if is_sorted:
        return columns
    order = np.argsort(columns[TIMES], kind="stable")
    return [column[order] for column in columns]


def _interpret_events(
    state: ServingState,
    user: int,
    columns: Sequence[Array],
    attributes: Attributes | None,
    recent: Sequence[str],
    now: int,
) -> UserHistory:
    """Apply the site's rules to find the positives, the seen items and the disliked items."""
    items, times, *rules_and_values = columns
    seen = items
    disliked = NO_ROWS
    weights = None
    if rules_and_values:
        meanings = state.meanings
        rules, values = rules_and_values
        items, times, weights, seen, disliked = meanings.split_history(
            items, times, rules, values, now
        )
        if not meanings.has_weights:
            weights = None

    if recent:
        # The request's own items are the latest positives, with a weight of 1 and no time.
        recent_rows = state.catalogue.find_rows(recent)
        unknown_count = recent_rows.tolist().count(UNKNOWN)
        if unknown_count:
            record_count("unknown_items", "request", unknown_count)
        items = np.concatenate((items, recent_rows))
        seen = np.concatenate((seen, recent_rows)) if rules_and_values else items
        times = np.concatenate((times, [NO_TIME] * len(recent_rows)))
        if weights is not None:
            weights = np.append(weights, np.ones(len(recent_rows), np.float32))

    if len(state.eligibility.ignored_rows):
        is_kept = ~state.eligibility.is_ignored[items]
        items = items[is_kept]
        times = times[is_kept]
        if weights is not None:
            weights = weights[is_kept]

    context = RecallContext(
        user,
        items,
        times,
        weights,
        attributes,
        state.trend,
        state.trend_decay_at(now),
        now=now,
        vote_window=state.vote_window,
        catalogue=state.catalogue,
    )
    products = state.catalogue.products
    if products is None:
        return UserHistory(context, seen, disliked, events=columns)

    # Events were cancelled variant by variant, so an exchange leaves the size that was kept.
    context.variants = order_by_preference(state.meanings, columns, items)
    context.items = products.representatives[items]
    disliked_products = NO_ROWS
    if len(disliked):
        disliked_products = find_disliked_products(products, state.meanings, columns, now)
    seen_products = products.representatives[seen]
    return UserHistory(context, seen_products, disliked_products, disliked, columns)
