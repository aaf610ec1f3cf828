"""Scoring candidates: by their vectors, and by the ranker."""

import math

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Rows
from nextpick.kernels import compiled, compiled_fastmath

RANKER_BATCH_SIZE = 256


@compiled_fastmath
def dot_products(vectors: Floats, rows: Rows, queries: Floats) -> Floats:
    """Each request's query times the vectors of its rows. Equal vectors get equal scores."""
    scores = np.zeros(rows.shape, np.float32)
    for at in range(len(rows)):
        for place in range(rows.shape[1]):
            if rows[at, place] >= 0:
                row, total = np.uint32(rows[at, place]), np.float32(0)
                for axis in range(vectors.shape[1]):
                    total += vectors[row, axis] * queries[at, axis]
                scores[at, place] = total
    return scores


@compiled
def ranker_scores(
    features: Floats, weights: Floats, splits: Rows, thresholds: Floats, leaves: Floats
) -> Floats:
    """A linear score plus complete trees. `features` is [features, items].

    An item's place in a tree is kept as the first leaf below it. Each node in turn moves on those
    that are at it and go right, which the processor does for many items at once.
    """
    scores = np.zeros(features.shape[1], np.float32)
    places = np.empty(RANKER_BATCH_SIZE, np.uint32)
    for start in range(0, len(scores), RANKER_BATCH_SIZE):
        sums = scores[start : start + RANKER_BATCH_SIZE]
        for feature, weight in enumerate(weights):
            values = features[feature][start : start + RANKER_BATCH_SIZE]
            for item in range(len(sums)):
                sums[item] += weight * values[item]
        for tree in range(len(splits)):
            places[:], first, span = 0, 0, leaves.shape[1]
            for node, threshold in enumerate(thresholds[tree]):
                if threshold < np.inf:
                    values = features[splits[tree, node]][start : start + RANKER_BATCH_SIZE]
                    here, step = np.uint32(first), np.uint32(span // 2)
                    for item in range(len(sums)):
                        moves = (places[item] == here) & (values[item] > threshold)
                        places[item] += step if moves else np.uint32(0)
                first += span
                if first == leaves.shape[1]:
                    first, span = 0, span // 2
            for item in range(len(sums)):
                sums[item] += leaves[tree, places[item]]
    return scores


@compiled
def apply_ranker_scores(rows: Rows, fused: Array, logits: Floats, ranked: Bools) -> Array:
    """Where `ranked`, the first items get their softmax shares, on top of the last one's score.

    That keeps them above any items that follow.
    """
    scores = fused.copy()
    for at in range(len(rows)):
        size, top, total = 0, -np.inf, 0.0
        while ranked[at] and size < logits.shape[1] and rows[at, size] >= 0:
            size, top = size + 1, max(top, logits[at, size])
        for place in range(size):
            scores[at, place] = math.exp(logits[at, place] - top)
            total += scores[at, place]
        for place in range(size):
            scores[at, place] = scores[at, place] / total + fused[at, size - 1]
    return scores
