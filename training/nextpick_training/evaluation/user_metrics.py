"""From lists to each user's figures. NaN stands for a figure that a user does not have."""

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick_training.common.metrics import K, list_metrics
from nextpick_training.evaluation.holdout import HEAD_SHARE, Holdout
from nextpick_training.evaluation.scorer import NO_ITEM

HR, NDCG = f"hr@{K}", f"ndcg@{K}"
COVERAGE, NOVELTY, LONG_TAIL = f"coverage@{K}", f"novelty@{K}", f"long_tail@{K}"


def accuracy_by_user(
    holdout: Holdout, lists: Rows, wanted: Bools | None = None
) -> dict[str, Array]:
    """Only the targets that `wanted` marks count, and only the cases and users that have one."""
    marked = slice(None) if wanted is None else wanted
    owners, targets = holdout.target_cases[marked], holdout.targets[marked]
    cases, places, counts = np.unique(owners, return_inverse=True, return_counts=True)
    found, ranks = np.nonzero(lists[owners] == targets[:, None])
    hits = np.zeros((len(cases), K), bool)
    hits[places[found], ranks] = True
    return _by_user(holdout.case_users[cases], list_metrics(hits, counts))


def novelty_by_user(holdout: Holdout, lists: Rows) -> dict[str, Array]:
    """Adding one to each count gives an item without events a finite self-information."""
    events = holdout.item_event_counts
    bits = -np.log2((events + 1) / (events.sum() + holdout.catalogue_size))
    listed = lists != NO_ITEM
    of_items = {NOVELTY: bits, LONG_TAIL: holdout.popularity_quantile >= HEAD_SHARE}
    of_lists = {
        metric: divide_or_nan((values[lists] * listed).sum(axis=1), listed.sum(axis=1))
        for metric, values in of_items.items()
    }
    return _by_user(holdout.case_users, of_lists)


def catalogue_coverage(holdout: Holdout, lists: Rows) -> float:
    return len(np.unique(lists[lists != NO_ITEM])) / holdout.catalogue_size


def divide_or_nan(totals: Array, counts: Array) -> Array:
    return np.asarray(totals / np.where(counts > 0, counts, np.nan))


def mean_ignoring_nan(values: Array) -> Array:
    """Unlike `np.nanmean`, it does not warn when nothing is known."""
    return divide_or_nan(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))


def _by_user(users: Ints, of_cases: dict[str, Array]) -> dict[str, Array]:
    _, user = np.unique(users, return_inverse=True)
    return {
        metric: divide_or_nan(
            np.bincount(user, np.nan_to_num(each)), np.bincount(user, ~np.isnan(each))
        )
        for metric, each in of_cases.items()
    }
