"""Ordering the items beyond a request's best candidates, for long lists and for `/rank`.

A request has one order over all items. Its head is the best RECALL_DEPTH items, which are fused
and ranked from lists of that fixed depth. Its tail is the rest. A tail item is scored by itself
against those lists, so the order of two items never depends on which others are asked for.
"""

from dataclasses import dataclass

import numpy as np

from nextpick.data.arrays import Array, Bools, Rows
from nextpick.kernels import EMPTY
from nextpick.ranking.fusion import FusedCandidates, Fusion
from nextpick.ranking.pipeline import CandidatesByPath, RankingPipeline
from nextpick.ranking.rank_estimates import estimate_fused_scores
from nextpick.recall.context import Batch
from nextpick.recall.paths import FALLBACK_PATH
from nextpick.recommender.state import ServingState

LOGIT_LIMITS = (-300.0, 15.0)
"""The range of a tail item's relative logit. Beyond it, distinct scores would round to one."""


@dataclass(frozen=True)
class RankedHead:
    """Each request's best candidates in their final order, and the recall that they came from."""

    state: ServingState
    pipeline: RankingPipeline
    batch: Batch
    candidates: CandidatesByPath
    top_items: FusedCandidates

    def with_tail(self, deep_candidates: CandidatesByPath, depth: int) -> FusedCandidates:
        """Return the head and the other items of a deeper recall, which score below it.

        The result is not sorted.
        """
        pipeline = self.pipeline
        rows_by_path = pipeline.fusable_rows_by_path(deep_candidates)
        request_count = len(self.batch)
        tie_breakers = self.state.version.tie_breakers

        def fuse_deep(fusion: Fusion) -> FusedCandidates:
            if not pipeline.has_explicit_paths:
                # Otherwise the fallback's items would follow the tail in an order of their own.
                fusion = fusion.restrict_to([*fusion.paths, FALLBACK_PATH])
            return fusion.fuse(rows_by_path, request_count, tie_breakers, depth, pipeline.paths)

        deep = pipeline.apply_fusion_per_request(rows_by_path, request_count, fuse_deep)
        if pipeline.has_explicit_paths:
            fused_scores = deep.scores
        else:
            fused_scores = self._estimate_fusion(deep.rows).scores
        rescored = deep._replace(scores=self._tail_scores(deep.rows, fused_scores))
        is_in_tail = ~_is_in(deep.rows, self.top_items.rows) & self._is_full
        return _concatenate(self.top_items, _keep_only(rescored, is_in_tail))

    def score_given_items(self, rows: Rows) -> FusedCandidates:
        """Score just these items [requests, items] by their places in the request's order.

        An item that the mask kept out of the recall, such as a seen one, is scored within the
        head if its fused score is as good as any there. If the head is not full, allowed items
        outside it are left to the fallback, as in a list of recommendations. The result is not
        sorted.
        """
        head = self.top_items
        head_width = head.rows.shape[1]
        estimates = self._estimate_fusion(np.hstack((head.rows, rows)))
        head_fused_scores = estimates.scores[:, :head_width]
        fused_scores = estimates.scores[:, head_width:]
        scores = self._tail_scores(rows, fused_scores)

        is_masked = ~_is_allowed(rows, self.batch)
        for request in np.flatnonzero(head.rows[:, 0] >= 0):
            is_item = head.rows[request] >= 0
            rising_fused_scores = np.sort(head_fused_scores[request][is_item])
            joins_head = is_masked[request] & (fused_scores[request] >= rising_fused_scores[0])
            scores[request, joins_head] = _interpolate_head_scores(
                fused_scores[request, joins_head],
                rising_fused_scores,
                falling_final_scores=head.scores[request][is_item],
            )

        given = FusedCandidates(rows, scores, estimates.path_bits[:, head_width:], head.path_names)
        given_in_head = _keep_only(head, _is_in(head.rows, rows))
        is_scored_here = ~_is_in(rows, head.rows) & (is_masked | self._is_full)
        return _concatenate(given_in_head, _keep_only(given, is_scored_here))

    @property
    def _is_full(self) -> Bools:
        """Which heads are full, as [requests, 1]. For the others, the paths have no more items."""
        return np.asarray(self.top_items.rows[:, -1:] >= 0)

    def _estimate_fusion(self, rows: Rows) -> FusedCandidates:
        """Estimate the fused scores of any rows, from the recall that the head came from."""
        pipeline = self.pipeline
        item_count = len(self.state.version.data.items)
        is_allowed = _is_allowed(rows, self.batch)

        def estimate(fusion: Fusion) -> FusedCandidates:
            return estimate_fused_scores(
                fusion, self.candidates, rows, is_allowed, item_count, pipeline.paths
            )

        rows_by_path = pipeline.fusable_rows_by_path(self.candidates)
        return pipeline.apply_fusion_per_request(rows_by_path, len(rows), estimate)

    def _tail_scores(self, rows: Rows, fused_scores: Array) -> Array:
        """Score rows below the head, in the order of the fused score times the ranker's odds.

        The ranker was trained only on heads. On the tail, the product beats either part alone.
        """
        head = self.top_items
        scores = fused_scores
        if self.pipeline.uses_ranker(self.candidates, self.batch):
            # The odds are relative to the head's first item, which is scored in the same call.
            best_and_rows = np.hstack((head.rows[:, :1], rows))
            logits = self.pipeline.ranker_logits(self.candidates, self.batch, best_and_rows)
            relative_logits = (logits[:, 1:] - logits[:, :1]).astype(np.float64)
            relative_logits = relative_logits.clip(*LOGIT_LIMITS)
            odds = np.exp(relative_logits * self.pipeline.ranked_requests(self.batch)[:, None])
            scores = fused_scores * odds
        lowest_in_head = head.scores.min(axis=1, keepdims=True, where=head.rows >= 0, initial=1.0)
        # This keeps the order of the scores, and brings them all below the head's lowest.
        return np.asarray(lowest_in_head * scores / (lowest_in_head + scores))


def _interpolate_head_scores(
    fused_scores: Array, rising_fused_scores: Array, falling_final_scores: Array
) -> Array:
    """Give items the final scores of the positions that their fused scores earn in the head.

    The last two arguments are the head's own scores. An item that beats all of the head keeps its
    lead, so that such items do not tie.
    """
    interpolated = np.interp(fused_scores, rising_fused_scores, falling_final_scores[::-1])
    lead = np.maximum(fused_scores - rising_fused_scores[-1], 0)
    return np.asarray(interpolated + lead)


def _is_in(rows: Rows, lists: Rows) -> Bools:
    """Mark the `rows` of each request that are in the same request's list."""
    pairs = zip(rows, lists, strict=True)
    return np.array([np.isin(request_rows, listed) for request_rows, listed in pairs])


def _is_allowed(rows: Rows, batch: Batch) -> Bools:
    """Mark the `rows` of each request that its mask allows. A bitmap has 8 items to a byte."""
    mask_bytes = np.take_along_axis(batch.bitmaps, rows >> 3, axis=1)
    bits = (mask_bytes >> (rows & 7)) & 1
    return np.asarray(bits == 1)


def _keep_only(fused: FusedCandidates, is_kept: Bools) -> FusedCandidates:
    """Replace all other items with padding."""
    return fused._replace(rows=np.where(is_kept, fused.rows, np.int32(EMPTY)))


def _concatenate(first: FusedCandidates, second: FusedCandidates) -> FusedCandidates:
    return FusedCandidates(
        np.hstack((first.rows, second.rows)),
        np.hstack((first.scores, second.scores)),
        np.hstack((first.path_bits, second.path_bits)),
        first.path_names,
    )
