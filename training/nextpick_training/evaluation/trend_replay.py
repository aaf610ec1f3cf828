"""The counts of the `trending` path, as they stood at any moment of a log."""

from dataclasses import replace

import numpy as np

from nextpick.data.arrays import Ints, Rows
from nextpick.data.events import NO_TIME, EventLog
from nextpick.recall.context import TREND_HALF_LIVES, RecallContext, Trend
from nextpick.recommender.state import ServingState

MAX_REPLAYED_EVENTS = 10_000
"""If the trending window holds more events than this, evenly spaced ones stand for the rest."""
NEVER = np.iinfo(np.int64).max


class TrendReplay:
    """Rebuilds the trending counts that serving would have had at any moment of a log.

    As in serving, each user gives an item one vote, at the time of their latest event on it.
    """

    def __init__(self, state: ServingState, log: EventLog, items: Rows) -> None:
        """`log` has all events. `items` has each event's version row, which may be UNKNOWN."""
        self._tie_breakers = state.version.tie_breakers
        self._half_life = state.trend_half_life

        # Each event is weighed alone, as on arrival, so that no later one cancels it.
        meanings = state.meanings
        weighed = meanings.weigh(
            np.arange(len(log)), meanings.log_rule_indices(log), log.extra_column("values")
        )
        is_vote = (weighed.weights > 0) & (items >= 0) & (log.times != NO_TIME)
        votes = np.flatnonzero(is_vote)
        votes = votes[np.argsort(log.times[votes], kind="stable")]

        self._items = items[votes]
        self._times = log.times[votes]
        self._replaced_times = _next_vote_times(log.users[votes], self._items, self._times)

    def with_trend(self, context: RecallContext, now: int) -> RecallContext:
        """Return the context with the trending counts at `now`, from strictly earlier events."""
        window_start = now - int(TREND_HALF_LIVES * self._half_life)
        start, end = self._times.searchsorted([window_start, now])
        if start == end:
            return context

        stride = -(-(end - start) // MAX_REPLAYED_EVENTS)  # Rounded up.
        votes = np.arange(start, end, stride)
        votes = votes[self._replaced_times[votes] >= now]
        ages = now - self._times[votes]
        weights = stride * 0.5 ** (ages / self._half_life)

        rows, item_of_vote = np.unique(self._items[votes], return_inverse=True)
        counts = np.bincount(item_of_vote, weights)
        trend = Trend.from_counts(rows, counts, self._tie_breakers)
        return replace(context, trend=trend, trend_decay=1.0)


def _next_vote_times(users: Rows, items: Rows, times: Ints) -> Ints:
    """For votes in time order, return when the same user next voted for the item, or NEVER."""
    pairs = users.astype(np.int64) << 32 | items
    order = np.argsort(pairs, kind="stable")
    earlier = order[:-1]
    later = order[1:]
    is_same_pair = pairs[later] == pairs[earlier]
    next_times = np.full(len(times), NEVER)
    next_times[earlier[is_same_pair]] = times[later[is_same_pair]]
    return next_times
