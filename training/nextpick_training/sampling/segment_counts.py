"""How the items' popularity within each segment differs from that on the whole site."""

from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows

PRIOR_STRENGTHS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
"""The weights that the whole site's shares can have, as multiples of the segment's own votes."""
UNSEEN_ITEM_VOTES = 0.5


class SegmentPopularity(NamedTuple):
    """The items' shares of one segment's votes, shrunk towards their shares on the whole site."""

    lifts: Array  # [items]: the log of each item's share in the segment over that on the site
    unvoted_lift: float
    """The lift of an item that has no vote in the segment."""
    information: float
    """How much better these shares predict the segment's votes, as a mean log-likelihood."""


def estimate_segments(
    items: Rows, weights: Array, segment_bits: Ints, segment_count: int
) -> list[SegmentPopularity]:
    """Estimate each segment's popularity from votes, of which a user has one for an item."""
    site_counts = np.bincount(items, weights)
    estimates = []
    for segment in range(segment_count):
        is_inside = (segment_bits >> segment) & 1 == 1
        estimates.append(_estimate(site_counts, items[is_inside], weights[is_inside]))
    return estimates


def _estimate(site_counts: Array, items: Rows, weights: Array) -> SegmentPopularity:
    """Choose the shrinkage that best predicts each of the segment's votes from all the others.

    A segment that differs from the site only by chance therefore keeps the site's order.
    """
    if not len(items):
        return SegmentPopularity(np.zeros(len(site_counts)), unvoted_lift=0.0, information=0.0)
    counts = np.bincount(items, weights, minlength=len(site_counts))
    site_share = counts.sum() / site_counts.sum()

    # For each vote, the item's count without that vote, over what the site's count predicts.
    unseen_count = UNSEEN_ITEM_VOTES * weights.mean()
    other_site_votes = np.maximum(site_counts[items] - weights, 0)
    other_votes = np.maximum(counts[items] - weights, 0)
    ratios = (other_votes / site_share + unseen_count) / (other_site_votes + unseen_count)

    def mean_log_likelihood(strength: float) -> float:
        return float(np.average(np.log((ratios + strength) / (1 + strength)), weights=weights))

    strength = max(PRIOR_STRENGTHS, key=mean_log_likelihood)
    expected = np.maximum(site_counts * site_share, np.finfo(float).tiny)
    return SegmentPopularity(
        lifts=np.log((counts / expected + strength) / (1 + strength)),
        unvoted_lift=float(np.log(strength / (1 + strength))),
        information=mean_log_likelihood(strength),
    )
