"""95% intervals: over users by the percentile bootstrap, and over seeds by Student's t."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nextpick.data.arrays import Array
from nextpick_training.evaluation.user_metrics import divide_or_nan, mean_ignoring_nan

RESAMPLES, RESAMPLE_BATCH_SIZE = 2000, 50
INTERVAL_QUANTILES = (0.025, 0.975)

PerUserMetrics = Mapping[str, Mapping[str, Array]]
"""For each row of the results and each metric, every user's figure."""
Interval = list[float] | None


class BootstrapEstimates:
    """Each user's figures are averaged over the seeds, and then the users are resampled.

    All rows share the resamples, so any two of them can be compared in pairs.
    """

    def __init__(self, by_seed: Sequence[PerUserMetrics], seed: int) -> None:
        keys = [(row, metric) for row, metrics in by_seed[0].items() for metric in metrics]
        values = np.column_stack(
            [
                mean_ignoring_nan(np.array([each[row][name] for each in by_seed]))
                for row, name in keys
            ]
        )
        self.user_count = len(values)
        self._means = dict(zip(keys, mean_ignoring_nan(values), strict=True))
        self._resampled = dict(zip(keys, bootstrap_means(values, seed).T, strict=True))

    def mean(self, row: str, metric: str) -> float | None:
        return round_or_none(self._means[row, metric])

    def interval(self, row: str, metric: str) -> Interval:
        return _middle(self._resampled[row, metric])

    def differences(self, row: str, other: str, metrics: Iterable[str]) -> dict[str, Any]:
        """`row` minus `other`, which is within noise if its interval holds zero."""
        differences = {}
        for metric in metrics:
            interval = _middle(self._resampled[row, metric] - self._resampled[other, metric])
            differences[metric] = {
                "difference": round_or_none(self._means[row, metric] - self._means[other, metric]),
                "interval": interval,
                "within_noise": interval is None or interval[0] <= 0 <= interval[1],
            }
        return differences


def bootstrap_means(values: Array, seed: int) -> Array:
    """From [users, figures] to [RESAMPLES, figures], a few resamples at a time to save memory."""
    rng, users = np.random.default_rng(seed), len(values)
    totals, known = np.nan_to_num(values), (~np.isnan(values)).astype(float)
    means = []
    for _ in range(RESAMPLES // RESAMPLE_BATCH_SIZE):
        drawn = rng.integers(users, size=(RESAMPLE_BATCH_SIZE, users))
        copies = np.array([np.bincount(each, minlength=users) for each in drawn], float)
        means.append(divide_or_nan(copies @ totals, copies @ known))
    return np.concatenate(means)


def seed_interval(figures: Sequence[float | None]) -> Interval:
    """Where the mean over endless seeds would lie, for these same users."""
    from scipy.special import stdtrit

    known = np.array([figure for figure in figures if figure is not None])
    if len(known) < 2:
        return None
    error = known.std(ddof=1) / np.sqrt(len(known))
    return _rounded(known.mean() + error * stdtrit(len(known) - 1, INTERVAL_QUANTILES))


def round_or_none(value: float | Array) -> float | None:
    return None if np.isnan(value) else _rounded([float(value)])[0]


def _middle(resampled: Array) -> Interval:
    known = resampled[~np.isnan(resampled)]
    return _rounded(np.quantile(known, INTERVAL_QUANTILES)) if len(known) else None


def _rounded(values: Iterable[float]) -> list[float]:
    """Adding zero turns a negative zero into a plain one."""
    return [round(float(value), 5) + 0.0 for value in values]
