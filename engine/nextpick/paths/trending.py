"""Counts of the last hours. It needs no training, so it knows of this morning's item."""

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.data.arrays import Array, Rows
from nextpick.paths.base import NO_CANDIDATES, Candidates, RecallPath

SURE_COUNT = 1.5
"""One click is no trend: it moves a list only where this path is asked for by name."""

PRIOR_COUNT = 3.0


class Trending(RecallPath):
    """`lift` is the log of an item's count over what its share of the training events predicts."""

    needs_events = False
    extra_signals = ("lift",)

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        trend, shares = history.trend, self.arrays["shares"]
        if trend is None or not len(leading := trend.leading()):
            return NO_CANDIDATES

        def signals(rows: Rows) -> list[Array]:
            counts = trend.counts_of(rows)
            usual = shares.take(rows, mode="clip") * (trend.total * trend.fading)
            lift = np.log((counts * (counts >= SURE_COUNT) + PRIOR_COUNT) / (usual + PRIOR_COUNT))
            return [np.log1p(counts), lift]

        rows = gate.first(leading, count)
        counts = trend.counts_of(rows)
        return Candidates(rows, np.log1p(counts), signals, int((counts >= SURE_COUNT).sum()))
