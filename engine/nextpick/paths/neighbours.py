"""Paths that keep a list of weighted neighbours for each item, and sum them over the history."""

from typing import ClassVar

import numpy as np

from nextpick.answering.batch import Batch, Latest
from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.kernels.selecting import best_of_runs
from nextpick.kernels.tallies import look_up, sum_neighbours, sums_at
from nextpick.paths.base import Candidates, RecallPath

NO_PRIOR = np.empty(0, np.float32)


class NeighbourPath(RecallPath):
    extra_signals: ClassVar[tuple[str, ...]] = ("from_last",)

    def weights(self, latest: Latest) -> Floats:
        return latest.recency

    def recall(self, batch: Batch, count: int) -> Candidates:
        latest, prior = batch.latest(self.options["decay"]), self.arrays.get("prior", NO_PRIOR)
        sums = sum_neighbours(latest.items, self.weights(latest), *self._lists(), len(self.ties))
        best, scores = best_of_runs(*sums, prior, batch.bitmaps, self.ties, count)

        def signals(rows: Rows) -> list[Array]:
            own, last = look_up(*sums, rows, 0.0), latest.items[:, -1:].copy()
            if len(prior):
                own += prior.take(rows, mode="clip") * (rows < len(prior))
            return [own, self.reach(last, rows), *self.further_signals(last, best, rows)]

        return Candidates(best, scores, signals)

    def links(self, items: Rows, row: int) -> Array:
        return self.reach(items[:, None].copy(), np.full((len(items), 1), row, np.int32))[:, 0]

    def further_signals(self, last: Rows, best: Rows, rows: Rows) -> list[Array]:
        return []

    def reach(
        self, items: Rows, rows: Rows, table: str = "", weights: Floats | float = 1
    ) -> Floats:
        """How strongly each request's items lead to each of its rows."""
        strengths = np.empty(items.shape, np.float32)
        strengths[:] = weights
        return sums_at(items, strengths, *self._lists(table), rows)

    def _lists(self, table: str = "") -> tuple[Ints, Rows, Floats]:
        arrays = self.arrays
        return arrays[f"{table}offsets"], arrays[f"{table}neighbours"], arrays[f"{table}weights"]
