"""Finds when a log starts and ends, by a measure that stray rows cannot move.

Each user counts once, however many rows they have, and the few most extreme users are ignored.
So a wrong clock, a typing error or a test account does not make every other event look old.
"""

import math

import numpy as np

from nextpick.data.events import NO_TIME, EventLog, now_micros

MIN_IGNORED_SHARE = 0.001


def data_end(log: EventLog, now: int | None = None) -> int:
    """Return the latest time that several users have reached, or NO_TIME if no event has a time.

    It is never later than `now`, which is the present unless given. A few events may lie after it.
    """
    last_events = log.offsets[1:][np.diff(log.offsets) > 0] - 1
    last_times = log.times[last_events]
    last_times = np.sort(last_times[last_times != NO_TIME])
    if not len(last_times):
        return NO_TIME
    end = int(last_times[-1 - _ignored_users(len(last_times))])
    return min(end, now_micros() if now is None else now)


def data_start(log: EventLog, now: int | None = None) -> int:
    """Return the earliest time by which several users had come, or NO_TIME if no event has a time.

    It is never later than `data_end`. A few events may lie before it.
    """
    # A user's events without a time come before their others.
    timeless_events = np.flatnonzero(log.times == NO_TIME)
    timeless_counts = np.diff(timeless_events.searchsorted(log.offsets))
    has_timed_event = timeless_counts < np.diff(log.offsets)
    first_events = (log.offsets[:-1] + timeless_counts)[has_timed_event]
    first_times = np.sort(log.times[first_events])
    if not len(first_times):
        return NO_TIME
    start = int(first_times[_ignored_users(len(first_times))])
    return min(start, data_end(log, now))


def _ignored_users(user_count: int) -> int:
    """Return how many users are ignored at each end of a log.

    That is 1 of 2, 3 of 100, 25 of 10,000 and 1,000 of a million. An only user is not ignored.
    """
    ignored = max(math.sqrt(user_count) / 4, user_count * MIN_IGNORED_SHARE)
    return min(math.ceil(ignored), user_count - 1)
