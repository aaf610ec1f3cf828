"""Paths that keep a list of weighted neighbours for each item, and sum them over the history."""

from typing import ClassVar

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.kernels.sparse import look_up_ragged, sum_neighbours, sum_neighbours_for_items
from nextpick.kernels.topk import top_k_ragged
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import Batch, RecentItems

NO_PRIOR = np.empty(0, np.float32)


class NeighbourPath(RecallPath):
    extra_signals: ClassVar[tuple[str, ...]] = ("from_last",)

    def history_weights(self, latest: RecentItems) -> Floats:
        return latest.recency_weights

    def recall(self, batch: Batch, count: int) -> Candidates:
        latest, prior = (
            batch.recent_items(self.options["decay"]),
            self.arrays.get("prior", NO_PRIOR),
        )
        sums = sum_neighbours(
            latest.items, self.history_weights(latest), *self._lists(), len(self.tie_breakers)
        )
        best, scores = top_k_ragged(*sums, prior, batch.bitmaps, self.tie_breakers, count)

        def signals(rows: Rows) -> list[Array]:
            own, last = look_up_ragged(*sums, rows, 0.0), latest.items[:, -1:].copy()
            if len(prior):
                own += prior.take(rows, mode="clip") * (rows < len(prior))
            return [
                own,
                self.neighbour_scores(last, rows),
                *self.compute_extra_signals(last, best, rows),
            ]

        return Candidates(best, scores, signals)

    def link_strengths(self, items: Rows, row: int) -> Array:
        return self.neighbour_scores(
            items[:, None].copy(), np.full((len(items), 1), row, np.int32)
        )[:, 0]

    def compute_extra_signals(self, last: Rows, best: Rows, rows: Rows) -> list[Array]:
        return []

    def neighbour_scores(
        self, items: Rows, rows: Rows, table: str = "", weights: Floats | float = 1
    ) -> Floats:
        """How strongly each request's items lead to each of its rows."""
        strengths = np.empty(items.shape, np.float32)
        strengths[:] = weights
        return sum_neighbours_for_items(items, strengths, *self._lists(table), rows)

    def _lists(self, table: str = "") -> tuple[Ints, Rows, Floats]:
        arrays = self.arrays
        return arrays[f"{table}offsets"], arrays[f"{table}neighbours"], arrays[f"{table}weights"]
