"""Popularity by time-decayed counts. It ranks the whole catalogue, so it is the last fallback."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.segments import segment_indices
from nextpick.kernels.histories import candidate_and_history_stats
from nextpick.kernels.sparse import look_up_ragged
from nextpick.kernels.topk import first_allowed
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import Batch
from nextpick.recall.uses import PathUses

DECAYED, ALL_TIME, AS_LAST, LATE, STAGE = range(5)
"""The rows of the array `counts`, each of which sums over an item's users.

DECAYED weighs a user by how recently they had the item, and ALL_TIME counts each as 1. The others
tell what comes late in histories, even in a log without times. AS_LAST counts the users whose last
item it is, LATE discounts them by the number of events that followed, and STAGE sums the item's
position in their histories, from 0 to 1.
"""

HISTORY_DECAY = 0.8


class Popular(RecallPath):
    """Offers the items with the highest decayed counts, on the site or in the request's context.

    The first four signals are an item's other statistics. `usual` is the mean `all_time` of the
    user's latest items. `from_usual` and `from_stage` are the item's distances from the means of
    those items in `all_time` and in `stage`.

    A request with a context gets the order of its most telling segment. `segment_lift` is the log
    of an item's share of that segment's votes over its share of all votes.
    """

    name = "popular"
    description = "Most chosen overall"
    uses = PathUses(cold_start_weight=1.0, no_events_weight=0.02)
    is_personal = False
    needs_events = False
    extra_signals = (
        "all_time",
        "as_last",
        "late",
        "stage",
        "usual",
        "from_usual",
        "from_stage",
        "segment_lift",
    )

    def recall(self, batch: Batch, count: int) -> Candidates:
        statistics = self.arrays["figures"]
        segment_by_request = self._choose_segments(batch)

        def signals(rows: Rows) -> list[Array]:
            recent = batch.recent_items(HISTORY_DECAY)
            item_stats, history_means = candidate_and_history_stats(
                statistics, recent.items, recent.recency_weights, rows
            )
            from_usual = np.abs(item_stats[ALL_TIME] - history_means[ALL_TIME])
            from_stage = np.abs(item_stats[STAGE] - history_means[STAGE])
            lifts = self._segment_lifts(segment_by_request, rows)
            if segment_by_request:
                item_stats[DECAYED] = _lifted(item_stats[DECAYED], lifts)
            return [*item_stats, history_means[ALL_TIME], from_usual, from_stage, lifts]

        best_rows = first_allowed(self.arrays["order"], batch.bitmaps, count)
        has_new_items = len(self.tie_breakers) > self.indexed_item_count
        if has_new_items and best_rows.min() < 0:
            # Some list is not full, so the items that are newer than the version follow.
            first_new = self.indexed_item_count
            new_rows = first_new + np.argsort(self.tie_breakers[first_new:]).astype(np.int32)
            full_order = np.append(self.arrays["order"], new_rows)
            best_rows = first_allowed(full_order, batch.bitmaps, count)
        for request, segment in segment_by_request.items():
            bitmap = batch.bitmaps[request : request + 1]
            best_rows[request] = self._segment_first(segment, best_rows[request], bitmap)

        scores = statistics[np.minimum(best_rows, len(statistics) - 1), DECAYED]
        if segment_by_request:
            scores = _lifted(scores, self._segment_lifts(segment_by_request, best_rows))
        return Candidates(best_rows, scores, signals)

    def _choose_segments(self, batch: Batch) -> dict[int, int]:
        """Return the most telling segment of each request that has one."""
        return {
            request: segment_indices(context.segments, self.arrays["segment_information"])[0]
            for request, context in enumerate(batch.contexts)
            if context.segments
        }

    def _segment_first(self, segment: int, site_rows: Rows, bitmap: Array) -> Rows:
        """Return a segment's best allowed items, and fill the rest with the site's."""
        count = len(site_rows)
        (own_rows,) = first_allowed(self.arrays["segment_items"][segment], bitmap, count)
        if own_rows[-1] >= 0:
            return np.asarray(own_rows)
        own_rows = own_rows[own_rows >= 0]
        return np.concatenate((own_rows, site_rows[~np.isin(site_rows, own_rows)]))[:count]

    def _segment_lifts(self, segment_by_request: dict[int, int], rows: Rows) -> Floats:
        lifts = np.zeros(rows.shape, np.float32)
        for request, segment in segment_by_request.items():
            items = self.arrays["segment_items"][segment]
            lifts[request] = look_up_ragged(
                np.array([0, len(items)]),
                items,
                self.arrays["segment_lifts"][segment],
                rows[request : request + 1],
                float(self.arrays["segment_other_lifts"][segment]),
            )
        return lifts

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        """Compute `order`, the items by popularity, and `figures`, their statistics.

        `figures` is [items + 1, statistics]. Its last row is for any item newer than the version.
        """
        trained_counts = self.arrays["counts"]
        statistic_count, trained_item_count = trained_counts.shape
        counts = np.zeros((statistic_count, len(self.tie_breakers) + 1))
        counts[:, :trained_item_count] = trained_counts
        statistics = np.log1p(counts)
        # The mean position, smoothed towards the middle of a history.
        statistics[STAGE] = (counts[STAGE] + 1) / (counts[ALL_TIME] + 2)
        return {
            "order": np.lexsort((self.tie_breakers, -counts[DECAYED, :-1])).astype(np.int32),
            "figures": np.ascontiguousarray(statistics.T, np.float32),
        }


def _lifted(log_counts: Floats, lifts: Floats) -> Floats:
    """Multiply counts by their lifts. A count with a lift of 0 stays exactly as it is."""
    return np.where(lifts == 0, log_counts, np.log1p(np.expm1(log_counts) * np.exp(lifts)))
