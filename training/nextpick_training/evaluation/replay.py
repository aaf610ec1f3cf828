"""The trending counts as they stood before a moment of the past."""

from dataclasses import replace

import numpy as np

from nextpick.answering.history import RecallContext
from nextpick.answering.trend import TREND_HALF_LIVES, Trend
from nextpick.answering.view import ServingState
from nextpick.data.arrays import Ints, Rows
from nextpick.data.events import NO_TIME, EventLog

MAX_REPLAYED_EVENTS = 10_000
"""Of more than this in the window, evenly spaced ones stand for the rest."""

NEVER = np.iinfo(np.int64).max


class TrendReplay:
    """Counts people as serving does: one vote for each user and item, at its latest time."""

    def __init__(self, state: ServingState, log: EventLog, items: Rows) -> None:
        """`log` has all events, and `items` each one's row in the view, which may be UNKNOWN."""
        self._ties = state.version.tie_breakers
        self._half_life = state.half_life
        # Each event is weighed alone, as on arrival, so that no later one cancels it.
        meanings = state.meanings
        alone = meanings.weigh(
            np.arange(len(log)), meanings.log_rule_indices(log), log.extra_column("values")
        )
        votes = np.flatnonzero((alone.weights > 0) & (items >= 0) & (log.times != NO_TIME))
        votes = votes[np.argsort(log.times[votes], kind="stable")]
        self._items = items[votes]
        self._times = log.times[votes]
        self._replaced = _next_times(log.users[votes], self._items, self._times)

    def with_trend(self, history: RecallContext, now: int) -> RecallContext:
        """The history with the counts of a moment. Nothing of that very moment is counted."""
        start, end = self._times.searchsorted([now - int(TREND_HALF_LIVES * self._half_life), now])
        if start == end:
            return history
        step = -(-(end - start) // MAX_REPLAYED_EVENTS)
        votes = np.arange(start, end, step)
        votes = votes[self._replaced[votes] >= now]
        counts = step * 0.5 ** ((now - self._times[votes]) / self._half_life)
        rows, places = np.unique(self._items[votes], return_inverse=True)
        trend = Trend.from_counts(rows, np.bincount(places, counts), self._ties)
        return replace(history, trend=trend, trend_decay=1.0)


def _next_times(users: Rows, items: Rows, times: Ints) -> Ints:
    """For events in order of time: when the same user next had the same item, or NEVER."""
    pairs = users.astype(np.int64) << 32 | items
    order = np.argsort(pairs, kind="stable")
    again = pairs[order[1:]] == pairs[order[:-1]]
    following = np.full(len(times), NEVER)
    following[order[:-1][again]] = times[order[1:][again]]
    return following
