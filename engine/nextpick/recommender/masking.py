"""What keeps an item out of one answer. The gate and its explanation read the same list."""

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Rows
from nextpick.data.ids import UNKNOWN
from nextpick.recommender.cursor import SHORT_HASH_SHIFT
from nextpick.recommender.history import UserHistory
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.state import ServingState


def build_mask(
    state: ServingState, options: RequestOptions, user_history: UserHistory, now: int
) -> ItemMask:
    mask = state.eligibility.eligible_for_user(user_history.context.items, now)
    for matching in options.filter_masks:
        mask &= matching
    return mask.without(*_blocked(state, options, user_history).values())


def find_exclusion_reason(
    row: int, state: ServingState, options: RequestOptions, user_history: UserHistory, now: int
) -> str | None:
    if row == UNKNOWN:
        return "unknown"
    is_own = row in user_history.context.items
    barriers = [
        *(
            bar
            for bar in state.eligibility.ineligibility_reasons(row, now)
            if not (bar == "unconfirmed" and is_own)
        ),
        *(name for name, rows in _blocked(state, options, user_history).items() if row in rows),
        *("filter" for matching in options.filter_masks if not matching.allows(row)),
    ]
    return barriers[0] if barriers else None


def _blocked(
    state: ServingState, options: RequestOptions, user_history: UserHistory
) -> dict[str, Rows]:
    ids, blocked = state.catalogue.ids, {}
    if options.exclude:
        blocked["excluded"] = ids.rows(options.exclude)
    if len(user_history.disliked):
        blocked["disliked"] = user_history.disliked
    if options.seen == "hide":
        blocked["seen"] = user_history.seen
    if len(options.shown_hashes):
        blocked["earlier_page"] = ids.rows_by_prefix(options.shown_hashes, SHORT_HASH_SHIFT)
    return blocked
