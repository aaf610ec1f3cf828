"""Boosted trees: grown by LightGBM, and kept as plain arrays so that serving does not need it."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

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

TreeArrays = tuple[Rows, Array, Floats]
"""The splits, thresholds and leaves of a Ranker."""


def grow_trees(
    rows: Floats,
    derivatives: Callable[[Array, object], tuple[Array, Array]],
    count: int,
    budget: Budget,
    seed: int,
) -> TreeArrays:
    if not count or budget.seconds_left <= 0 or (lightgbm := _lightgbm()) is None:
        return booster_to_arrays(None)
    settings = TREE_SETTINGS | {"seed": seed % 2**31, "objective": "none"}
    booster = lightgbm.Booster(
        settings, lightgbm.Dataset(rows, np.zeros(len(rows)), params=settings)
    )
    for _ in range(count):
        if budget.seconds_left <= 0 or booster.update(fobj=derivatives):
            break
    return booster_to_arrays(booster)


@cache
def _lightgbm() -> ModuleType | None:
    """Its wheels rely on the system for OpenMP, which macOS and slim Linux images lack."""
    try:
        import lightgbm
    except OSError:
        warn(
            "LightGBM cannot load OpenMP, so the ranker is linear only. "
            "Install it with `brew install libomp` or `apt-get install libgomp1`."
        )
        return None
    return lightgbm


def booster_to_arrays(booster: Any) -> TreeArrays:
    trees = [] if booster is None else booster.dump_model()["tree_info"]
    splits = np.zeros((len(trees), INNER_NODES), np.int32)
    thresholds = np.full(splits.shape, np.inf)
    values = np.zeros((len(trees), 2 * INNER_NODES + 1), np.float32)
    for place, tree in enumerate(trees):
        _lay_out(tree["tree_structure"], 0, splits[place], thresholds[place], values[place])
    return splits, thresholds, np.ascontiguousarray(values[:, INNER_NODES:])


def _lay_out(
    node: dict[str, Any], at: int, splits: Array, thresholds: Array, values: Array
) -> None:
    """A leaf above the last level keeps its infinite thresholds, and so always goes left."""
    if "leaf_value" in node:
        while at < INNER_NODES:
            at = 2 * at + 1
        values[at] = node["leaf_value"]
        return
    splits[at], thresholds[at] = node["split_feature"], node["threshold"]
    _lay_out(node["left_child"], 2 * at + 1, splits, thresholds, values)
    _lay_out(node["right_child"], 2 * at + 2, splits, thresholds, values)
