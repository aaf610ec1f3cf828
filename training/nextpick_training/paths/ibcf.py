"""Each item's nearest neighbours, by the cosine between columns of the binary user-item matrix."""

from typing import Any

import numpy as np
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from nextpick.data.arrays import save_arrays
from nextpick.data.events import EventLog
from nextpick_training.job import Job

TIME_SHARE = 0.0


def cosine_neighbours(log: EventLog, neighbours: int, shrinkage: float = 0.0) -> sparse.csr_matrix:
    """Row `i` holds item `i`'s neighbours. Shrinkage is added to each item's count of users."""
    touched = sparse.csr_matrix((np.ones(len(log), np.float32), (log.users, log.items)))
    touched.data[:] = 1
    users = np.bincount(touched.indices, minlength=touched.shape[1])
    touched.data /= np.sqrt(users + shrinkage)[touched.indices].astype(np.float32)
    similar = sp_matmul_topn(touched.T.tocsr(), touched, top_n=neighbours + 1, sort=True).tocoo()
    other = similar.row != similar.col
    entries = (similar.data[other], (similar.row[other], similar.col[other]))
    return sparse.csr_matrix(entries, shape=similar.shape)


def fit(job: Job) -> dict[str, Any]:
    settings = job.settings.ibcf
    similar = cosine_neighbours(job.events, settings.neighbours, settings.shrinkage)
    save_arrays(
        job.folder,
        offsets=similar.indptr.astype(np.int64),
        neighbours=similar.indices.astype(np.int32),
        similarities=similar.data.astype(np.float32),
    )
    return {}
