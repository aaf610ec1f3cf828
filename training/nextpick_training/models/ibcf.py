"""Fitting the `ibcf` path: item-based collaborative filtering.

Two items are as similar as the cosine between their columns of the user-item matrix.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from nextpick.data.arrays import Array, Ints
from nextpick.data.events import EventLog
from nextpick.recall.paths.ibcf import IbcfSettings
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import (
    build_neighbours_in_blocks,
    latest_user_item_events,
    to_neighbour_arrays,
)
from nextpick_training.trainer.search import Hyperparameters, fit_count_model

TIME_SHARE = 0.02
MAX_ENTRIES = 20_000_000
"""The limit on the neighbours of all the items together."""
MAX_USER_EVENTS = 5000
"""A user's cost is the square of their number of events, so only this many of the latest count."""

GRID = {
    "decay": (1.0, 0.95, 0.85, 0.7, 0.4),
    "neighbours": (100, 30, 400),
    "shrinkage": (0.0, 10.0, 100.0),
}


def fit(context: FitContext) -> dict[str, Any]:
    """Save each item's nearest neighbours, and tune the options that the settings leave open."""

    # `decay` is applied only in serving, so trying its values needs no new neighbours.
    @lru_cache(maxsize=2)
    def neighbour_arrays(neighbours: int, shrinkage: float) -> dict[str, Array]:
        return to_neighbour_arrays(cosine_neighbours(context.events, neighbours, shrinkage))

    def build_arrays(options: Hyperparameters) -> dict[str, Array]:
        return neighbour_arrays(int(options["neighbours"]), options["shrinkage"])

    settings = context.path_settings(IbcfSettings)
    fixed = {name: (value,) for name, value in settings if value is not None}
    return fit_count_model(context, GRID | fixed, build_arrays)


def cosine_neighbours(log: EventLog, neighbours: int, shrinkage: float = 0.0) -> sparse.csr_matrix:
    """Return [items, items], in which row `i` holds the cosines of item `i`'s nearest neighbours.

    `shrinkage` is added to each item's count of users, which lowers the cosines of rare items.
    """
    user_items = _build_user_item_matrix(log)
    squared_norms = np.bincount(user_items.indices, weights=user_items.data**2)
    norms = np.sqrt(squared_norms + shrinkage)
    user_items.data /= norms[user_items.indices].astype(np.float32)
    item_users = user_items.T.tocsr()

    def find_neighbours(items: Ints, count: int) -> sparse.csr_matrix:
        # Take one more, since each item finds itself, and then take those entries out.
        cosines = sp_matmul_topn(item_users[items], user_items, top_n=count + 1)
        entry_items = items.repeat(np.diff(cosines.indptr))
        cosines.data[cosines.indices == entry_items] = 0
        cosines.eliminate_zeros()
        return cosines

    return build_neighbours_in_blocks(log, find_neighbours, neighbours, MAX_ENTRIES)


def _build_user_item_matrix(log: EventLog) -> sparse.csr_matrix:
    """Return [users, items]: the greatest weight of each user's events on each item."""
    events, weights = latest_user_item_events(log)
    history_ends = log.offsets[1:][log.users[events]]
    is_recent = history_ends - events <= MAX_USER_EVENTS
    events = events[is_recent]
    coordinates = (log.users[events], log.items[events])
    shape = (log.user_count, log.items.max() + 1)
    return sparse.csr_matrix((weights[is_recent], coordinates), shape=shape)
