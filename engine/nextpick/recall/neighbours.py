"""Paths that keep a list of weighted neighbours for each item, and sum them over the history."""

from typing import ClassVar

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.kernels.sparse import look_up_ragged, sum_neighbours, sum_neighbours_for_items
from nextpick.kernels.topk import top_k_ragged
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import Batch, RecentItems

NO_PRIOR = np.empty(0, np.float32)
SECOND_HOP_ITEMS = 12
SECOND_HOP_WEIGHTS = np.reciprocal(np.arange(2, SECOND_HOP_ITEMS + 2, dtype=np.float32))


class NeighbourPath(RecallPath):
    """A path that scores an item by the summed weights of its links from the history items.

    Training saves the links as a sparse table in the arrays `offsets`, `neighbours` and `weights`.
    Any further table has a prefix before those names. The optional array `prior` is added to the
    scores. The signal `from_last` is the weight of the link from the last history item.
    """

    has_item_neighbours = True
    extra_signals: ClassVar[tuple[str, ...]] = ("from_last",)

    def recall(self, batch: Batch, count: int) -> Candidates:
        recent = batch.recent_items(self.options["decay"])
        prior = self.arrays.get("prior", NO_PRIOR)
        item_count = len(self.tie_breakers)
        starts, neighbours, sums = sum_neighbours(
            recent.items, self.history_weights(recent), *self._neighbour_table(), item_count
        )
        best_rows, best_scores = top_k_ragged(
            starts, neighbours, sums, prior, batch.bitmaps, self.tie_breakers, count
        )

        def signals(rows: Rows) -> list[Array]:
            scores = look_up_ragged(starts, neighbours, sums, rows, 0.0)
            if len(prior):
                has_prior = rows < len(prior)
                scores += prior.take(rows, mode="clip") * has_prior
            last_items = recent.items[:, -1:].copy()
            from_last = self.neighbour_scores(last_items, rows)
            return [scores, from_last, *self.compute_extra_signals(last_items, best_rows, rows)]

        return Candidates(best_rows, best_scores, signals)

    def link_strengths(self, items: Rows, row: int) -> Array:
        # Each history item is scored as a request of its own.
        sources = items[:, None].copy()
        targets = np.full((len(items), 1), row, np.int32)
        return self.neighbour_scores(sources, targets)[:, 0]

    def history_weights(self, recent: RecentItems) -> Floats:
        """Return the weight of each history item in the sum, as [requests, items]."""
        return recent.recency_weights

    def compute_extra_signals(self, last_items: Rows, best_rows: Rows, rows: Rows) -> list[Array]:
        """Compute the signals for `rows` that a subclass declares after `from_last`.

        `last_items` is [requests, 1], and `best_rows` holds the path's own candidates.
        """
        return []

    def neighbour_scores(
        self, items: Rows, rows: Rows, prefix: str = "", weights: Floats | float = 1
    ) -> Floats:
        """Sum the links from each request's `items` to each of its `rows`, as [requests, rows].

        `prefix` chooses the table, and `weights` weighs the items.
        """
        item_weights = np.empty(items.shape, np.float32)
        item_weights[:] = weights
        return sum_neighbours_for_items(items, item_weights, *self._neighbour_table(prefix), rows)

    def second_hop_scores(self, best_rows: Rows, rows: Rows, prefix: str = "") -> Floats:
        """Sum the links from the path's best candidates to each of `rows`, weighted by rank."""
        first_hop = best_rows[:, :SECOND_HOP_ITEMS].copy()
        weights = SECOND_HOP_WEIGHTS[: first_hop.shape[1]]
        return self.neighbour_scores(first_hop, rows, prefix, weights)

    def _neighbour_table(self, prefix: str = "") -> tuple[Ints, Rows, Floats]:
        return (
            self.arrays[f"{prefix}offsets"],
            self.arrays[f"{prefix}neighbours"],
            self.arrays[f"{prefix}weights"],
        )
