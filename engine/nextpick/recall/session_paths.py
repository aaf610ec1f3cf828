"""The base of the paths that sum over other users' latest votes around the history's items."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.kernels import EMPTY
from nextpick.kernels.sessions import ItemSums, look_up_sums
from nextpick.kernels.topk import top_k_ragged
from nextpick.live_stats.window import VoteWindow
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import Batch

NO_PRIOR = np.empty(0, np.float32)

PRIOR_VOTERS = np.float32(5)
"""Added to the number of users that a sum comes from, so that a few of them say little."""
SHARE_SCALE = np.float32(200)
"""The sums per user are small shares, so they are scaled up before their logarithm is taken."""


class SessionPath(RecallPath):
    """A path that needs no training, because it reads the window of recent votes.

    It offers the items with the highest first sum. The other sums are signals, and so are `voters`,
    the log of the number of users that they come from, and `specific`, which is the first sum over
    the root of the item's own number of users.
    """

    needs_events = False
    needs_vote_window = True
    extra_signals: ClassVar[tuple[str, ...]] = ("specific", "voters")
    share_sums: ClassVar[slice] = slice(0)
    """The sums that the kernel has already divided by their numbers of users."""

    @abstractmethod
    def sum_items(self, window: VoteWindow, batch: Batch) -> ItemSums:
        """Compute each request's sums for the items that it meets in the window."""

    def recall(self, batch: Batch, count: int) -> Candidates:
        window = batch.vote_window
        if window is None:
            return no_candidates(batch)
        item_sums = self.sum_items(window, batch)
        best_rows, best_sums = best_summed_items(item_sums, batch, self.tie_breakers, count)
        voters = item_sums.voters[:, None]
        scale = SHARE_SCALE / (voters + PRIOR_VOTERS)

        def signals(rows: Rows) -> list[Array]:
            sums = look_up_sums(item_sums, rows)
            sums[self.share_sums] *= voters + PRIOR_VOTERS
            shares = sums * scale
            item_voters = window.tables.items["voters"].take(rows, mode="clip")
            specific = np.log1p(shares[0] / np.sqrt(item_voters + 1, dtype=np.float32))
            return [*np.log1p(shares), specific, np.log1p(voters)]

        return Candidates(best_rows, np.log1p(best_sums * scale), signals)


def best_summed_items(
    item_sums: ItemSums, batch: Batch, tie_breakers: Ints, count: int
) -> tuple[Rows, Floats]:
    """Return each request's allowed items with the highest first sums above 0, and those sums."""
    entry_count = item_sums.starts[-1]
    met_rows = item_sums.rows[:entry_count]
    first_sums = item_sums.sums[0, :entry_count]
    # The window may know of an item that is newer than this request's catalogue.
    is_known = met_rows < len(tie_breakers)
    best_rows, best_sums = top_k_ragged(
        item_sums.starts,
        met_rows * is_known,
        first_sums * is_known,
        NO_PRIOR,
        batch.bitmaps,
        tie_breakers,
        count,
    )
    best_rows[best_sums <= 0] = EMPTY
    return best_rows, np.maximum(best_sums, 0)
