"""Computes each test user's metrics from the recommended lists.

`lists` is always a [cases, K] array of item rows, padded with NO_ITEM. A user's value is the mean
over their cases, and NaN stands for a value that a user does not have.
"""

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick_training.common.metrics import K, list_metrics
from nextpick_training.evaluation.holdout import HEAD_SHARE, Holdout
from nextpick_training.evaluation.scorer import NO_ITEM

HR = f"hr@{K}"
RECALL = f"recall@{K}"
NDCG = f"ndcg@{K}"
MRR = f"mrr@{K}"
COVERAGE = f"coverage@{K}"
NOVELTY = f"novelty@{K}"
LONG_TAIL = f"long_tail@{K}"


def accuracy_by_user(
    holdout: Holdout, lists: Rows, target_mask: Bools | None = None
) -> dict[str, Array]:
    """Return hit rate, recall, NDCG and MRR, each as a [users] array.

    With a [targets] `target_mask`, only the marked targets count, and only the cases and users
    that have one.
    """
    targets = holdout.targets
    target_cases = holdout.target_cases
    if target_mask is not None:
        targets = targets[target_mask]
        target_cases = target_cases[target_mask]

    cases, case_of_target, target_counts = np.unique(
        target_cases, return_inverse=True, return_counts=True
    )
    hit_targets, hit_ranks = np.nonzero(lists[target_cases] == targets[:, None])
    hits = np.zeros((len(cases), K), bool)
    hits[case_of_target[hit_targets], hit_ranks] = True
    return _average_by_user(holdout.case_users[cases], list_metrics(hits, target_counts))


def novelty_by_user(holdout: Holdout, lists: Rows) -> dict[str, Array]:
    """Return novelty and the long tail's share of the listed items, each as a [users] array.

    Novelty is the mean self-information of the listed items, in bits.
    """
    counts = holdout.item_event_counts
    # Adding one to each count gives an item without events a finite self-information.
    self_information = -np.log2((counts + 1) / (counts.sum() + holdout.catalogue_size))
    is_long_tail = holdout.popularity_quantile >= HEAD_SHARE
    case_metrics = {
        NOVELTY: _average_by_list(self_information, lists),
        LONG_TAIL: _average_by_list(is_long_tail, lists),
    }
    return _average_by_user(holdout.case_users, case_metrics)


def catalogue_coverage(holdout: Holdout, lists: Rows) -> float:
    """Return the share of the catalogue that appears in at least one list."""
    listed_items = np.unique(lists[lists != NO_ITEM])
    return int(holdout.is_in_catalogue[listed_items].sum()) / holdout.catalogue_size


def divide_or_nan(totals: Array, counts: Array) -> Array:
    """Divide elementwise, giving NaN without a warning where the count is zero."""
    return np.asarray(totals / np.where(counts > 0, counts, np.nan))


def mean_ignoring_nan(values: Array, weights: Array | None = None) -> Array:
    """Average over the first axis, with optional weights along it.

    Unlike `np.nanmean`, it does not warn when all are NaN.
    """
    if weights is None:
        weights = np.ones(len(values))
    totals = np.tensordot(weights, np.nan_to_num(values), axes=1)
    return divide_or_nan(totals, np.tensordot(weights, ~np.isnan(values), axes=1))


def _average_by_list(item_values: Array, lists: Rows) -> Array:
    """Average [items] values over each list's items, giving [cases]. An empty list gets NaN."""
    is_filled = lists != NO_ITEM
    totals = (item_values[lists] * is_filled).sum(axis=1)
    return divide_or_nan(totals, is_filled.sum(axis=1))


def _average_by_user(case_users: Ints, case_metrics: dict[str, Array]) -> dict[str, Array]:
    """Turn each metric's [cases] values into [users] means, ignoring NaNs."""
    _, user_of_case = np.unique(case_users, return_inverse=True)
    user_metrics = {}
    for metric, values in case_metrics.items():
        totals = np.bincount(user_of_case, weights=np.nan_to_num(values))
        counts = np.bincount(user_of_case, weights=~np.isnan(values))
        user_metrics[metric] = divide_or_nan(totals, counts)
    return user_metrics
