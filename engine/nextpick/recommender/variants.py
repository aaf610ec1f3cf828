"""What product variants change in a user's history and in the trending counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nextpick.catalogue.products import Products
from nextpick.data.arrays import Array, Ints, Rows
from nextpick.kernels.event_kinds import PURCHASE
from nextpick.recall.context import Trend
from nextpick.users.event_meanings import EventMeanings


def order_by_preference(meanings: EventMeanings, columns: Sequence[Array], positives: Rows) -> Rows:
    """Return a user's positive items with the one to prefer last: the latest that they still own.

    `columns` are those of all the user's events, as `nextpick.recommender.history` describes them.
    """
    items, _, *rules_and_values = columns
    if not rules_and_values:
        return positives
    is_purchase = meanings.classify(*rules_and_values) == PURCHASE
    is_kept = meanings.weigh(items, *rules_and_values).weights > 0
    return np.concatenate((positives, items[is_purchase & is_kept]))


def find_disliked_products(
    products: Products, meanings: EventMeanings, columns: Sequence[Array], now: int
) -> Rows:
    """Return the disliked products. A later purchase or like of any variant undoes a dislike."""
    items, times, rules, values = columns
    representatives = products.representatives[items]
    is_dislike = meanings.weigh(representatives, rules, values).dislikes
    return np.asarray(representatives[is_dislike & meanings.are_still_disliked(rules, now - times)])


def sum_by_product(trend: Trend, products: Products, tie_breakers: Ints) -> Trend:
    """Return a trend of products. Votes that are older than the grouping still name variants."""
    rows, positions = np.unique(products.representatives[trend.rows], return_inverse=True)
    counts = np.bincount(positions, trend.counts, minlength=len(rows))
    return replace(Trend.from_counts(rows, counts, tie_breakers), total=trend.total)
