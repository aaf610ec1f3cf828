"""Sequential rules on live events: what people had next after the user's last items."""

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.events import VISIT_GAP
from nextpick.kernels.sessions import ItemSums, sum_following
from nextpick.live_stats.window import VoteWindow
from nextpick.recall.context import Batch
from nextpick.recall.session_paths import SessionPath
from nextpick.recall.uses import PathUses


class Follows(SessionPath):
    """Offers what the latest users of the last item went on to, as soon as they have done so.

    Its signals are the parts of that sum: the very next item, the last hours, the same visit, the
    opposite direction, and the second last item.
    """

    name = "follows"
    description = "Often chosen next"
    uses = PathUses(min_live_weight=0.05)
    extra_signals = (
        *("next", "recently", "in_visit", "before", "after_second_last"),
        *SessionPath.extra_signals,
    )

    def sum_items(self, window: VoteWindow, batch: Batch) -> ItemSums:
        tables = window.tables
        last_items = batch.last_live_items(2)
        return sum_following(
            tables.votes,
            tables.items,
            last_items,
            batch.user_hashes,
            batch.request_times,
            VISIT_GAP,
        )

    def link_strengths(self, items: Rows, row: int) -> Array:
        """The path starts from the last item, which is the first of `items`."""
        return np.eye(1, len(items)).ravel()
