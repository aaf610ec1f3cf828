"""What the counted paths share."""

import numpy as np
from scipy import sparse

from nextpick.data.arrays import Array, Floats, Ints
from nextpick.data.events import DAY, EventLog


def log_counts(log: EventLog) -> Floats:
    return np.log1p(np.bincount(log.items)).astype(np.float32)


def days_old(log: EventLog) -> Array:
    """Not from the very latest time: one mistyped year would make every other event ancient."""
    now = np.quantile(log.times, 0.999, method="lower") if len(log) else 0
    return np.asarray((now - log.times).clip(min=0) / DAY)


def pairs_of(log: EventLog) -> tuple[Ints, Floats]:
    """For each user and item that have met: their latest event, and their greatest weight."""
    pairs = (log.users.astype(np.int64) << 32 | log.items)[::-1]
    _, firsts, places = np.unique(pairs, return_index=True, return_inverse=True)
    weights = np.zeros(len(firsts), np.float32)
    np.maximum.at(weights, places, log.weights[::-1])
    return len(log) - 1 - firsts, weights


def neighbour_lists(matrix: sparse.csr_matrix, table: str = "") -> dict[str, Array]:
    """A matrix of items by items, as a NeighbourPath reads it."""
    return {
        f"{table}offsets": matrix.indptr.astype(np.int64),
        f"{table}neighbours": matrix.indices.astype(np.int32),
        f"{table}weights": matrix.data.astype(np.float32),
    }
