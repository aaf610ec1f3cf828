"""Reading histories that lie end to end: history `h` is `offsets[h]:offsets[h + 1]`."""

import numpy as np

from nextpick.data.arrays import Bools, Floats, Ints, Rows
from nextpick.data.events import NO_TIME, SECOND
from nextpick.kernels import EMPTY, compiled

GAP_EDGES = np.array([0, *(SECOND * 4**power for power in range(12))])


@compiled
def gap_buckets(times: Ints) -> Ints:
    """How long before each event the previous one was, on a log scale up to seven weeks."""
    buckets = np.zeros(len(times), np.int64)
    for at in range(1, len(times)):
        if times[at] != NO_TIME and times[at - 1] != NO_TIME:
            for edge in GAP_EDGES:
                buckets[at] += times[at] - times[at - 1] >= edge
    return buckets


@compiled
def last_items_and_gaps(offsets: Ints, items: Rows, times: Ints, width: int) -> tuple[Rows, Ints]:
    """The last items, unknown ones too, and their gaps' buckets. Padding comes first."""
    shape = len(offsets) - 1, width
    latest, gaps = np.full(shape, EMPTY, np.int32), np.zeros(shape, np.int64)
    for at in range(len(latest)):
        start, end = offsets[at], offsets[at + 1]
        length, buckets = (
            min(end - start, width),
            gap_buckets(times[max(end - width - 1, start) : end]),
        )
        for back in range(1, length + 1):
            latest[at, width - back], gaps[at, width - back] = items[end - back], buckets[-back]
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
    """The last known items, what each counts for its age and any weight, and the sums of that.

    Padding comes first. A history gives `reach` items at most. A basket gives all, undecayed.
    """
    shape = len(offsets) - 1, width
    latest, recency = np.full(shape, EMPTY, np.int32), np.zeros(shape, np.float32)
    totals = np.zeros((len(latest), 1), np.float32)
    for at in range(len(latest)):
        place, end, weight = width, 0 if baskets[at] else max(width - reach, 0), 1.0
        for event in range(offsets[at + 1] - 1, offsets[at] - 1, -1):
            if place == end:
                break
            if items[event] >= 0:
                place -= 1
                latest[at, place] = items[event]
                recency[at, place] = weight * weights[event] if len(weights) else weight
                totals[at, 0] += recency[at, place]
                weight *= 1.0 if baskets[at] else decay
    return latest, recency, totals


@compiled
def candidate_and_history_stats(
    figures: Floats, items: Rows, recency: Floats, rows: Rows
) -> tuple[Floats, Floats]:
    """[figures, requests, rows], and [figures, requests, 1]: the items' weighted mean.

    `figures` has a row for each item, and the last stands for any later one.
    """
    last, kinds = len(figures) - 1, figures.shape[1]
    own = np.empty((kinds, len(rows), rows.shape[1]), np.float32)
    usual = np.zeros((kinds, len(rows), 1), np.float32)
    for at in range(len(rows)):
        total = max(recency[at].sum(), 1)
        for place, item in enumerate(items[at]):
            for kind in range(kinds if item >= 0 else 0):
                usual[kind, at, 0] += figures[min(item, last), kind] * recency[at, place] / total
        for place, row in enumerate(rows[at]):
            for kind in range(kinds):
                own[kind, at, place] = figures[min(row, last), kind]
    return own, usual
