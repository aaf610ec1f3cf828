"""The counts of the `trending` path, as they stood at any moment of a log."""

from dataclasses import replace

import numpy as np

from nextpick.data.arrays import Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.live_stats.log_votes import retractions_in_log, votes_in_log
from nextpick.live_stats.window import VoteColumns
from nextpick.recall.context import TREND_HALF_LIVES, RecallContext, Trend
from nextpick.recommender.state import ServingState

MAX_REPLAYED_EVENTS = 10_000
"""If the trending window holds more events than this, evenly spaced ones stand for the rest."""
NEVER = np.iinfo(np.int64).max


class TrendReplay:
    """Rebuilds the trending counts that serving would have had at any moment of a log.

    As in serving, each user gives an item one vote, at the time of their latest event on it. A
    dislike or a return takes it back.
    """

    def __init__(self, state: ServingState, data: Dataset, item_rows: Rows | None = None) -> None:
        """`data` has all events. `item_rows` maps its items to those of `state`, if they differ."""
        self._tie_breakers = state.version.tie_breakers
        self._half_life = state.trend_half_life

        if item_rows is None:
            item_rows = np.arange(len(data.items), dtype=np.int32)
        item_rows = state.catalogue.representatives(item_rows)
        votes = votes_in_log(data, state.meanings, item_rows)
        self._items = votes.items
        self._times = votes.times
        retractions = retractions_in_log(data, state.meanings, item_rows)
        self._replaced_times = _find_replaced_times(votes, retractions)

    def with_trend(self, context: RecallContext, now: int) -> RecallContext:
        """Return the context with the trending counts at `now`, from strictly earlier events."""
        window_start = now - int(TREND_HALF_LIVES * self._half_life)
        start, end = self._times.searchsorted([window_start, now])
        if start == end:
            return context

        stride = -(-(end - start) // MAX_REPLAYED_EVENTS)  # Rounded up.
        votes = np.arange(start, end, stride)
        votes = votes[self._replaced_times[votes] >= now]
        if not len(votes):
            return context
        ages = now - self._times[votes]
        weights = stride * 0.5 ** (ages / self._half_life)

        rows, item_of_vote = np.unique(self._items[votes], return_inverse=True)
        counts = np.bincount(item_of_vote, weights)
        trend = Trend.from_counts(rows, counts, self._tie_breakers)
        return replace(context, trend=trend, trend_decay=1.0)


def _find_replaced_times(votes: VoteColumns, retractions: VoteColumns) -> Ints:
    """Return when each vote's user next voted for its item or took the vote back, or NEVER."""
    both = votes.followed_by(retractions)
    # The sort is stable, so a retraction follows a vote of the same time.
    order = np.lexsort((both.times, both.items, both.users))
    earlier = order[:-1]
    later = order[1:]
    is_same_pair = both.users[later] == both.users[earlier]
    is_same_pair &= both.items[later] == both.items[earlier]
    next_times = np.full(len(order), NEVER)
    next_times[earlier[is_same_pair]] = both.times[later[is_same_pair]]
    return next_times[: len(votes.times)]
