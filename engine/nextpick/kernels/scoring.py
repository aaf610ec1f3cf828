"""Kernels that score candidates, by their vectors and by the ranker."""

import math

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Rows
from nextpick.kernels import compiled, compiled_fastmath

RANKER_BATCH_SIZE = 256


@compiled_fastmath
def dot_products(vectors: Floats, rows: Rows, queries: Floats) -> Floats:
    """Return the dot product of each request's query with the vector of each of its candidates.

    `vectors` is [items, dimensions] and `queries` is [requests, dimensions]. `rows` and the result
    are [requests, candidates]. Padding scores 0, and equal vectors get exactly equal scores.
    """
    scores = np.zeros(rows.shape, np.float32)
    for request in range(len(rows)):
        for column in range(rows.shape[1]):
            if rows[request, column] >= 0:
                row = np.uint32(rows[request, column])
                total = np.float32(0)
                for axis in range(vectors.shape[1]):
                    total += vectors[row, axis] * queries[request, axis]
                scores[request, column] = total
    return scores


@compiled
def tree_scores(
    features: Floats, weights: Floats, splits: Rows, thresholds: Floats, leaves: Floats
) -> Floats:
    """Score items with a linear model plus a sum of complete binary trees.

    `features` is [features, items], `weights` is [features], and the result is [items]. `splits`
    and `thresholds` are [trees, nodes], in breadth-first order, and `leaves` is [trees, leaves].

    An item's current node is kept as the index of the first leaf below that node. Each node in
    turn moves the items that are at it and go right, which the processor does for many at once.
    """
    scores = np.zeros(features.shape[1], np.float32)
    item_leaves = np.empty(RANKER_BATCH_SIZE, np.uint32)
    for start in range(0, len(scores), RANKER_BATCH_SIZE):
        sums = scores[start : start + RANKER_BATCH_SIZE]
        for feature, weight in enumerate(weights):
            values = features[feature][start : start + RANKER_BATCH_SIZE]
            for item in range(len(sums)):
                sums[item] += weight * values[item]
        for tree in range(len(splits)):
            item_leaves[:] = 0
            # The leaves below the current node are `first_leaf:first_leaf + span`.
            first_leaf = 0
            span = leaves.shape[1]
            for node, threshold in enumerate(thresholds[tree]):
                if threshold < np.inf:
                    values = features[splits[tree, node]][start : start + RANKER_BATCH_SIZE]
                    node_leaf = np.uint32(first_leaf)
                    step = np.uint32(span // 2)
                    for item in range(len(sums)):
                        goes_right = (item_leaves[item] == node_leaf) & (values[item] > threshold)
                        item_leaves[item] += step if goes_right else np.uint32(0)
                first_leaf += span
                if first_leaf == leaves.shape[1]:  # The next node begins a new level.
                    first_leaf = 0
                    span = span // 2
            for item in range(len(sums)):
                sums[item] += leaves[tree, item_leaves[item]]
    return scores


@compiled_fastmath
def network_scores(
    features: Floats, bounds: Floats, weights: Floats, biases: Floats, output_weights: Floats
) -> Floats:
    """Score items with a network that has one hidden layer of rectified linear units.

    `features` is [features, items], and the result is [items]. Each feature is first clipped to
    its `bounds`, [2, features]. `weights` is [features, units], and the other two are [units].
    """
    feature_count, item_count = features.shape
    scores = np.empty(item_count, np.float32)
    inputs = np.empty(feature_count, np.float32)
    units = np.empty(len(biases), np.float32)
    grouped_count = feature_count - feature_count % 4
    for item in range(item_count):
        for feature in range(feature_count):
            value = features[feature, item]
            inputs[feature] = min(max(value, bounds[0, feature]), bounds[1, feature])
        for unit in range(len(units)):
            units[unit] = biases[unit]
        # Taking four features at a time saves most of the reads and writes of the units.
        for first in range(0, grouped_count, 4):
            a, b, c, d = inputs[first], inputs[first + 1], inputs[first + 2], inputs[first + 3]
            group = weights[first : first + 4]
            for unit in range(len(units)):
                pair = a * group[0, unit] + b * group[1, unit]
                units[unit] += pair + c * group[2, unit] + d * group[3, unit]
        for feature in range(grouped_count, feature_count):
            for unit in range(len(units)):
                units[unit] += inputs[feature] * weights[feature, unit]
        total = np.float32(0)
        for unit in range(len(units)):
            total += max(units[unit], np.float32(0)) * output_weights[unit]
        scores[item] = total
    return scores


@compiled
def apply_ranker_scores(rows: Rows, fused: Array, logits: Floats, ranked: Bools) -> Array:
    """Return the fused scores, with the ranker's scores in place of the first ones.

    `rows`, `fused` and the result are [requests, candidates]. `logits` covers the first candidates
    of each request, and `ranked` marks the requests that use it. A ranked item gets its softmax
    probability plus the last ranked item's fused score, which keeps it above the items that follow.
    """
    scores = fused.copy()
    for request in range(len(rows)):
        size = 0
        max_logit = -np.inf
        total = 0.0
        while ranked[request] and size < logits.shape[1] and rows[request, size] >= 0:
            max_logit = max(max_logit, logits[request, size])
            size += 1
        for column in range(size):
            scores[request, column] = math.exp(logits[request, column] - max_logit)
            total += scores[request, column]
        for column in range(size):
            scores[request, column] = scores[request, column] / total + fused[request, size - 1]
    return scores
