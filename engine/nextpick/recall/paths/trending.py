"""Counts of the last hours. It needs no training, so it knows of this morning's item."""

from collections import defaultdict

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.kernels import EMPTY
from nextpick.kernels.topk import first_allowed
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import MIN_TREND_COUNT, Batch, Trend

MIN_FUSABLE_COUNT = 1.5
"""One click is no trend: it moves a list only where this path is asked for by name."""

PRIOR_COUNT = 3.0


class Trending(RecallPath):
    """`lift` is the log of an item's count over what its share of the training events predicts."""

    needs_events = False
    extra_signals = ("lift",)

    def recall(self, batch: Batch, count: int) -> Candidates:
        # In serving all requests have one trend. In a replay each has its own.
        sharing: defaultdict[Trend, list[int]] = defaultdict(list)
        for at, context in enumerate(batch.contexts):
            if context.trend is not None and len(context.trend.rows):
                sharing[context.trend].append(at)
        if not sharing:
            return no_candidates(batch)
        fading = np.array([[each.trend_decay] for each in batch.contexts])
        best, totals = np.full((len(batch), count), EMPTY, np.int32), np.zeros(fading.shape)
        for trend, places in sharing.items():
            best[places] = first_allowed(trend.rows_by_count, batch.bitmaps[places], count)
            totals[places] = trend.total

        def counts_of(rows: Rows) -> Floats:
            counts = np.zeros(rows.shape)
            for trend, places in sharing.items():
                counts[places] = trend.look_up_counts(rows[places])
            return np.asarray(counts * fading, np.float32)

        def signals(rows: Rows) -> list[Array]:
            counts, shares = counts_of(rows), self.arrays["shares"].take(rows, mode="clip")
            usual = shares * (totals * fading) * (best[:, :1] >= 0)
            lift = np.log(
                (counts * (counts >= MIN_FUSABLE_COUNT) + PRIOR_COUNT) / (usual + PRIOR_COUNT)
            )
            return [np.log1p(counts), lift]

        counts = counts_of(best)
        best[counts < MIN_TREND_COUNT] = EMPTY
        sure = np.where(counts >= MIN_FUSABLE_COUNT, best, np.int32(EMPTY))
        return Candidates(best, np.log1p(counts), signals, sure)
