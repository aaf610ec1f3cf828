"""Fitting the `transitions` path: count how often one item follows another within a few steps."""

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
NEIGHBOURS = 500
RANKER_NEIGHBOURS = 150
MAX_FULL_LISTS = 50_000
"""A table has room for this many neighbour lists of full length. Beyond that, lists get shorter."""

MAX_DISTANCE = 15
"""Two events make a pair if they are at most this many steps apart in a user's history."""
FORWARD_DISTANCES = np.arange(1, MAX_DISTANCE + 1, dtype=np.int32)

GRID = {
    "popularity": (0.0, -0.04, -0.15, -0.3, -0.45, 0.05),
    "decay": (0.7, 0.5, 0.8, 0.9, 0.97),
    "gain": (1.0, 0.1, 5.0, 25.0),
    "discount": (1.0, 0.5, 1.5),
    "backward": (0.0, 0.3, 1.0),
}
"""A pair `d` steps apart counts `1 / d ** discount`, and `backward` times that in the other
direction. A neighbour's weight is `log(1 + gain * count)`, where `gain` stands for the number of
items over a smoothing constant τ."""


def fit(context: FitContext) -> dict[str, Any]:
    """Save the items that follow each item and the ranker's tables, and tune the options."""
    popularity = log_user_counts(context.events)
    save_arrays(context.folder, **_build_ranker_tables(context.events))

    # Only these two options need the pairs to be counted again.
    @lru_cache(maxsize=2)
    def count_arrays(discount: float, backward: float) -> dict[str, Array]:
        return to_neighbour_arrays(transition_counts(context.events, discount, backward))

    def build_arrays(options: Hyperparameters) -> dict[str, Array]:
        counts = count_arrays(options["discount"], options["backward"])
        weights = np.log1p(counts["weights"] * np.float32(options["gain"]))
        prior = np.float32(options["popularity"]) * popularity
        return counts | {"weights": weights, "prior": prior}

    return fit_count_model(context, GRID, build_arrays)


def transition_counts(log: EventLog, discount: float, backward: float = 0.0) -> sparse.csr_matrix:
    """Return [items, items], in which row `a` counts the items that most often follow `a`."""
    distances = FORWARD_DISTANCES
    if backward:
        distances = np.concatenate((FORWARD_DISTANCES, -FORWARD_DISTANCES))
    direction_weights = np.where(distances > 0, 1, backward)
    distance_weights = direction_weights / np.abs(distances) ** discount
    return _count_pairs(log, distances, distance_weights, NEIGHBOURS)


def _build_ranker_tables(log: EventLog) -> dict[str, Array]:
    """Return the neighbour tables from which the path computes features for the ranker.

    `next`, `after` and `before` keep the directions apart. `onward` has each neighbour's share of
    an item's pairs in both directions, for a second hop from the best candidates.
    """
    distances_by_table = {
        "next": FORWARD_DISTANCES[:1],
        "after": FORWARD_DISTANCES,
        "before": -FORWARD_DISTANCES,
    }
    counts = {
        name: _count_pairs(log, distances, 1 / np.abs(distances), RANKER_NEIGHBOURS)
        for name, distances in distances_by_table.items()
    }
    both_directions = counts["after"] + counts["before"]
    row_totals = np.asarray(both_directions.sum(axis=1)).clip(min=1e-9)
    shares = both_directions.multiply(1 / row_totals).tocsr()

    tables = to_neighbour_arrays(shares, prefix="onward_")
    for name, matrix in counts.items():
        tables |= to_neighbour_arrays(matrix.log1p(), prefix=f"{name}_")
    return tables


def _count_pairs(
    log: EventLog, distances: Array, distance_weights: Array, max_neighbours: int
) -> sparse.csr_matrix:
    """Return [items, items]: the greatest weighted counts of the items at these distances.

    The counts are the product of two matrices: [items, events], which has each item's events, and
    [events, items], which has the items near each event.
    """
    item_count = int(log.items.max()) + 1
    distance_weights = distance_weights.astype(np.float32)
    # A user's events on one item share one vote, so that repeating a step adds nothing.
    first_events = first_interaction_indices(log)
    votes = (1 / np.bincount(first_events)[first_events]).astype(np.float32)
    item_events = sparse.csr_matrix((votes, (log.items, np.arange(len(log)))))

    def find_neighbours(items: Ints, count: int) -> sparse.csr_matrix:
        block = item_events[items]
        events = block.indices
        nearby = _nearby_items(log, events, distances, distance_weights, item_count)
        # Number the block's columns from 0, to match the rows of `nearby`.
        block = sparse.csr_matrix(
            (block.data, np.arange(len(events)), block.indptr),
            shape=(len(items), len(events)),
            dtype=np.float32,
        )
        return sp_matmul_topn(block, nearby, top_n=count)

    max_entries = max_neighbours * MAX_FULL_LISTS
    return build_neighbours_in_blocks(log, find_neighbours, max_neighbours, max_entries)


def _nearby_items(
    log: EventLog, events: Array, distances: Array, distance_weights: Array, item_count: int
) -> sparse.csr_matrix:
    """Return [events, items]: the weights of the other items at these distances from each event."""
    nearby_events = events[:, None] + distances  # [events, distances]
    users = log.users[events, None]
    same_user = (nearby_events >= log.offsets[users]) & (nearby_events < log.offsets[users + 1])
    items = log.items.take(nearby_events, mode="clip")
    is_pair = same_user & (items != log.items[events, None])

    weights = distance_weights
    if "weights" in log.extras:
        weights = weights * log.weights.take(nearby_events, mode="clip")
    weights = np.broadcast_to(weights, is_pair.shape)
    offsets = lengths_to_offsets(is_pair.sum(axis=1))
    return sparse.csr_matrix(
        (weights[is_pair], items[is_pair], offsets), shape=(len(events), item_count)
    )
