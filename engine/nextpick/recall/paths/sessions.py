"""Session kNN on live events: what the users with the most similar latest items had."""

from nextpick.kernels.sessions import (
    CLOSE_IN_TIME,
    NEAR_LAST,
    SESSION_ITEMS,
    ItemSums,
    sum_neighbour_sessions,
)
from nextpick.live_stats.window import VoteWindow
from nextpick.recall.context import Batch
from nextpick.recall.session_paths import SessionPath
from nextpick.recall.uses import PathUses


class Sessions(SessionPath):
    """Offers the items that similar users had around the items that they share with this one.

    Its first signals are the sum without regard to distance, and the similarity of the closest
    neighbour who had the item. The next are the shares of the people who had it near the last item,
    near an earlier one, and within minutes of either. `neighbours` counts those who had it.
    """

    name = "sessions"
    description = "Chosen in similar visits"
    uses = PathUses(min_live_weight=0.05)
    extra_signals = (
        "anywhere",
        "best_similarity",
        "near_last",
        "near_earlier",
        "close_in_time",
        "neighbours",
        *SessionPath.extra_signals,
    )
    share_sums = slice(NEAR_LAST, CLOSE_IN_TIME + 1)

    def sum_items(self, window: VoteWindow, batch: Batch) -> ItemSums:
        tables = window.tables
        last_items = batch.last_live_items(SESSION_ITEMS)
        return sum_neighbour_sessions(tables.votes, tables.items, last_items, batch.user_hashes)
