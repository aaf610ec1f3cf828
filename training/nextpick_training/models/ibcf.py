"""Each item's nearest neighbours, by the cosine between columns of the user-item matrix."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from nextpick.data.arrays import Array, Ints
from nextpick.data.events import EventLog
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import (
    build_neighbours_in_blocks,
    latest_user_item_events,
    to_neighbour_arrays,
)
from nextpick_training.trainer.search import fit_count_model

TIME_SHARE = 0.02
MAX_ENTRIES = 20_000_000
MAX_USER_EVENTS = 5000
"""A user costs the square of their events, so only their latest count."""

GRID = {
    "decay": (1.0, 0.95, 0.85, 0.7, 0.4),
    "neighbours": (100, 30, 400),
    "shrinkage": (0.0, 10.0, 100.0),
}


def cosine_neighbours(log: EventLog, neighbours: int, shrinkage: float = 0.0) -> sparse.csr_matrix:
    """Row `i` holds item `i`'s neighbours. Shrinkage is added to each item's count of users."""
    events, weights = latest_user_item_events(log)
    kept = (log.offsets[1:][log.users[events]] - events) <= MAX_USER_EVENTS
    events, weights, shape = events[kept], weights[kept], (log.user_count, log.items.max() + 1)
    touched = sparse.csr_matrix((weights, (log.users[events], log.items[events])), shape)
    users = np.bincount(touched.indices, touched.data**2)
    touched.data /= np.sqrt(users + shrinkage)[touched.indices].astype(np.float32)
    by_item = touched.T.tocsr()

    def nearest(items: Ints, count: int) -> sparse.csr_matrix:
        similar = sp_matmul_topn(by_item[items], touched, top_n=count + 1)
        similar.data[similar.indices == items.repeat(np.diff(similar.indptr))] = 0
        similar.eliminate_zeros()
        return similar

    return build_neighbours_in_blocks(log, nearest, neighbours, MAX_ENTRIES)


def fit(context: FitContext) -> dict[str, Any]:
    @lru_cache(2)
    def count(neighbours: int, shrinkage: float) -> dict[str, Array]:
        return to_neighbour_arrays(cosine_neighbours(context.events, neighbours, shrinkage))

    given = {name: (value,) for name, value in context.settings.ibcf if value is not None}
    return fit_count_model(
        context, GRID | given, lambda o: count(int(o["neighbours"]), o["shrinkage"])
    )
