"""What the counted paths share."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from nextpick.data.arrays import Array, Floats, Ints
from nextpick.data.events import DAY, EventLog
from nextpick.data.time_span import data_end
from nextpick_training.common.interactions import first_interaction_indices, first_interactions

EVENT_BATCH_SIZE = 250_000
MIN_NEIGHBOURS = 4


def log_user_counts(log: EventLog) -> Floats:
    """The logarithm of one more than each item's number of users."""
    return np.log1p(np.bincount(log.items[first_interactions(log)])).astype(np.float32)


def event_age_days(log: EventLog) -> Array:
    """Each event's age at the data's end. An event after the end is as new as one at the end."""
    return np.asarray((data_end(log) - log.times).clip(min=0) / DAY)


def latest_user_item_events(log: EventLog) -> tuple[Ints, Floats]:
    """For each user and item that have met: their latest event, and their greatest weight."""
    firsts = first_interaction_indices(log)
    latest, weights = np.zeros(len(log), np.int64), np.zeros(len(log), np.float32)
    np.maximum.at(latest, firsts, np.arange(len(log)))
    np.maximum.at(weights, firsts, log.weights)
    leading = firsts == np.arange(len(log))
    return latest[leading], weights[leading]


def build_neighbours_in_blocks(
    log: EventLog, neighbours: Callable[[Ints, int], sparse.csr_matrix], most: int, entries: int
) -> sparse.csr_matrix:
    """A matrix of items by items, from a function that gives some items' best few neighbours.

    If `most` for each would be over `entries` in all, the rarer items get fewer.
    """
    counts = np.bincount(log.items)
    order = np.argsort(counts, kind="stable")
    allowed = _allowances(counts[order], most, entries)
    ends = np.diff(np.cumsum(counts[order]) // EVENT_BATCH_SIZE) | np.diff(allowed)
    blocks = np.split(np.arange(len(order)), np.flatnonzero(ends) + 1)
    parts = [neighbours(order[block], int(allowed[block[0]])) for block in blocks]
    return sparse.vstack(parts, "csr")[np.argsort(order)]


def _allowances(counts: Ints, most: int, entries: int) -> Ints:
    """About in proportion to the counts, in powers of two so that blocks stay large."""
    allowed, each = np.full(len(counts), most), float(most)
    while allowed.sum() > max(entries, MIN_NEIGHBOURS * len(counts)):
        each *= 0.8
        doubled = 2 ** np.log2((each * counts).clip(MIN_NEIGHBOURS)).astype(np.int64)
        allowed = doubled.clip(max=most)
    return allowed


def to_neighbour_arrays(matrix: sparse.csr_matrix, table: str = "") -> dict[str, Array]:
    """A matrix of items by items, as a NeighbourPath reads it."""
    return {
        f"{table}offsets": matrix.indptr.astype(np.int64),
        f"{table}neighbours": matrix.indices.astype(np.int32, copy=False),
        f"{table}weights": matrix.data.astype(np.float32, copy=False),
    }
