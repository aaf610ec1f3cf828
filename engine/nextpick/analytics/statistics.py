"""From sums over users to a lift, with an interval that holds however often it is looked at."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nextpick.analytics.counters import MOMENT_VARIABLES
from nextpick.config.experiments import ExperimentMetric
from nextpick.data.arrays import Array

SIGNIFICANCE_LEVEL = 0.05
TIGHTEST_AT_USERS = 10_000
MIN_USERS = 30
SAMPLE_RATIO_MISMATCH_ODDS, SPLIT_CONCENTRATION = 1000, 100

METRIC_RATIOS: dict[ExperimentMetric, tuple[str, str]] = {
    "click_rate": ("clicks", "shown"),
    "conversion_rate": ("conversions", "shown"),
    "clicks_per_user": ("clicks", "users"),
    "value_per_user": ("value", "users"),
}


class RatioEstimate(NamedTuple):
    users: float
    mean: float
    variance: float
    """Of the mean."""


def estimate_ratio(moments: Array, metric: ExperimentMetric) -> RatioEstimate:
    """The delta method for a ratio of sums, so that a user's many lists count as one draw."""
    top, bottom = map(MOMENT_VARIABLES.index, METRIC_RATIOS[metric])
    if not (total := float(moments[0, bottom])):
        return RatioEstimate(0, 0, 0)
    mean = float(moments[0, top]) / total
    squares = (
        moments[top, top] - 2 * mean * moments[top, bottom] + mean**2 * moments[bottom, bottom]
    )
    return RatioEstimate(float(moments[0, 0]), mean, max(float(squares), 0) / total**2)


def confidence_sequence_radius(users: float, error_rate: float) -> float:
    """In standard errors: the asymptotic confidence sequence of Waudby-Smith et al. (2021)."""
    doubt = -2 * math.log(error_rate)
    spread = users * (doubt + math.log1p(doubt)) / TIGHTEST_AT_USERS
    return math.sqrt((1 + 1 / spread) * (math.log1p(spread) + doubt))


def lift_interval(
    own: RatioEstimate, control: RatioEstimate, rivals: int
) -> tuple[float, float] | None:
    """Fieller's, for own / control - 1. None while the control could still be zero.

    The error rate is shared among the `rivals` of the control.
    """
    if min(own.users, control.users) < MIN_USERS:
        return None
    square = confidence_sequence_radius(own.users + control.users, SIGNIFICANCE_LEVEL / rivals) ** 2
    # A small group that has not yet had one of the rare, large values looks steadier than it is.
    spread = max(own.variance * own.users, control.variance * control.users)
    if (sure := control.mean**2 - square * spread / control.users) <= 0:
        return None
    centre = own.mean * control.mean
    half = math.sqrt(max(centre**2 - sure * (own.mean**2 - square * spread / own.users), 0))
    return max((centre - half) / sure, 0) - 1, (centre + half) / sure - 1


def has_sample_ratio_mismatch(users: Sequence[float], shares: Sequence[float]) -> bool:
    """The sequential test of Lindon and Malek (2020): a Dirichlet mixture against the shares."""
    log_odds = math.lgamma(SPLIT_CONCENTRATION) - math.lgamma(SPLIT_CONCENTRATION + sum(users))
    for count, share in zip(users, shares, strict=True):
        prior = SPLIT_CONCENTRATION * share
        log_odds += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
    return log_odds > math.log(SAMPLE_RATIO_MISMATCH_ODDS)
