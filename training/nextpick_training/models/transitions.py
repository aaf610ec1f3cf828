"""Count how often one item follows another within a few steps."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from nextpick.data.arrays import Array, Ints, lengths_to_offsets, save_arrays
from nextpick.data.events import EventLog
from nextpick_training.common.context import FitContext
from nextpick_training.common.interactions import first_interaction_indices
from nextpick_training.sampling.counts import (
    build_neighbours_in_blocks,
    log_user_counts,
    to_neighbour_arrays,
)
from nextpick_training.trainer.search import Hyperparameters, fit_count_model

TIME_SHARE = 0.03
NEIGHBOURS, RANKER_NEIGHBOURS, MAX_DISTANCE = 500, 150, 15
MAX_FULL_LISTS = 50_000
"""A table has room for so many lists of full length."""

FORWARD_DISTANCES = np.arange(1, MAX_DISTANCE + 1, dtype=np.int32)
GRID = {
    "popularity": (0.0, -0.04, -0.15, -0.3, -0.45, 0.05),
    "decay": (0.7, 0.5, 0.8, 0.9, 0.97),
    "gain": (1.0, 0.1, 5.0, 25.0),
    "discount": (1.0, 0.5, 1.5),
    "backward": (0.0, 0.3, 1.0),
}
"""`gain` is the paper's items / τ. A pair `d` steps apart counts `1 / d ** discount`, and
`backward` times that in the other direction."""


def transition_counts(log: EventLog, discount: float, backward: float = 0.0) -> sparse.csr_matrix:
    """Row `a` holds the items that most often follow `a`."""
    steps = (
        np.concatenate((FORWARD_DISTANCES, -FORWARD_DISTANCES)) if backward else FORWARD_DISTANCES
    )
    weights = np.where(steps > 0, 1, backward) / np.abs(steps) ** discount
    return _pair_counts(log, steps, weights, NEIGHBOURS)


def _pair_counts(log: EventLog, steps: Array, weights: Array, most: int) -> sparse.csr_matrix:
    size, weights = int(log.items.max()) + 1, weights.astype(np.float32)
    # A user's events on one item share one vote, so that repeating a step adds nothing.
    firsts = first_interaction_indices(log)
    votes = (1 / np.bincount(firsts)[firsts]).astype(np.float32)
    by_item = sparse.csr_matrix((votes, (log.items, np.arange(len(log)))))

    def following(items: Ints, count: int) -> sparse.csr_matrix:
        own = by_item[items]
        events = own.indices
        followers = _followers(log, events, steps, weights)
        shape = len(items), len(events)
        own = sparse.csr_matrix((own.data, np.arange(len(events)), own.indptr), shape, np.float32)
        return sp_matmul_topn(own, sparse.csr_matrix(followers, (len(events), size)), top_n=count)

    return build_neighbours_in_blocks(log, following, most, most * MAX_FULL_LISTS)


def _followers(log: EventLog, events: Array, steps: Array, weights: Array) -> tuple[Array, ...]:
    """A row for each event, in CSR's terms: the other items at these steps from it."""
    others, users = events[:, None] + steps, log.users[events, None]
    near = (others >= log.offsets[users]) & (others < log.offsets[users + 1])
    if "weights" in log.extras:
        weights = weights * log.weights.take(others, mode="clip")
    others = log.items.take(others, mode="clip")
    near &= others != log.items[events, None]
    return (
        np.broadcast_to(weights, near.shape)[near],
        others[near],
        lengths_to_offsets(near.sum(axis=1)),
    )


def _ranker_tables(log: EventLog) -> dict[str, Array]:
    steps = {
        "next": FORWARD_DISTANCES[:1],
        "after": FORWARD_DISTANCES,
        "before": -FORWARD_DISTANCES,
    }
    counts = {
        name: _pair_counts(log, each, 1 / np.abs(each), RANKER_NEIGHBOURS)
        for name, each in steps.items()
    }
    both = counts["after"] + counts["before"]
    shares = both.multiply(1 / np.asarray(both.sum(axis=1)).clip(min=1e-9)).tocsr()
    tables = to_neighbour_arrays(shares, "onward_")
    for name, matrix in counts.items():
        tables |= to_neighbour_arrays(matrix.log1p(), f"{name}_")
    return tables


def fit(context: FitContext) -> dict[str, Any]:
    popularity = log_user_counts(context.events)
    save_arrays(context.folder, **_ranker_tables(context.events))

    @lru_cache(2)
    def counted(discount: float, backward: float) -> dict[str, Array]:
        return to_neighbour_arrays(transition_counts(context.events, discount, backward))

    def count(options: Hyperparameters) -> dict[str, Array]:
        lists = counted(options["discount"], options["backward"])
        weights = np.log1p(lists["weights"] * np.float32(options["gain"]))
        return lists | {"weights": weights, "prior": np.float32(options["popularity"]) * popularity}

    return fit_count_model(context, GRID, count)
