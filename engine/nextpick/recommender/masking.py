"""Building the mask of the items that a request may return, and saying why it excludes one."""

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Bools, Rows
from nextpick.data.events import DAY, SECOND
from nextpick.data.ids import UNKNOWN
from nextpick.live_stats.publication import UNDATED
from nextpick.recommender.cursor import SHORT_HASH_SHIFT
from nextpick.recommender.history import UserHistory
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.state import ServingState

AGE_MASK_PERIOD = 60 * SECOND
"""The mask of an age limit is built once in each such period of the clock."""


def build_mask(
    state: ServingState, options: RequestOptions, user_history: UserHistory, now: int
) -> ItemMask:
    """Build the mask of the eligible items that match the filters and are not blocked.

    It has a bit for each product variant. `CandidateGenerator` turns it into a mask of products.
    """
    blocked = _blocked_rows_by_reason(state, options, user_history)
    return build_filter_mask(state, options, user_history, now).without(*blocked.values())


def build_filter_mask(
    state: ServingState, options: RequestOptions, user_history: UserHistory, now: int
) -> ItemMask:
    """Build the mask of the eligible items that match the filters, including the blocked ones."""
    mask = state.eligibility.eligible_for_user(_own_items(user_history), now)
    for filter_mask in options.filter_masks:
        mask &= filter_mask
    if options.max_age_days is not None:
        mask &= _age_mask(state, options.max_age_days, now)
    return mask


def disliked_rows(state: ServingState, user_history: UserHistory) -> Rows:
    """Return every item that the user's dislikes keep out of their lists."""
    rows = state.catalogue.with_variants(user_history.disliked)
    return np.concatenate((rows, user_history.disliked_variants))


def find_exclusion_reason(
    row: int, state: ServingState, options: RequestOptions, user_history: UserHistory, now: int
) -> str | None:
    """Return the first reason why `build_mask` excludes an item, or None if it allows it.

    The reasons are keys of `explain.STAGE_REASONS`.
    """
    if row == UNKNOWN:
        return "unknown"
    is_in_history = row in _own_items(user_history)
    for reason in state.eligibility.ineligibility_reasons(row, now):
        # An unconfirmed item is still eligible for a user who has had it.
        if not (reason == "unconfirmed" and is_in_history):
            return reason
    for reason, rows in _blocked_rows_by_reason(state, options, user_history).items():
        if row in rows:
            return reason
    if not all(filter_mask.allows(row) for filter_mask in options.filter_masks):
        return "filter"
    max_age_days = options.max_age_days
    if max_age_days is not None and not _age_mask(state, max_age_days, now).allows(row):
        return "too_old"
    return None


def _own_items(user_history: UserHistory) -> Rows:
    context = user_history.context
    return context.items if context.variants is None else context.variants


def _age_mask(state: ServingState, max_age_days: float, now: int) -> ItemMask:
    """Return the mask of the items that are known to be within an age until this period's end."""
    start = now - now % AGE_MASK_PERIOD
    period = range(start, start + AGE_MASK_PERIOD)
    earliest = period.stop - int(max_age_days * DAY)

    def is_recent(rows: Rows) -> Bools:
        times = state.publication_times(rows)
        return np.asarray((times != UNDATED) & (times >= earliest))

    return state.eligibility.timed_mask(f"max_age_days={max_age_days}", period, is_recent)


def _blocked_rows_by_reason(
    state: ServingState, options: RequestOptions, user_history: UserHistory
) -> dict[str, Rows]:
    """List the items that this request blocks. The mask and its explanation both read this.

    Blocking one variant of a product blocks them all.
    """
    catalogue = state.catalogue
    blocked = {}
    if options.exclude:
        blocked["excluded"] = catalogue.with_variants(catalogue.find_rows(options.exclude))
    if len(user_history.disliked) or len(user_history.disliked_variants):
        blocked["disliked"] = disliked_rows(state, user_history)
    if options.seen == "hide":
        blocked["seen"] = catalogue.with_variants(user_history.seen)
    if len(options.shown_hashes):
        shown = catalogue.ids.rows_by_prefix(options.shown_hashes, SHORT_HASH_SHIFT)
        blocked["earlier_page"] = catalogue.with_variants(shown)
    if len(user_history.in_earlier_rows):
        blocked["earlier_row"] = user_history.in_earlier_rows
    return blocked
