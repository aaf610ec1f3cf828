"""The statistics of experiments: a metric's estimate, its lift, and a check of the traffic split.

The intervals and tests are sequential, so they stay valid however often they are looked at.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nextpick.analytics.counters import MOMENT_VARIABLES
from nextpick.config.experiments import ExperimentMetric
from nextpick.data.arrays import Array

SIGNIFICANCE_LEVEL = 0.05
TIGHTEST_AT_USERS = 10_000
"""The number of users at which the confidence sequence is tuned to be narrowest."""
MIN_USERS = 30
"""No interval is given until both variants have this many users."""
SAMPLE_RATIO_MISMATCH_ODDS = 1000
"""The Bayes factor above which users count as wrongly split."""
SPLIT_CONCENTRATION = 100
"""The concentration of the Dirichlet prior around the configured shares."""

METRIC_RATIOS: dict[ExperimentMetric, tuple[str, str]] = {
    "click_rate": ("clicks", "shown"),
    "conversion_rate": ("conversions", "shown"),
    "clicks_per_user": ("clicks", "users"),
    "value_per_user": ("value", "users"),
}
"""Each metric's numerator and denominator, both of which are sums over users."""


class RatioEstimate(NamedTuple):
    """The estimate of one metric in one variant."""

    users: float
    mean: float
    variance: float
    """The variance of the mean, not that of one user."""


def estimate_ratio(moments: Array, metric: ExperimentMetric) -> RatioEstimate:
    """Estimate a metric and its variance by the delta method, with each user as one observation.

    `moments` has shape [variables, variables]: the sums over users of the products of two
    `MOMENT_VARIABLES`. The first variable is 1 for every user, so row 0 has the plain sums.
    """
    numerator_name, denominator_name = METRIC_RATIOS[metric]
    numerator = MOMENT_VARIABLES.index(numerator_name)
    denominator = MOMENT_VARIABLES.index(denominator_name)
    denominator_sum = float(moments[0, denominator])
    if not denominator_sum:
        return RatioEstimate(users=0, mean=0, variance=0)
    mean = float(moments[0, numerator]) / denominator_sum
    # The sum over users of (numerator - mean * denominator) squared.
    squared_residuals = (
        moments[numerator, numerator]
        - 2 * mean * moments[numerator, denominator]
        + mean**2 * moments[denominator, denominator]
    )
    variance = max(float(squared_residuals), 0) / denominator_sum**2
    return RatioEstimate(users=float(moments[0, 0]), mean=mean, variance=variance)


def confidence_sequence_radius(users: float, error_rate: float) -> float:
    """Return an interval's half-width in standard errors, valid at every sample size at once.

    This is the asymptotic confidence sequence of Waudby-Smith et al. (2021).
    """
    error_term = -2 * math.log(error_rate)
    scaled_users = users * (error_term + math.log1p(error_term)) / TIGHTEST_AT_USERS
    return math.sqrt((1 + 1 / scaled_users) * (math.log1p(scaled_users) + error_term))


def lift_interval(
    variant: RatioEstimate, control: RatioEstimate, comparisons: int
) -> tuple[float, float] | None:
    """Return Fieller's interval for the lift, which is variant / control - 1.

    It is None if there are too few users, or if the control's mean could still be zero. The error
    rate is shared among `comparisons`, the number of variants that are compared with the control.
    """
    if min(variant.users, control.users) < MIN_USERS:
        return None
    error_rate = SIGNIFICANCE_LEVEL / comparisons
    squared_radius = confidence_sequence_radius(variant.users + control.users, error_rate) ** 2
    # Both get the larger variance, because a small group that has not yet had one of the rare,
    # large values looks steadier than it is.
    user_variance = max(variant.variance * variant.users, control.variance * control.users)
    # The ratio's bounds are the roots r of: control_term * r² - 2 * cross_term * r + variant_term.
    control_term = control.mean**2 - squared_radius * user_variance / control.users
    if control_term <= 0:
        return None
    variant_term = variant.mean**2 - squared_radius * user_variance / variant.users
    cross_term = variant.mean * control.mean
    discriminant = max(cross_term**2 - control_term * variant_term, 0)
    low_ratio = max((cross_term - math.sqrt(discriminant)) / control_term, 0)
    high_ratio = (cross_term + math.sqrt(discriminant)) / control_term
    return low_ratio - 1, high_ratio - 1


def has_sample_ratio_mismatch(users: Sequence[float], shares: Sequence[float]) -> bool:
    """Say whether the variants' numbers of users contradict their configured shares.

    This is the sequential test of Lindon and Malek (2020): a Dirichlet mixture against the shares.
    """
    log_odds = math.lgamma(SPLIT_CONCENTRATION) - math.lgamma(SPLIT_CONCENTRATION + sum(users))
    for count, share in zip(users, shares, strict=True):
        prior = SPLIT_CONCENTRATION * share
        log_odds += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
    return log_odds > math.log(SAMPLE_RATIO_MISMATCH_ODDS)
