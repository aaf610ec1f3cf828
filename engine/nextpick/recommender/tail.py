"""One order over all items for a request: a head of its best candidates, then a tail of the rest.

The head is fused and ranked from lists of a fixed depth. Any other item is scored by itself against
those lists, so the order of two items never depends on how many others are asked for, or on which.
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
"""Beyond these, distinct scores would round to the same number."""


@dataclass(frozen=True)
class RankedHead:
    """Each request's best candidates in their final order, and the recall that they came from."""

    state: ServingState
    pipeline: RankingPipeline
    batch: Batch
    candidates: CandidatesByPath
    top_items: FusedCandidates

    def with_tail(self, deep: CandidatesByPath, depth: int) -> FusedCandidates:
        """The head, and the other items of deeper lists with scores below it, in no order."""
        pipeline = self.pipeline
        lists = pipeline.fusable_rows_by_path(deep)
        requests = len(self.batch)

        def deepest(fusion: Fusion) -> FusedCandidates:
            # With the fallback among the paths, no item follows the tail in an order of its own.
            fusion = (
                fusion
                if pipeline.has_explicit_paths
                else fusion.restrict_to([*fusion.paths, FALLBACK_PATH])
            )
            return fusion.fuse(
                lists, requests, self.state.version.tie_breakers, depth, pipeline.paths
            )

        others = pipeline.apply_fusion_per_request(lists, requests, deepest)
        fused = (
            others.scores if pipeline.has_explicit_paths else self._estimates(others.rows).scores
        )
        scores = self._tail_scores(others.rows, fused)
        wanted = ~_is_in(others.rows, self.top_items.rows) & self._is_full
        return _joined(self.top_items, _only(others._replace(scores=scores), wanted))

    def score_given_items(self, rows: Rows) -> FusedCandidates:
        """Just these items, with their scores in the order that the head begins, in no order.

        An item that the gate kept out of the recall, such as a seen one, joins the head if its
        fused score is as good. After a head that is not full, allowed items are left to the
        fallback, as in a list of recommendations.
        """
        head = self.top_items
        width = head.rows.shape[1]
        estimates = self._estimates(np.hstack((head.rows, rows)))
        fused = estimates.scores[:, width:]
        scores = self._tail_scores(rows, fused)
        blocked = ~_is_allowed(rows, self.batch)
        for at in np.flatnonzero(head.rows[:, 0] >= 0):
            real = head.rows[at] >= 0
            rivals = np.sort(estimates.scores[at, :width][real])
            joining = blocked[at] & (fused[at] >= rivals[0])
            scores[at, joining] = _level_with(fused[at, joining], rivals, head.scores[at][real])
        others = FusedCandidates(rows, scores, estimates.path_bits[:, width:], head.path_names)
        wanted = ~_is_in(rows, head.rows) & (blocked | self._is_full)
        return _joined(_only(head, _is_in(head.rows, rows)), _only(others, wanted))

    @property
    def _is_full(self) -> Bools:
        """[requests, 1]. If the head is not full, the paths have nothing more to offer."""
        return np.asarray(self.top_items.rows[:, -1:] >= 0)

    def _estimates(self, rows: Rows) -> FusedCandidates:
        pipeline = self.pipeline
        items = len(self.state.version.data.items)
        allowed = _is_allowed(rows, self.batch)

        def estimated(fusion: Fusion) -> FusedCandidates:
            return estimate_fused_scores(
                fusion, self.candidates, rows, allowed, items, pipeline.paths
            )

        return pipeline.apply_fusion_per_request(
            pipeline.fusable_rows_by_path(self.candidates), len(rows), estimated
        )

    def _tail_scores(self, rows: Rows, fused: Array) -> Array:
        """Scores below the head's last, in the order of the fused score times the ranker's odds.

        The ranker has learned from heads only. On the tail the product beats either part.
        """
        head = self.top_items
        scores = fused
        if self.pipeline.uses_ranker(self.candidates, self.batch):
            logits = self.pipeline.ranker_logits(
                self.candidates, self.batch, np.hstack((head.rows[:, :1], rows))
            )
            from_first = (logits[:, 1:] - logits[:, :1]).astype(np.float64).clip(*LOGIT_LIMITS)
            scores = fused * np.exp(from_first * self.batch.has_known_items[:, None])
        floor = head.scores.min(axis=1, keepdims=True, where=head.rows >= 0, initial=1.0)
        return np.asarray(floor * scores / (floor + scores))


def _level_with(fused: Array, rivals: Array, final: Array) -> Array:
    """Final scores for items that stand at the same places as among the `rivals`' fused scores.

    `rivals` rises, and `final` falls.
    """
    lead = np.maximum(fused - rivals[-1], 0)
    return np.asarray(np.interp(fused, rivals, final[::-1]) + lead)


def _is_in(rows: Rows, lists: Rows) -> Bools:
    return np.array([np.isin(own, listed) for own, listed in zip(rows, lists, strict=True)])


def _is_allowed(rows: Rows, batch: Batch) -> Bools:
    bytes_ = np.take_along_axis(batch.bitmaps, rows >> 3, axis=1)
    return np.asarray((bytes_ >> (rows & 7)) & 1 == 1)


def _only(fused: FusedCandidates, wanted: Bools) -> FusedCandidates:
    return fused._replace(rows=np.where(wanted, fused.rows, np.int32(EMPTY)))


def _joined(first: FusedCandidates, second: FusedCandidates) -> FusedCandidates:
    rows = np.hstack((first.rows, second.rows))
    scores = np.hstack((first.scores, second.scores))
    return FusedCandidates(
        rows, scores, np.hstack((first.path_bits, second.path_bits)), first.path_names
    )
