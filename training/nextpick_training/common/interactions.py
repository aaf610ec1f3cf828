"""When each user first met each item."""

import numpy as np

from nextpick.data.arrays import Bools, Ints, Rows
from nextpick.data.events import EventLog
from nextpick.kernels import compiled


def first_interactions(log: EventLog) -> Bools:
    """For each event, whether it is its user's first on that item."""
    return np.asarray(first_interaction_indices(log) == np.arange(len(log)))


def first_interaction_indices(log: EventLog) -> Ints:
    """For each event, its user's first on that item."""
    return _first_events(log.offsets, log.items, np.full(log.items.max(initial=0) + 1, -1))


@compiled
def _first_events(offsets: Ints, items: Rows, met: Ints) -> Ints:
    firsts = np.empty(len(items), np.int64)
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            if met[items[event]] < offsets[user]:
                met[items[event]] = event
            firsts[event] = met[items[event]]
    return firsts
