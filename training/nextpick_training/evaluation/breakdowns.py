"""Splits the test's targets into groups, such as warm and cold items, to be scored separately.

Each breakdown puts every target in exactly one group.
"""

from itertools import pairwise

import numpy as np

from nextpick.data.arrays import Bools, Ints
from nextpick.data.events import HOUR
from nextpick.data.segments import find_common_values
from nextpick_training.evaluation.holdout import HEAD_SHARE, Holdout

TOP_SHARE = 0.05
"""The share of the items with training events that make up the most popular group."""
QUARTILES = (0.25, 0.5, 0.75, 1)
PERIOD_COUNT = 6
MAX_CONTEXT_GROUPS = 5
OTHER_CONTEXTS = "(other or none)"

TargetGroups = dict[str, Bools]
"""For each group's label, a [targets] array that marks the targets in the group."""


def build_breakdowns(holdout: Holdout) -> dict[str, TargetGroups]:
    """Return each breakdown's groups by the breakdown's name, leaving out empty groups."""
    is_warm_user = _user_events_per_target(holdout) > 0
    is_warm_item = holdout.item_event_counts[holdout.targets] > 0
    breakdowns = {
        "user_activity": _group_by_user_activity(holdout),
        "item_popularity": _group_by_item_popularity(holdout),
        "user_warmth": {"warm": is_warm_user, "cold": ~is_warm_user},
        "item_warmth": {"warm": is_warm_item, "cold": ~is_warm_item},
        **_group_by_contexts(holdout),
    }
    return {name: _drop_empty_groups(groups) for name, groups in breakdowns.items()}


def group_by_time_since_training(holdout: Holdout) -> list[tuple[float, Bools]]:
    """Split the targets into periods of about equal size, the earliest first.

    Each comes with the median number of hours from the end of training to its targets.
    """
    log = holdout.data.events
    case_times = log.times[[case.start for case in holdout.cases]]
    hours = (case_times[holdout.target_cases] - holdout.split.cut_time(log)) / HOUR
    bounds = np.quantile(hours, np.arange(1, PERIOD_COUNT) / PERIOD_COUNT)
    periods = bounds.searchsorted(hours)
    masks = [periods == period for period in np.unique(periods)]
    return [(float(np.median(hours[mask])), mask) for mask in masks]


def _drop_empty_groups(groups: TargetGroups) -> TargetGroups:
    return {label: members for label, members in groups.items() if members.any()}


def _user_events_per_target(holdout: Holdout) -> Ints:
    """Return, for each target, how many training events its user has."""
    target_users = holdout.case_users[holdout.target_cases]
    return holdout.user_event_counts[target_users]


def _group_by_user_activity(holdout: Holdout) -> TargetGroups:
    """Make one group of the users without training events, and split the rest into quarters.

    Users with equal counts always share a group, so there may be fewer than four quarters.
    """
    user_counts = holdout.user_event_counts[np.unique(holdout.case_users)]
    warm_counts = user_counts[user_counts > 0]
    quartiles = np.quantile(warm_counts if len(warm_counts) else [0], QUARTILES, method="lower")
    # A group holds the counts above one bound and up to the next, so (-1, 0] is the cold users.
    bounds = sorted({-1, 0, *map(int, quartiles)})

    target_counts = _user_events_per_target(holdout)
    groups = {}
    for lower, upper in pairwise(bounds):
        smallest = int(user_counts[user_counts > lower].min())
        label = _activity_label(smallest, upper)
        groups[label] = (target_counts > lower) & (target_counts <= upper)
    return groups


def _activity_label(smallest: int, largest: int) -> str:
    noun = "event" if largest == 1 else "events"
    if smallest < largest:
        return f"{smallest:,} to {largest:,} {noun}"
    return f"{largest:,} {noun}"


def _group_by_contexts(holdout: Holdout) -> dict[str, TargetGroups]:
    """Make a breakdown for each context name, with a group for each of its largest values."""
    log = holdout.data.events
    values_by_name: dict[str, list[str]] = {}
    for name, value in find_common_values(log):
        values_by_name.setdefault(name, []).append(value)
    case_contexts = [dict(log.event_context(case.start)) for case in holdout.cases]

    breakdowns = {}
    for name, values in values_by_name.items():
        largest = values[:MAX_CONTEXT_GROUPS]
        case_values = np.array([context.get(name, "") for context in case_contexts])
        target_values = case_values[holdout.target_cases]
        groups = {value: target_values == value for value in largest}
        breakdowns[f"context.{name}"] = groups | {OTHER_CONTEXTS: ~np.isin(target_values, largest)}
    return breakdowns


def _group_by_item_popularity(holdout: Holdout) -> TargetGroups:
    quantiles = holdout.popularity_quantile[holdout.targets]
    return {
        f"top {TOP_SHARE:.0%}": quantiles < TOP_SHARE,
        f"next {HEAD_SHARE - TOP_SHARE:.0%}": (quantiles >= TOP_SHARE) & (quantiles < HEAD_SHARE),
        "long tail": quantiles >= HEAD_SHARE,
    }
