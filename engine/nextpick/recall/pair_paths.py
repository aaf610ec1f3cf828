"""The base of the paths that count how often two items are in one order, or in one visit."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.kernels.sparse import look_up_ragged, sum_neighbours
from nextpick.kernels.topk import top_k_ragged
from nextpick.recall.base import Candidates
from nextpick.recall.context import Batch
from nextpick.recall.neighbours import NO_PRIOR, NeighbourPath
from nextpick.recall.uses import PathUses

SIGNAL_TABLES = ("recent", "small")
"""Further tables for the ranker, which count mainly the newest groups and the smallest ones."""

HISTORY_DECAY = 0.7
SEPARATELY_SCORED_ITEMS = 4


class PairPath(NeighbourPath):
    """Scores an item by the mean of its links from the given items.

    A link is a logarithm, so the mean favours an item that goes with all of a basket over one that
    goes with a single item of it.

    The signals `weakest` and `strongest` are the extremes of the links from the last few items.
    `onward` scores a second hop, from the path's best candidates. `count` is the log of the item's
    weighted number of groups, and `given_count` that of the given items. A lift is how much
    greater the item's count is in one of the SIGNAL_TABLES.
    """

    uses = PathUses(is_only_for_similar=True)
    extra_signals = (
        *("weakest", "strongest", *SIGNAL_TABLES, "onward"),
        *("count", "recent_lift", "small_lift", "given_count"),
    )

    def recall(self, batch: Batch, count: int) -> Candidates:
        recent = batch.recent_items(HISTORY_DECAY)
        weights = recent.normalised_weights
        starts, neighbours, sums = sum_neighbours(
            recent.items, weights, *self._neighbour_table(), len(self.tie_breakers)
        )
        best_rows, best_scores = top_k_ragged(
            starts, neighbours, sums, NO_PRIOR, batch.bitmaps, self.tie_breakers, count
        )

        def signals(rows: Rows) -> list[Array]:
            scores = look_up_ragged(starts, neighbours, sums, rows, 0.0)
            by_table = [
                self.neighbour_scores(recent.items, rows, f"{name}_", weights)
                for name in SIGNAL_TABLES
            ]
            onward = self.second_hop_scores(best_rows, rows)
            given_counts = self._log_counts(recent.items)[0] * weights
            # Unlike `sum`, this adds in order, so padding cannot change the rounding.
            given_count = given_counts.cumsum(axis=1)[:, -1:]
            extremes = self._extreme_links(recent.items, rows)
            return [scores, *extremes, *by_table, onward, *self._log_counts(rows), given_count]

        return Candidates(best_rows, best_scores, signals)

    def _extreme_links(self, items: Rows, rows: Rows) -> tuple[Floats, Floats]:
        """Return the weakest and the strongest link from the last `items` to each of `rows`."""
        last_items = items[:, -SEPARATELY_SCORED_ITEMS:]
        # The last item stands in for padding, which changes neither extreme.
        last_items = np.where(last_items < 0, last_items[:, -1:], last_items)
        links = [self.neighbour_scores(column[:, None].copy(), rows) for column in last_items.T]
        return np.min(links, axis=0), np.max(links, axis=0)

    def _log_counts(self, rows: Rows) -> Floats:
        """Return the count and the lifts, as [3, *rows.shape]. A newer item reads zeros."""
        return self.arrays["log_counts"].take(rows, axis=1, mode="clip")
