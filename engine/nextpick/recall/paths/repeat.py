"""Repeat consumption: recommending the items that are already in the user's history."""

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.events import DAY
from nextpick.kernels.sparse import look_up_ragged, sum_visits
from nextpick.kernels.topk import top_k_ragged
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import Batch
from nextpick.recall.uses import PathUses

HISTORY_SIGNALS = ("met", "log_visits", "share_of_visits", "log_visits_since", "log_days_since")
ITEM_SIGNALS = ("log_repeat_rate", "log_repeats_per_visit", "log_visit_share", "log_late_share")
"""The rows of the array `item_signals`, which are the same for every user.

The first two say how many of an item's users came back to it, and in how many of their later
visits. The third is its popularity when a vote is divided by the size of its visit. The fourth is
the same, but counts mostly the visits that come last in long histories.
"""


class Repeat(RecallPath):
    """Scores the user's own items by how often and how recently they came back to them.

    A visit is a run of events with the same time. In a log without times, each event is a visit.
    The signal `met` says whether the item is in the history at all.
    """

    name = "repeat"
    description = "What this user comes back to"
    uses = PathUses(no_events_weight=0.5)
    finds_only_seen_items = True
    needs_events = False
    extra_signals = (*HISTORY_SIGNALS, *ITEM_SIGNALS)

    def recall(self, batch: Batch, count: int) -> Candidates:
        half_life = float(self.options["half_life_days"] * DAY)
        decay = float(self.options["decay"])
        starts, items, statistics = sum_visits(
            batch.offsets, batch.items, batch.times, batch.weights, half_life, decay
        )

        def signals(rows: Rows) -> list[Array]:
            scores, visits, share_of_visits, visits_since, time_since = (
                look_up_ragged(starts, items, statistic, rows, 0.0) for statistic in statistics
            )
            return [
                np.log1p(scores),
                visits > 0,
                np.log1p(visits),
                share_of_visits,
                np.log1p(visits_since),
                np.log1p(time_since / DAY),
                *self._item_signals(rows),
            ]

        decayed_visits = statistics[0]
        prior = self.arrays["prior"]
        best_rows, best_scores = top_k_ragged(
            starts, items, decayed_visits, prior, batch.bitmaps, self.tie_breakers, count
        )
        return Candidates(best_rows, np.log1p(best_scores), signals)

    def _item_signals(self, rows: Rows) -> Array:
        """Return [signals, requests, items]. An item without events reads the last column."""
        if "item_signals" not in self.arrays:
            # A version in format 1 lacks the array, and its rankers do not read these signals.
            return np.zeros((len(ITEM_SIGNALS), *rows.shape), np.float32)
        return self.arrays["item_signals"].take(rows, axis=1, mode="clip")
