"""Statistics of an event log, shared by the recall paths that count events and train no network."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from nextpick.data.arrays import Array, Floats, Ints
from nextpick.data.events import DAY, EventLog
from nextpick.data.time_span import data_end
from nextpick_training.common.interactions import first_interaction_indices, first_interactions

EVENT_BATCH_SIZE = 250_000
"""Neighbours are computed for a block of items with about this many events, to bound memory."""

MIN_NEIGHBOURS = 4
NEIGHBOUR_SHRINK_FACTOR = 0.8
"""How much each attempt at fitting the neighbour lists into their limit shortens them."""


def log_user_counts(log: EventLog) -> Floats:
    """Return [items]: log(1 + the number of users who interacted with the item)."""
    user_counts = np.bincount(log.items[first_interactions(log)])
    return np.log1p(user_counts).astype(np.float32)


def event_age_days(log: EventLog) -> Array:
    """Return [events]: each event's age at the data's end. An event after the end has age 0."""
    return np.asarray((data_end(log) - log.times).clip(min=0) / DAY)


def latest_user_item_events(log: EventLog) -> tuple[Ints, Floats]:
    """Return, for each user-item pair in the log, its latest event's index and greatest weight."""
    events = np.arange(len(log))
    # A pair is identified by the index of its first event.
    first_events = first_interaction_indices(log)
    latest_events = np.zeros(len(log), np.int64)
    np.maximum.at(latest_events, first_events, events)
    max_weights = np.zeros(len(log), np.float32)
    np.maximum.at(max_weights, first_events, log.weights)
    is_first = first_events == events
    return latest_events[is_first], max_weights[is_first]


def build_neighbours_in_blocks(
    log: EventLog,
    find_neighbours: Callable[[Ints, int], sparse.csr_matrix],
    max_neighbours: int,
    max_entries: int,
) -> sparse.csr_matrix:
    """Build an [items, items] matrix of each item's best neighbours, a block of rows at a time.

    `find_neighbours(items, count)` returns those items' rows, each with its best `count` entries.
    If `max_neighbours` for every item would exceed `max_entries`, the rarer items get fewer.
    """
    event_counts = np.bincount(log.items)
    rarest_first = np.argsort(event_counts, kind="stable")
    sorted_counts = event_counts[rarest_first]
    limits = _neighbour_limits(sorted_counts, max_neighbours, max_entries)

    # A block ends when it has enough events, or where the limit changes.
    is_full = np.diff(np.cumsum(sorted_counts) // EVENT_BATCH_SIZE) != 0
    limit_changes = np.diff(limits) != 0
    block_starts = np.flatnonzero(is_full | limit_changes) + 1
    blocks = np.split(np.arange(len(rarest_first)), block_starts)

    parts = [find_neighbours(rarest_first[block], int(limits[block[0]])) for block in blocks]
    return sparse.vstack(parts, format="csr")[np.argsort(rarest_first)]


def to_neighbour_arrays(matrix: sparse.csr_matrix, prefix: str = "") -> dict[str, Array]:
    """Return an [items, items] matrix as the named arrays that a NeighbourPath reads."""
    return {
        f"{prefix}offsets": matrix.indptr.astype(np.int64),
        f"{prefix}neighbours": matrix.indices.astype(np.int32, copy=False),
        f"{prefix}weights": matrix.data.astype(np.float32, copy=False),
    }


def _neighbour_limits(event_counts: Ints, max_neighbours: int, max_entries: int) -> Ints:
    """Return how many neighbours each item may keep, so that all fit into `max_entries`.

    Reduced limits are about in proportion to the items' event counts. They are powers of two, so
    that many items share one and blocks stay large.
    """
    limits = np.full(len(event_counts), max_neighbours)
    capacity = max(max_entries, MIN_NEIGHBOURS * len(event_counts))
    neighbours_per_event = float(max_neighbours)
    while limits.sum() > capacity:
        neighbours_per_event *= NEIGHBOUR_SHRINK_FACTOR
        proportional = (neighbours_per_event * event_counts).clip(min=MIN_NEIGHBOURS)
        powers_of_two = 2 ** np.log2(proportional).astype(np.int64)
        limits = powers_of_two.clip(max=max_neighbours)
    return limits
