"""How many more users and days an undecided experiment needs, by a power calculation."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from statistics import NormalDist

from pydantic import BaseModel, Field

from nextpick.analytics.statistics import (
    MIN_USERS,
    SIGNIFICANCE_LEVEL,
    RatioEstimate,
    confidence_sequence_radius,
)

POWER = 0.8
"""The chance of a verdict, if the lift is real, that the estimates are for."""
PLANNED_LIFTS = (0.5, 0.2, 0.1, 0.05, 0.02)
SUMMARY_LIFT = 0.1
"""The summary says what a lift of this size needs, or a smaller one once that is reached."""
MIN_USERS_FOR_ESTIMATE = 10
"""Fewer users say too little about how much users differ."""
MAX_USERS = 10**12
ARRIVAL_DAYS = 7
"""How many recent days give the rate of new users. A week takes in every weekday."""


class SampleSize(BaseModel):
    """What an experiment needs for an 80% chance of finding a lift of one size."""

    lift: float = Field(description="The true change that is supposed: 0.1 is 10% more.")
    users: int = Field(description="In all variants together, including those so far.")
    more_users: int
    more_days: int | None = Field(description="Null if no new users have come lately.")


def estimate_sample_sizes(
    pooled: RatioEstimate,
    shares: tuple[float, float],
    comparisons: int,
    users_so_far: int,
    users_per_day: float,
) -> list[SampleSize]:
    """Return an estimate for each of `PLANNED_LIFTS` that needs more users than there are.

    The arguments are those of `required_users`, and the whole experiment's users.
    """
    if not can_estimate(pooled):
        return []
    estimates = []
    for lift in PLANNED_LIFTS:
        users = required_users(pooled, lift, shares, comparisons)
        more_users = users - users_so_far
        if more_users > 0:
            days = math.ceil(more_users / users_per_day) if users_per_day > 0 else None
            estimates.append(
                SampleSize(lift=lift, users=users, more_users=more_users, more_days=days)
            )
    return estimates


def describe_need(needed: list[SampleSize]) -> str:
    """Say in one sentence how many more users and days a plausible lift needs."""
    estimate = next(estimate for estimate in needed if estimate.lift <= SUMMARY_LIFT)
    text = (
        f"An {POWER:.0%} chance of finding a lift of {estimate.lift:.0%} takes about "
        f"{_roughly(estimate.more_users, 'more user')}"
    )
    if estimate.more_days is None:
        return f"{text}, but none have come lately."
    return f"{text}, or {_roughly(estimate.more_days, 'day')} at the recent rate."


def _roughly(count: int, noun: str) -> str:
    """Write a count to two significant digits, with its noun."""
    return f"{float(f'{count:.2g}'):,.0f} {noun}{'' if count == 1 else 's'}"


def can_estimate(pooled: RatioEstimate) -> bool:
    """Say whether there are enough users, and any response, to measure the metric's spread."""
    return pooled.users >= MIN_USERS_FOR_ESTIMATE and pooled.mean > 0


def required_users(
    pooled: RatioEstimate, lift: float, shares: tuple[float, float], comparisons: int
) -> int:
    """Return the users, in all variants together, with which a true lift is found with `POWER`.

    `pooled` is the metric over all users so far, and `shares` are the variant's and the control's.
    This is the usual formula for two means, with the radius of the confidence sequence in place of
    a single test's critical value. That radius depends on the users, hence the search.
    """
    # `lift_interval` uses the larger variance for both groups. A count's grows with its mean.
    user_variance = pooled.variance * pooled.users * (1 + lift)
    power_quantile = NormalDist().inv_cdf(POWER)

    def is_enough(users: int) -> bool:
        radius = confidence_sequence_radius(users * sum(shares), SIGNIFICANCE_LEVEL / comparisons)
        standard_error = math.sqrt(sum(user_variance / (users * share) for share in shares))
        return lift * pooled.mean >= (radius + power_quantile) * standard_error

    fewest = math.ceil(MIN_USERS / min(shares))
    return bisect_left(range(MAX_USERS), True, lo=fewest, key=is_enough)


def new_users_per_day(users_by_day: Mapping[int, float], today: int) -> float:
    """Return the recent rate of new users, from their running total at the end of each day.

    The first day and today are partial, so they count only if the days between brought nobody.
    """
    if not users_by_day:
        return 0.0

    def daily_mean(first: int, last: int) -> float:
        if last < first:
            return 0.0
        return (_total_on(users_by_day, last) - _total_on(users_by_day, first - 1)) / (
            last - first + 1
        )

    start = min(users_by_day)
    week_ago = today - ARRIVAL_DAYS
    whole_days_mean = daily_mean(max(start + 1, week_ago), today - 1)
    return whole_days_mean or daily_mean(max(start, week_ago), today)


def _total_on(users_by_day: Mapping[int, float], day: int) -> float:
    days_so_far = [counted_day for counted_day in users_by_day if counted_day <= day]
    return users_by_day[max(days_so_far)] if days_so_far else 0.0
