"""Fitting the `popular` path: count each item's users, weighing each by how lately they came."""

from typing import Any

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import event_age_days, latest_user_item_events
from nextpick_training.sampling.segment_counts import SegmentPopularity, estimate_segments
from nextpick_training.trainer.search import Hyperparameters, fit_count_model

TIME_SHARE = 0.005
HALF_LIVES_IN_DAYS = (30.0, 7.0, 1.0, 180.0, 3650.0)
POSITION_DECAY = 0.6
"""In the count of items late in histories, each later event multiplies a vote by this."""
SEGMENT_ITEMS = 1000
MIN_WEIGHT = 1e-9
"""The floor of the time decay, so that two users count for more than one, however long ago."""


def fit(context: FitContext) -> dict[str, Any]:
    """Save the counts of each item, [5, items], and tune the half-life of the first row.

    `nextpick.recall.paths.popular` names the rows. The other four are features for the ranker.
    """
    log = context.events
    # A user has one vote for an item, at its latest time, so that no one person can make a hit.
    latest_events, weights = latest_user_item_events(log)
    items = log.items[latest_events]
    age_days = event_age_days(log)[latest_events]
    weights = _cap_lone_extremes(items, weights)

    history_lengths = log.lengths[log.users[latest_events]]
    positions = log.positions[latest_events]
    later_events = history_lengths - positions - 1
    all_time = np.bincount(items)
    as_last = np.bincount(items, weights=later_events == 0)
    late = np.bincount(items, weights=POSITION_DECAY**later_events)
    # A stage is how far through its history an event is, from 0 to 1.
    stage = np.bincount(items, weights=(positions + 0.5) / history_lengths)

    segment_bits = context.segments.event_bits(log, latest_events)

    def build_arrays(options: Hyperparameters) -> dict[str, Array]:
        time_decay = np.maximum(0.5 ** (age_days / options["half_life_days"]), MIN_WEIGHT)
        decayed = np.bincount(items, weights=weights * time_decay)
        arrays = {"counts": np.array([decayed, all_time, as_last, late, stage])}
        if len(context.segments):
            estimates = estimate_segments(
                items, weights * time_decay, segment_bits, len(context.segments)
            )
            arrays |= _segment_arrays(estimates, decayed, context.tie_breakers)
        return arrays

    return fit_count_model(context, {"half_life_days": HALF_LIVES_IN_DAYS}, build_arrays)


def _segment_arrays(
    estimates: list[SegmentPopularity], counts: Array, tie_breakers: Ints
) -> dict[str, Array]:
    """Keep each segment's most popular items with their lifts. All other items share one lift."""
    size = min(SEGMENT_ITEMS, len(counts))
    best_items = []
    for estimate in estimates:
        lifted_counts = counts * np.exp(estimate.lifts)
        best = np.argpartition(-lifted_counts, size - 1)[:size]
        best_items.append(best[np.lexsort((tie_breakers[best], -lifted_counts[best]))])
    lifts = [estimate.lifts[best] for estimate, best in zip(estimates, best_items, strict=True)]
    return {
        "segment_items": np.array(best_items, np.int32),
        "segment_lifts": np.array(lifts, np.float32),
        "segment_other_lifts": np.array([estimate.unvoted_lift for estimate in estimates]),
        "segment_information": np.array([estimate.information for estimate in estimates]),
    }


def _cap_lone_extremes(items: Rows, weights: Floats) -> Floats:
    """Lower each item's heaviest vote to its second heaviest, though not below 1.

    Otherwise one user with a huge quantity or amount would count as many users.
    """
    heaviest = np.zeros(items.max(initial=0) + 1, np.float32)
    np.maximum.at(heaviest, items, weights)
    is_heaviest = weights == heaviest[items]
    heaviest_counts = np.bincount(items, weights=is_heaviest)
    is_lone_extreme = is_heaviest & (heaviest_counts[items] == 1)
    limits = np.ones_like(heaviest)
    np.maximum.at(limits, items[~is_lone_extreme], weights[~is_lone_extreme])
    return np.minimum(weights, limits[items])
