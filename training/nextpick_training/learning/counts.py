"""What the counted paths share."""

import numpy as np
from scipy import sparse

from nextpick.data.arrays import Array, Floats
from nextpick.data.events import EventLog


def log_counts(log: EventLog) -> Floats:
    return np.log1p(np.bincount(log.items)).astype(np.float32)


def neighbour_lists(matrix: sparse.csr_matrix, table: str = "") -> dict[str, Array]:
    """A matrix of items by items, as a NeighbourPath reads it."""
    return {
        f"{table}offsets": matrix.indptr.astype(np.int64),
        f"{table}neighbours": matrix.indices.astype(np.int32),
        f"{table}weights": matrix.data.astype(np.float32),
    }
