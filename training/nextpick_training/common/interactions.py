"""Finding each user's first interaction with each item, to tell new items from repeats."""

import numpy as np

from nextpick.data.arrays import Bools, Ints, Rows
from nextpick.data.events import EventLog
from nextpick.kernels import compiled


def first_interactions(log: EventLog) -> Bools:
    """Return, for each event, whether it is its user's first on that item."""
    return np.asarray(first_interaction_indices(log) == np.arange(len(log)))


def first_interaction_indices(log: EventLog) -> Ints:
    """Return, for each event, the index of its user's first event on that item."""
    item_count = log.items.max(initial=0) + 1
    return _first_events(log.offsets, log.items, np.full(item_count, -1))


@compiled
def _first_events(offsets: Ints, items: Rows, first_by_item: Ints) -> Ints:
    """Scan the users in turn. `first_by_item` is [items] of working space, filled with -1."""
    first_events = np.empty(len(items), np.int64)
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            item = items[event]
            # An entry from before this user's events is an earlier user's, so none needs clearing.
            if first_by_item[item] < offsets[user]:
                first_by_item[item] = event
            first_events[event] = first_by_item[item]
    return first_events
