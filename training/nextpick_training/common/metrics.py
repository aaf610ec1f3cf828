"""How good one ranked list is."""

import numpy as np

from nextpick.data.arrays import Array
from nextpick_training.common.splits import HeldOutCase, case_weights

K = 10


def rank_discounts(length: int) -> Array:
    return np.asarray(1 / np.log2(np.arange(length) + 2))


def ndcg(hits: Array, targets: Array, k: int = K) -> Array:
    """`hits` is [lists, ranks], true where a target stands; `targets` counts each list's."""
    ideal = np.cumsum(rank_discounts(k))[np.minimum(targets, k) - 1]
    return np.asarray(hits[:, :k] @ rank_discounts(hits[:, :k].shape[1]) / ideal)


def list_metrics(hits: Array, targets: Array) -> dict[str, Array]:
    hits = hits[:, :K]
    return {
        f"hr@{K}": hits.any(axis=1),
        f"recall@{K}": hits.sum(axis=1) / targets,
        f"ndcg@{K}": ndcg(hits, targets),
        f"mrr@{K}": hits.any(axis=1) / (hits.argmax(axis=1) + 1),
    }


def build_hit_matrix(lists: list[Array], targets: list[Array], k: int = K) -> Array:
    hits = np.zeros((len(lists), k), bool)
    for row, (ranked, wanted) in enumerate(zip(lists, targets, strict=True)):
        hits[row, : len(ranked)] = (ranked[:k, None] == wanted).any(axis=1)
    return hits


def mean_ndcg(lists: list[Array], cases: list[HeldOutCase], k: int = K) -> float:
    targets = [case.targets for case in cases]
    scores = ndcg(build_hit_matrix(lists, targets, k), np.array(list(map(len, targets))), k)
    return float(scores @ case_weights(cases))
