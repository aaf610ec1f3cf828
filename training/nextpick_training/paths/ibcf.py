"""Each item's nearest neighbours, by the cosine between columns of the user-item matrix."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from nextpick.data.arrays import Array
from nextpick.data.events import EventLog
from nextpick_training.job import Job
from nextpick_training.learning.counts import neighbour_lists, pairs_of
from nextpick_training.tuning.options import fit_counted

TIME_SHARE = 0.02
GRID = {
    "decay": (1.0, 0.95, 0.85, 0.7, 0.4),
    "neighbours": (100, 30, 400),
    "shrinkage": (0.0, 10.0, 100.0),
}


def cosine_neighbours(log: EventLog, neighbours: int, shrinkage: float = 0.0) -> sparse.csr_matrix:
    """Row `i` holds item `i`'s neighbours. Shrinkage is added to each item's count of users."""
    events, weights = pairs_of(log)
    touched = sparse.csr_matrix((weights, (log.users[events], log.items[events])))
    users = np.bincount(touched.indices, touched.data**2)
    touched.data /= np.sqrt(users + shrinkage)[touched.indices].astype(np.float32)
    similar = sp_matmul_topn(touched.T.tocsr(), touched, top_n=neighbours + 1, sort=True).tocoo()
    other = similar.row != similar.col
    entries = (similar.data[other], (similar.row[other], similar.col[other]))
    return sparse.csr_matrix(entries, shape=similar.shape)


def fit(job: Job) -> dict[str, Any]:
    @lru_cache(2)
    def count(neighbours: int, shrinkage: float) -> dict[str, Array]:
        return neighbour_lists(cosine_neighbours(job.events, neighbours, shrinkage))

    given = {name: (value,) for name, value in job.settings.ibcf if value is not None}
    return fit_counted(job, GRID | given, lambda o: count(int(o["neighbours"]), o["shrinkage"]))
