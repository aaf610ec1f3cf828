"""The source `buy_again`: what the user has bought and kept, and first what is due."""

import math
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import DAY, HOUR, NO_TIME
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.sources.common import (
    iter_version_events,
    once_per_version,
    user_events,
    voted_row_count,
)
from nextpick.recommender.sources.sales import (
    Sales,
    are_untyped_events_sales,
    find_sales,
    find_trusted_sales,
)
from nextpick.recommender.state import ServingState

MIN_INTERVAL = 12 * HOUR
"""A purchase that follows another of its item sooner than this belongs to the same occasion."""
DEFAULT_INTERVAL = 30 * DAY
"""The usual interval on a site where nobody has bought anything twice."""

SITE_PRIOR_USERS = 3
"""In an item's usual interval and repeat rate, the site's weigh as much as this many users."""
ITEM_PRIOR_REPEATS = 1
"""In a user's own interval and chance, the item's weigh as much as this many repeats."""

MIN_DUE_INTERVALS = 0.8
MAX_DUE_INTERVALS = 4.0
"""An item is due while between these many intervals have passed since its last purchase."""
MIN_DUE_CHANCE = 0.1
"""An item with a lower chance of being bought again, such as a sofa, is never due."""
MAX_FADING_INTERVALS = 16.0
"""An overdue item's score stops falling here, so that an old log is ordered by chance alone."""


class Purchases(NamedTuple):
    """An entry for each item that a user has bought, for one user or for many."""

    items: Rows
    latest_times: Ints
    repeat_counts: Ints
    interval_counts: Ints
    """The repeats whose interval is known, which it is not in a log without times."""
    log_interval_sums: Array


class ItemHabits(NamedTuple):
    """How each item is bought again. The arrays end with an entry for any newer item."""

    repeat_rates: Floats
    """The share of its buyers who have bought it again."""
    log_intervals: Floats
    """The mean log interval in microseconds, with each user counting once."""
    has_sales: bool


def list_items(
    generator: CandidateGenerator, options: RequestOptions, mask: ItemMask, count: int
) -> Rows:
    """List the user's purchases: those that are due, and then the others, each by their score.

    The score is the chance that the item is bought again, times a factor that is highest when one
    interval has passed. Both shrink the user's own figures towards the item's.
    """
    state = generator.state
    habits = find_item_habits(state)
    own = _summarise(find_sales(state, user_events(generator)))

    prior_repeats = ITEM_PRIOR_REPEATS * habits.repeat_rates.take(own.items, mode="clip")
    chances = (own.repeat_counts + prior_repeats) / (own.repeat_counts + ITEM_PRIOR_REPEATS)
    prior_sums = ITEM_PRIOR_REPEATS * habits.log_intervals.take(own.items, mode="clip")
    log_interval_sums = own.log_interval_sums + prior_sums
    intervals = np.exp(log_interval_sums / (own.interval_counts + ITEM_PRIOR_REPEATS))
    intervals_passed = np.maximum(generator.context.now - own.latest_times, 0) / intervals

    rising = np.minimum(intervals_passed, 1) ** 2
    fading = intervals_passed.clip(1, MAX_FADING_INTERVALS) ** -0.5
    scores = chances * rising * fading
    is_in_time = (intervals_passed >= MIN_DUE_INTERVALS) & (intervals_passed <= MAX_DUE_INTERVALS)
    is_due = is_in_time & (chances >= MIN_DUE_CHANCE)
    tie_breakers = state.version.tie_breakers[own.items]
    order = np.lexsort((tie_breakers, -own.latest_times, -scores, ~is_due))
    return mask.first_allowed(own.items[order], count)


def find_variants(generator: CandidateGenerator, options: RequestOptions) -> Rows:
    """Return the variants that the user has bought and kept, each product's latest last."""
    events = user_events(generator)
    return events.variants[find_sales(generator.state, events).positions]


def restrict_to_purchases(
    generator: CandidateGenerator, options: RequestOptions, mask: ItemMask
) -> ItemMask:
    """Narrow a mask to what the user has bought, for a request that names the `repeat` path alone.

    The mask stays as it is on a site without sales, where people repeat plays or visits.
    """
    state = generator.state
    if not generator.user_events or not find_item_habits(state).has_sales:
        return mask
    rows = find_sales(state, user_events(generator)).items
    if are_untyped_events_sales(state):
        rows = np.concatenate((rows, state.catalogue.find_rows(options.recent)))
    return mask & ItemMask.from_rows(len(state.catalogue), state.catalogue.with_variants(rows))


@once_per_version
def find_item_habits(state: ServingState) -> ItemHabits:
    """Measure each item's repeat rate and usual interval, and shrink them towards the site's."""
    size = voted_row_count(state) + 1
    buyers, repeaters, timed_repeaters, log_interval_sums = np.zeros((4, size))
    for chunk, events in iter_version_events(state):
        purchases = _summarise(find_trusted_sales(state, chunk, events))
        items = purchases.items
        is_timed = purchases.interval_counts > 0
        means = purchases.log_interval_sums[is_timed] / purchases.interval_counts[is_timed]
        np.add.at(buyers, items, 1.0)
        np.add.at(repeaters, items[purchases.repeat_counts > 0], 1.0)
        np.add.at(timed_repeaters, items[is_timed], 1.0)
        np.add.at(log_interval_sums, items[is_timed], means)

    site_rate = (repeaters.sum() + 1) / (buyers.sum() + 2)
    site_log_interval = math.log(DEFAULT_INTERVAL)
    if timed_repeaters.any():
        site_log_interval = log_interval_sums.sum() / timed_repeaters.sum()
    return ItemHabits(
        repeat_rates=_shrink(repeaters, buyers, site_rate),
        log_intervals=_shrink(log_interval_sums, timed_repeaters, site_log_interval),
        has_sales=bool(buyers.any()),
    )


def _shrink(sums: Array, user_counts: Array, site_mean: float) -> Floats:
    means = (sums + SITE_PRIOR_USERS * site_mean) / (user_counts + SITE_PRIOR_USERS)
    return np.asarray(means, np.float32)


def _summarise(sales: Sales) -> Purchases:
    """Count the repeats and the intervals of each user and item. An untimed sale is an occasion."""
    is_first = sales.is_first
    entries = np.cumsum(is_first) - 1
    entry_count = int(is_first.sum())
    earlier_times = np.roll(sales.times, 1)
    intervals = sales.times - earlier_times
    follows_untimed = ~is_first & (earlier_times == NO_TIME)
    has_interval = ~is_first & ~follows_untimed & (intervals >= MIN_INTERVAL)
    timed_entries = entries[has_interval]
    log_intervals = np.log(intervals[has_interval])
    return Purchases(
        items=sales.items[is_first],
        latest_times=sales.times[sales.is_latest],
        repeat_counts=np.bincount(entries[has_interval | follows_untimed], minlength=entry_count),
        interval_counts=np.bincount(timed_entries, minlength=entry_count),
        log_interval_sums=np.bincount(timed_entries, log_intervals, minlength=entry_count),
    )
