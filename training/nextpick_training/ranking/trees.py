"""Boosted trees: grown by LightGBM, and kept as plain arrays so that serving does not need it."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.util.console import warn
from nextpick_training.common.budget import Budget

TREE_DEPTH = 5
INNER_NODES = 2**TREE_DEPTH - 1
TREE_SETTINGS = {
    "max_depth": TREE_DEPTH,
    "num_leaves": 20,
    "learning_rate": 0.08,
    "min_sum_hessian_in_leaf": 10,
    "lambda_l2": 20,
    "feature_fraction": 0.6,
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class TreeArrays(NamedTuple):
    """Complete binary trees for a TreeRanker: node n has the children 2n + 1 and 2n + 2."""

    splits: Rows  # [trees, inner nodes]: the feature that each node reads
    thresholds: Array  # [trees, inner nodes]: a greater value goes right
    leaves: Floats  # [trees, leaves]


def grow_trees(
    features: Floats,
    objective: Callable[[Array, object], tuple[Array, Array]],
    max_trees: int,
    budget: Budget,
    seed: int,
) -> TreeArrays:
    """Grow up to `max_trees` while time lasts, or none if LightGBM cannot be loaded.

    `features` is [candidates, features]. `objective` is a custom LightGBM objective: from the
    trees' scores so far, it gives the gradient and the Hessian for each candidate.
    """
    if not max_trees or budget.seconds_left <= 0:
        return booster_to_arrays(None)
    lightgbm = _import_lightgbm()
    if lightgbm is None:
        return booster_to_arrays(None)

    settings = TREE_SETTINGS | {"seed": seed % 2**31, "objective": "none"}
    unused_labels = np.zeros(len(features))  # The objective has the real ones.
    booster = lightgbm.Booster(settings, lightgbm.Dataset(features, unused_labels, params=settings))
    for _ in range(max_trees):
        if budget.seconds_left <= 0:
            break
        found_no_split = booster.update(fobj=objective)
        if found_no_split:
            break
    return booster_to_arrays(booster)


def booster_to_arrays(booster: Any) -> TreeArrays:
    """Return the trees of a LightGBM Booster as arrays. None gives no trees."""
    trees = [] if booster is None else booster.dump_model()["tree_info"]
    splits = np.zeros((len(trees), INNER_NODES), np.int32)
    thresholds = np.full(splits.shape, np.inf)
    values = np.zeros((len(trees), 2 * INNER_NODES + 1), np.float32)
    for row, tree in enumerate(trees):
        _write_subtree(tree["tree_structure"], splits[row], thresholds[row], values[row], index=0)
    leaves = np.ascontiguousarray(values[:, INNER_NODES:])
    return TreeArrays(splits, thresholds, leaves)


def _write_subtree(
    node: dict[str, Any], splits: Array, thresholds: Array, values: Array, index: int
) -> None:
    """Write a node of LightGBM's dump, and all below it, at `index` in one tree's arrays."""
    if "leaf_value" in node:
        # Below a leaf that is above the last level, the thresholds stay infinite. Every candidate
        # therefore goes left, down to the leaf that gets the value.
        while index < INNER_NODES:
            index = 2 * index + 1
        values[index] = node["leaf_value"]
        return
    splits[index] = node["split_feature"]
    thresholds[index] = node["threshold"]
    _write_subtree(node["left_child"], splits, thresholds, values, index=2 * index + 1)
    _write_subtree(node["right_child"], splits, thresholds, values, index=2 * index + 2)


@cache
def _import_lightgbm() -> ModuleType | None:
    """Return the lightgbm module, or warn once and return None if it cannot be loaded.

    Its wheels rely on the system for OpenMP, which macOS and slim Linux images lack.
    """
    try:
        import lightgbm
    except OSError:
        warn(
            "LightGBM cannot load OpenMP, so the ranker is linear only. "
            "Install it with `brew install libomp` or `apt-get install libgomp1`."
        )
        return None
    return lightgbm
