"""Kernels that read a batch of user histories.

The histories lie end to end in flat arrays: history `h` is `offsets[h]:offsets[h + 1]`, oldest
event first.
"""

import numpy as np

from nextpick.data.arrays import Bools, Floats, Ints, Rows
from nextpick.data.events import NO_TIME, SECOND
from nextpick.kernels import EMPTY, compiled

GAP_EDGES = np.array([0, *(SECOND * 4**power for power in range(12))])
"""The lower edges of the time-gap buckets: 0, then 1, 4, 16, ... seconds, up to seven weeks."""


@compiled
def gap_buckets(times: Ints) -> Ints:
    """Return, for each event, the log-scale bucket of the time since the event before it.

    Bucket 0 means that there is no earlier event, or that one of the two has no time.
    """
    buckets = np.zeros(len(times), np.int64)
    for event in range(1, len(times)):
        if times[event] != NO_TIME and times[event - 1] != NO_TIME:
            for edge in GAP_EDGES:
                buckets[event] += times[event] - times[event - 1] >= edge
    return buckets


@compiled
def last_items_and_gaps(offsets: Ints, items: Rows, times: Ints, width: int) -> tuple[Rows, Ints]:
    """Return each history's last items, unknown ones included, and their time-gap buckets.

    Both results are [histories, width], padded on the left.
    """
    shape = (len(offsets) - 1, width)
    latest = np.full(shape, EMPTY, np.int32)
    gaps = np.zeros(shape, np.int64)
    for history in range(len(latest)):
        start = offsets[history]
        end = offsets[history + 1]
        length = min(end - start, width)
        # One more event is read, for the gap before the first item that is kept.
        buckets = gap_buckets(times[max(end - width - 1, start) : end])
        for back in range(1, length + 1):
            latest[history, width - back] = items[end - back]
            gaps[history, width - back] = buckets[-back]
    return latest, gaps


@compiled
def recent_known_items(
    offsets: Ints,
    items: Rows,
    weights: Floats,
    baskets: Bools,
    decay: float,
    width: int,
    reach: int,
) -> tuple[Rows, Floats, Floats]:
    """Return each history's last known items, their recency weights, and the sum of the weights.

    The items and weights are [histories, width], padded on the left; the sums are [histories, 1].
    A recency weight shrinks by `decay` with each step back, and is multiplied by the event's weight
    unless `weights` is empty. A history gives at most `reach` items. One that is marked in
    `baskets` gives all that fit, without decay.
    """
    shape = (len(offsets) - 1, width)
    latest = np.full(shape, EMPTY, np.int32)
    recency = np.zeros(shape, np.float32)
    totals = np.zeros((len(latest), 1), np.float32)
    for history in range(len(latest)):
        column = width
        first_column = 0 if baskets[history] else max(width - reach, 0)
        decayed = 1.0
        for event in range(offsets[history + 1] - 1, offsets[history] - 1, -1):
            if column == first_column:
                break
            if items[event] >= 0:
                column -= 1
                latest[history, column] = items[event]
                recency[history, column] = decayed * weights[event] if len(weights) else decayed
                totals[history, 0] += recency[history, column]
                decayed *= 1.0 if baskets[history] else decay
    return latest, recency, totals


@compiled
def candidate_and_history_stats(
    item_stats: Floats, items: Rows, recency: Floats, rows: Rows
) -> tuple[Floats, Floats]:
    """Return the item statistics of each candidate, and their weighted mean over each history.

    The first argument is [items, stats], and its last row stands for any later item. `items` and
    `recency` are the histories, [requests, width], and `rows` is [requests, candidates]. The
    results are [stats, requests, candidates] and [stats, requests, 1].
    """
    last_row = len(item_stats) - 1
    stat_count = item_stats.shape[1]
    candidate_stats = np.empty((stat_count, len(rows), rows.shape[1]), np.float32)
    history_means = np.zeros((stat_count, len(rows), 1), np.float32)
    for request in range(len(rows)):
        total = max(recency[request].sum(), 1)
        for column, item in enumerate(items[request]):
            if item < 0:
                continue
            for stat in range(stat_count):
                value = item_stats[min(item, last_row), stat]
                history_means[stat, request, 0] += value * recency[request, column] / total
        for column, row in enumerate(rows[request]):
            for stat in range(stat_count):
                candidate_stats[stat, request, column] = item_stats[min(row, last_row), stat]
    return candidate_stats, history_means
