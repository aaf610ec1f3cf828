"""Ranking metrics: hit rate, recall, NDCG and MRR.

They are computed from a hit matrix, [lists, ranks], which is true where a list has a target.
"""

import numpy as np

from nextpick.data.arrays import Array
from nextpick_training.common.splits import HeldOutCase, case_weights

K = 10
"""The list length at which metrics are reported."""


def build_hit_matrix(lists: list[Array], targets: list[Array], k: int = K) -> Array:
    """Return [lists, k]: whether the item at each rank is one of that list's targets."""
    hits = np.zeros((len(lists), k), bool)
    for row, (ranked, list_targets) in enumerate(zip(lists, targets, strict=True)):
        hits[row, : len(ranked)] = (ranked[:k, None] == list_targets).any(axis=1)
    return hits


def rank_discounts(length: int) -> Array:
    """Return [length]: DCG's weight for each rank, 1 / log2(rank + 1), counting from rank 1."""
    return np.asarray(1 / np.log2(np.arange(length) + 2))


def ndcg(hits: Array, targets: Array, k: int = K) -> Array:
    """Return each list's NDCG@k. `targets` is [lists]: how many targets each list has."""
    top_hits = hits[:, :k]
    dcg = top_hits @ rank_discounts(top_hits.shape[1])
    ideal_dcg = np.cumsum(rank_discounts(k))[np.minimum(targets, k) - 1]
    return np.asarray(dcg / ideal_dcg)


def list_metrics(hits: Array, targets: Array) -> dict[str, Array]:
    """Return each metric at K for each list. `targets` is [lists]: how many targets each has."""
    hits = hits[:, :K]
    has_hit = hits.any(axis=1)
    first_hit_ranks = hits.argmax(axis=1) + 1
    return {
        f"hr@{K}": has_hit,
        f"recall@{K}": hits.sum(axis=1) / targets,
        f"ndcg@{K}": ndcg(hits, targets),
        f"mrr@{K}": has_hit / first_hit_ranks,
    }


def mean_ndcg(lists: list[Array], cases: list[HeldOutCase], k: int = K) -> float:
    """Return the NDCG@k of one list for each case, averaged so that every user counts equally."""
    targets = [case.targets for case in cases]
    target_counts = np.array([len(case.targets) for case in cases])
    scores = ndcg(build_hit_matrix(lists, targets, k), target_counts, k)
    return float(scores @ case_weights(cases))
