"""Paths that keep a list of weighted neighbours for each item, and sum them over the history."""

import math
from functools import cache
from typing import ClassVar

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import best_sums, look_up, sum_neighbours, sums_at
from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.paths.base import NO_CANDIDATES, Candidates, RecallPath

MAX_WINDOW = 1000
LEAST_WEIGHT = 0.01
NO_PRIOR = np.empty(0, np.float32)
ONE = np.ones(1, np.float32)


@cache
def recency_weights(decay: float) -> Floats:
    """Oldest first, ending with 1 for the latest item, and as long as they count for anything."""
    window = MAX_WINDOW if decay == 1 else min(math.ceil(math.log(LEAST_WEIGHT, decay)), MAX_WINDOW)
    return np.asarray(decay ** np.arange(window)[::-1], np.float32)


def latest_known(history: History, decay: float) -> tuple[Rows, Floats]:
    """The latest items, and how much each counts for its age and its event's weight."""
    recency, known = recency_weights(1.0 if history.is_basket else decay), history.items >= 0
    items = history.items[known][-len(recency) :]
    recency = recency[len(recency) - len(items) :]
    if history.weights is not None:
        recency = recency * history.weights[known][-len(items) :]
    return items, recency


class NeighbourPath(RecallPath):
    extra_signals: ClassVar[tuple[str, ...]] = ("from_last",)

    def weights(self, recency: Floats) -> Floats:
        return recency

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        items, recency = latest_known(history, self.options["decay"])
        if not len(items):
            return NO_CANDIDATES
        prior = self.arrays.get("prior", NO_PRIOR)
        sums = sum_neighbours(items, self.weights(recency), *self._lists(), len(self.ties))
        best, scores = best_sums(*sums, prior, gate.bitmap, self.ties, count)

        def signals(rows: Rows) -> list[Array]:
            own = [look_up(*sums, prior, rows), self.reach(items[-1:], ONE, rows)]
            return own + self.further_signals(items[-1:], best, rows)

        return Candidates(best, scores, signals)

    def links(self, items: Rows, row: int) -> Array:
        target = np.array([row], np.int32)
        return np.array([self.reach(item, ONE, target)[0] for item in items[:, None]])

    def further_signals(self, last: Rows, best: Rows, rows: Rows) -> list[Array]:
        return []

    def reach(self, items: Rows, weights: Floats, rows: Rows, table: str = "") -> Floats:
        """How strongly the items lead to each of the rows."""
        return sums_at(items, weights, *self._lists(table), len(self.ties), rows)

    def _lists(self, table: str = "") -> tuple[Ints, Rows, Floats]:
        arrays = self.arrays
        return arrays[f"{table}offsets"], arrays[f"{table}neighbours"], arrays[f"{table}weights"]
