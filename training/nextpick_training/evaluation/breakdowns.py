"""Groups of the test's targets. Each breakdown puts every target in exactly one group."""

from itertools import pairwise

import numpy as np

from nextpick.data.arrays import Bools
from nextpick_training.evaluation.holdout import HEAD_SHARE, Holdout

TOP_SHARE = 0.05

TargetGroups = dict[str, Bools]


def build_breakdowns(holdout: Holdout) -> dict[str, TargetGroups]:
    """Groups without a target are left out."""
    warm_user = holdout.user_event_counts[holdout.case_users[holdout.target_cases]] > 0
    warm_item = holdout.item_event_counts[holdout.targets] > 0
    every = {
        "user_activity": _by_activity(holdout),
        "item_popularity": _by_popularity(holdout),
        "user_warmth": {"warm": warm_user, "cold": ~warm_user},
        "item_warmth": {"warm": warm_item, "cold": ~warm_item},
    }
    return {
        name: {label: members for label, members in groups.items() if members.any()}
        for name, groups in every.items()
    }


def _by_activity(holdout: Holdout) -> TargetGroups:
    """No training events, then quarters of the other test users, as far as equal counts allow."""
    of_users = holdout.user_event_counts[np.unique(holdout.case_users)]
    warm = of_users[of_users > 0]
    quartiles = np.quantile(warm if len(warm) else [0], [0.25, 0.5, 0.75, 1], method="lower")
    events, groups = holdout.user_event_counts[holdout.case_users[holdout.target_cases]], {}
    for below, most in pairwise(sorted({-1, 0, *map(int, quartiles)})):
        least = int(of_users[of_users > below].min())
        span = f"{least:,} to {most:,}" if least < most else f"{most:,}"
        groups[f"{span} event{'' if most == 1 else 's'}"] = (events > below) & (events <= most)
    return groups


def _by_popularity(holdout: Holdout) -> TargetGroups:
    standing = holdout.popularity_quantile[holdout.targets]
    return {
        f"top {TOP_SHARE:.0%}": standing < TOP_SHARE,
        f"next {HEAD_SHARE - TOP_SHARE:.0%}": (standing >= TOP_SHARE) & (standing < HEAD_SHARE),
        "long tail": standing >= HEAD_SHARE,
    }
