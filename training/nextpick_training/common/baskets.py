"""Finding a log's baskets, and recognising a log whose times only number them."""

import numpy as np

from nextpick.data.arrays import Bools, Ints
from nextpick.data.events import NO_TIME, EventLog

MIN_NUMBERED_USER_SHARE = 0.9
"""It is below 1 because a basket without a positive event leaves a gap in its user's numbers."""


def find_baskets(log: EventLog) -> Ints:
    """Return [baskets, 2]: the indices of the events at which each basket starts and ends.

    A basket is a user's events at one time, or a single event without a time.
    """
    starts_user = log.positions == 0
    starts_time = np.diff(log.times, prepend=0) != 0
    starts = np.flatnonzero(starts_user | starts_time | (log.times == NO_TIME))
    ends = np.append(starts, len(log))[1:]
    return np.column_stack((starts, ends))


def is_last_basket(log: EventLog, baskets: Ints) -> Bools:
    """Return [baskets]: whether each is its user's last."""
    starts, ends = baskets.T
    return np.asarray(ends == log.offsets[log.users[starts] + 1])


def has_basket_numbers(log: EventLog) -> bool:
    """Return whether the times number each user's baskets, and so are no moments on one clock.

    In such a log nearly every user starts at the first time and skips none, most users stop before
    the last time, and most baskets have several events. A cut at one time would hold out only the
    users with the most baskets.
    """
    if not log.has_times:
        return False
    baskets = find_baskets(log)
    starts, ends = baskets.T
    if np.mean(ends - starts > 1) <= 0.5:
        return False

    distinct_times = np.unique(log.times[starts])
    last_starts = starts[is_last_basket(log, baskets)]
    times_reached = distinct_times.searchsorted(log.times[last_starts]) + 1
    basket_counts = np.bincount(log.users[starts])[log.users[last_starts]]
    is_numbered = times_reached == basket_counts
    stops_early = times_reached < len(distinct_times)
    # Visitors who came once, on a log's first day, fit any numbering and so prove nothing.
    has_several = basket_counts > 1
    return bool(
        is_numbered.mean() >= MIN_NUMBERED_USER_SHARE and np.mean(stops_early & has_several) > 0.5
    )
