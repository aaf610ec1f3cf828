"""Count each item's users, weighing each by how lately they came."""

from typing import Any

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import event_age_days, latest_user_item_events
from nextpick_training.trainer.search import Hyperparameters, fit_count_model

TIME_SHARE = 0.005
HALF_LIVES_IN_DAYS = (30.0, 7.0, 1.0, 180.0, 3650.0)
POSITION_DECAY = 0.6
MIN_WEIGHT = 1e-9
"""However old they are, two users count for more than one."""


def fit(context: FitContext) -> dict[str, Any]:
    log = context.events
    # One vote for each user and item, at its latest time, so that no one person can make a hit.
    latest, weights = latest_user_item_events(log)
    items, days = log.items[latest], event_age_days(log)[latest]
    weights = _without_lone_extremes(items, weights)
    after = (log.lengths[log.users] - log.positions - 1)[latest]
    stage = ((log.positions + 0.5) / log.lengths[log.users])[latest]
    lasting = [
        np.bincount(items, each) for each in (None, after == 0, POSITION_DECAY**after, stage)
    ]

    def count(options: Hyperparameters) -> dict[str, Array]:
        votes = weights * np.maximum(0.5 ** (days / options["half_life_days"]), MIN_WEIGHT)
        return {"counts": np.array([np.bincount(items, votes), *lasting])}

    return fit_count_model(context, {"half_life_days": HALF_LIVES_IN_DAYS}, count)


def _without_lone_extremes(items: Rows, weights: Floats) -> Floats:
    """Lower each item's heaviest vote to its second heaviest, though not below 1.

    Otherwise one user with a huge quantity or amount would count as many users.
    """
    heaviest = np.zeros(items.max(initial=0) + 1, np.float32)
    np.maximum.at(heaviest, items, weights)
    is_heaviest = weights == heaviest[items]
    is_alone = is_heaviest & (np.bincount(items, is_heaviest)[items] == 1)
    limits = np.ones_like(heaviest)
    np.maximum.at(limits, items[~is_alone], weights[~is_alone])
    return np.minimum(weights, limits[items])
