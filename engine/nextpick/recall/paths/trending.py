"""Trending items, from the live events of the last hours. It finds new items without training."""

from collections import defaultdict

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.kernels import EMPTY
from nextpick.kernels.topk import first_allowed
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import MIN_TREND_COUNT, Batch, Trend
from nextpick.recall.uses import PathUses

MIN_FUSABLE_COUNT = 1.5
"""An item with a lower count, such as one click, is offered only if this path is asked for."""

PRIOR_COUNT = 3.0
"""Added to both the actual and the expected count, so that small counts give little lift."""


class Trending(RecallPath):
    """Offers the items with the highest counts in the request's `Trend`.

    The signal `lift` is the log of an item's count over the count that its share of the training
    events predicts.
    """

    name = "trending"
    description = "Rising just now"
    uses = PathUses(
        cold_start_weight=1.0,
        no_events_weight=0.5,
        untuned_weight=0.5,
        # This is enough to bring the most trending items to the ranker.
        min_tuned_weight=0.1,
        fills_new_item_slots=True,
    )
    is_personal = False
    needs_trend = True
    min_fusable_score = float(np.log1p(np.float32(MIN_FUSABLE_COUNT)))
    needs_events = False
    extra_signals = ("lift",)

    def recall(self, batch: Batch, count: int) -> Candidates:
        # In serving, all requests share one trend. In an offline replay, each has its own.
        requests_by_trend: defaultdict[Trend, list[int]] = defaultdict(list)
        for request, context in enumerate(batch.contexts):
            if context.trend is not None and len(context.trend.rows):
                requests_by_trend[context.trend].append(request)
        if not requests_by_trend:
            return no_candidates(batch)

        decay = np.array([[context.trend_decay] for context in batch.contexts])  # [requests, 1]
        best_rows = np.full((len(batch), count), EMPTY, np.int32)
        totals = np.zeros(decay.shape)
        for trend, requests in requests_by_trend.items():
            best_rows[requests] = first_allowed(trend.rows_by_count, batch.bitmaps[requests], count)
            totals[requests] = trend.total

        def decayed_counts(rows: Rows) -> Floats:
            counts = np.zeros(rows.shape)
            for trend, requests in requests_by_trend.items():
                counts[requests] = trend.look_up_counts(rows[requests])
            return np.asarray(counts * decay, np.float32)

        def signals(rows: Rows) -> list[Array]:
            counts = decayed_counts(rows)
            training_shares = self.arrays["shares"].take(rows, mode="clip")
            has_candidates = best_rows[:, :1] >= 0
            expected = training_shares * (totals * decay) * has_candidates
            actual = counts * (counts >= MIN_FUSABLE_COUNT)
            lift = np.log((actual + PRIOR_COUNT) / (expected + PRIOR_COUNT))
            return [np.log1p(counts), lift]

        best_counts = decayed_counts(best_rows)
        best_rows[best_counts < MIN_TREND_COUNT] = EMPTY
        confident_rows = np.where(best_counts >= MIN_FUSABLE_COUNT, best_rows, np.int32(EMPTY))
        return Candidates(best_rows, np.log1p(best_counts), signals, confident_rows)
