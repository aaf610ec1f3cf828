"""95% confidence intervals: over users by percentile bootstrap, and over seeds by Student's t."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nextpick.data.arrays import Array
from nextpick_training.evaluation.user_metrics import divide_or_nan, mean_ignoring_nan

RESAMPLES = 2000
RESAMPLE_BATCH_SIZE = 50
INTERVAL_QUANTILES = (0.025, 0.975)
REPORTED_DECIMALS = 5

PerUserMetrics = Mapping[str, Mapping[str, Array]]
"""For each row of the results table (such as "pipeline") and each metric, a [users] array."""
Interval = list[float] | None
"""The lower and the upper bound, or None if there is too little data for an interval."""


class BootstrapEstimates:
    """The mean and the bootstrap interval of every metric, for every row of a results table.

    Each user's values are averaged over the seeds, and then the users are resampled. All rows share
    the resamples, so any two rows can be compared with a paired test.
    """

    def __init__(
        self, by_seed: Sequence[PerUserMetrics], seed: int, weights: Array | None = None
    ) -> None:
        """`by_seed` has the metrics of each training run, and `seed` decides the resamples.

        `weights` [users] says how much each user counts. Without it, all count equally.
        """
        keys = [(row, metric) for row, metrics in by_seed[0].items() for metric in metrics]
        columns = []
        for row, metric in keys:
            seed_values = np.array([run[row][metric] for run in by_seed])  # [seeds, users]
            columns.append(mean_ignoring_nan(seed_values))
        values = np.column_stack(columns)  # [users, keys]

        self.user_count = len(values)
        self._means = dict(zip(keys, mean_ignoring_nan(values, weights), strict=True))
        self._resampled = dict(zip(keys, bootstrap_means(values, seed, weights).T, strict=True))

    def mean(self, row: str, metric: str) -> float | None:
        """Return the mean over users, or None if no user has a value."""
        return round_or_none(self._means[row, metric])

    def interval(self, row: str, metric: str) -> Interval:
        """Return the 95% interval of the mean over users."""
        return _percentile_interval(self._resampled[row, metric])

    def differences(self, row: str, other: str, metrics: Iterable[str]) -> dict[str, Any]:
        """Return `row` minus `other` for each metric, with the interval of that difference.

        A difference is within noise if its interval contains zero.
        """
        differences = {}
        for metric in metrics:
            difference = self._means[row, metric] - self._means[other, metric]
            resampled = self._resampled[row, metric] - self._resampled[other, metric]
            interval = _percentile_interval(resampled)
            differences[metric] = {
                "difference": round_or_none(difference),
                "interval": interval,
                "within_noise": interval is None or interval[0] <= 0 <= interval[1],
            }
        return differences


def bootstrap_means(values: Array, seed: int, weights: Array | None = None) -> Array:
    """Resample the users of a [users, columns] array, and return [RESAMPLES, columns] means.

    NaNs are ignored. The resamples are drawn in batches to save memory.
    """
    rng = np.random.default_rng(seed)
    user_count = len(values)
    values_or_zero = np.nan_to_num(values)
    has_value = (~np.isnan(values)).astype(float)
    if weights is not None:
        values_or_zero = values_or_zero * weights[:, None]
        has_value = has_value * weights[:, None]
    means = []
    for _ in range(RESAMPLES // RESAMPLE_BATCH_SIZE):
        resamples = rng.integers(user_count, size=(RESAMPLE_BATCH_SIZE, user_count))
        # [RESAMPLE_BATCH_SIZE, users]: how often each user was drawn.
        draws = np.array([np.bincount(users, minlength=user_count) for users in resamples], float)
        means.append(divide_or_nan(draws @ values_or_zero, draws @ has_value))
    return np.concatenate(means)


def seed_interval(seed_values: Sequence[float | None]) -> Interval:
    """Return the 95% interval of a metric's mean over training seeds, for the same test users."""
    from scipy.special import stdtrit

    values = np.array([value for value in seed_values if value is not None])
    if len(values) < 2:
        return None
    standard_error = values.std(ddof=1) / np.sqrt(len(values))
    t_quantiles = stdtrit(len(values) - 1, INTERVAL_QUANTILES)
    return [_round(bound) for bound in values.mean() + standard_error * t_quantiles]


def round_or_none(value: float | Array) -> float | None:
    """Round a number for JSON, in which None stands for NaN."""
    return None if np.isnan(value) else _round(value)


def _percentile_interval(resampled: Array) -> Interval:
    values = resampled[~np.isnan(resampled)]
    if not len(values):
        return None
    return [_round(bound) for bound in np.quantile(values, INTERVAL_QUANTILES)]


def _round(value: float | Array) -> float:
    # Adding zero turns a negative zero into a plain one.
    return round(float(value), REPORTED_DECIMALS) + 0.0
