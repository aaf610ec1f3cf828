"""The part of answering that requests share: recall from each path, then ordering."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.answering.batch import Batch
from nextpick.answering.fusion import FusedCandidates, decode_path_bits
from nextpick.answering.gate import ItemMask
from nextpick.answering.history import RecallContext
from nextpick.answering.ordering import CandidatesByPath, RankingPipeline
from nextpick.answering.ranker import RECALL_DEPTH
from nextpick.answering.tail import RankedHead
from nextpick.answering.view import ServingState
from nextpick.data.arrays import Rows, stack_padded
from nextpick.inputs import MAX_K
from nextpick.kernels.selecting import all_allowed
from nextpick.paths.base import Candidates, no_candidates
from nextpick.tally import record_time

PathRankLookup = Callable[[int], dict[str, int]]
"""For an item's row: its rank, from 1, in each path that offered it."""

log = logging.getLogger("nextpick")


@dataclass(slots=True)
class ScoredItem:
    row: int
    score: float
    paths: tuple[str, ...]
    path_ranks: PathRankLookup
    rules: tuple[str, ...] = ()


class RankedList(NamedTuple):
    scored_items: list[ScoredItem]
    path_ranks: PathRankLookup
    failed: Sequence[str] = ()


@dataclass(slots=True, unsafe_hash=True)
class RecallAndRank:
    """Requests that have these in common are answered as one batch."""

    state: ServingState
    pipeline: RankingPipeline
    length: int

    def __call__(self, requests: Sequence[tuple[RecallContext, ItemMask]]) -> list[RankedList]:
        """Only a lone request does without a failing path. For several, the failure is raised."""
        state, pipeline, length = self.state, self.pipeline, self.length
        batch = Batch(*zip(*requests, strict=True))
        failed: list[str] | None = [] if len(batch) == 1 else None
        found = run_recall_paths(state, pipeline.paths, batch, RECALL_DEPTH, failed)
        began = time.perf_counter()
        head = pipeline.order(found, batch, state.version.tie_breakers, min(length, RECALL_DEPTH))
        record_time("ordering", began)
        if length <= RECALL_DEPTH:
            return to_ranked_lists(head, found, failed or ())
        # Every long list is cut from the same deep recall, so that a shorter one is its start.
        depth = max(length, MAX_K)
        deep = run_recall_paths(state, found, batch, depth, failed)
        began = time.perf_counter()
        whole = RankedHead(state, pipeline, batch, found, head).with_tail(deep, depth)
        ordered = whole.top_k(state.version.tie_breakers, length)
        record_time("ordering", began)
        return to_ranked_lists(ordered, deep, failed or ())


@dataclass(slots=True, unsafe_hash=True)
class RankGivenItems:
    """A round that orders the items that each request brings, by that request's own recall."""

    state: ServingState
    pipeline: RankingPipeline
    size_class: int
    """Of the number of items. All in a batch cost as much as the one with most."""

    def __call__(
        self, requests: Sequence[tuple[RecallContext, ItemMask, Rows]]
    ) -> list[RankedList]:
        state = self.state
        contexts, masks, items = zip(*requests, strict=True)
        batch = Batch(contexts, masks)
        failed: list[str] | None = [] if len(batch) == 1 else None
        found = run_recall_paths(state, self.pipeline.paths, batch, RECALL_DEPTH, failed)
        began = time.perf_counter()
        head = self.pipeline.order(found, batch, state.version.tie_breakers, RECALL_DEPTH)
        rows = stack_padded(items)
        placed = RankedHead(state, self.pipeline, batch, found, head).score_given_items(rows)
        ordered = placed.top_k(state.version.tie_breakers, rows.shape[1])
        record_time("ordering", began)
        return to_ranked_lists(ordered, found, failed or ())


def run_recall_paths(
    state: ServingState,
    paths: Iterable[str],
    batch: Batch,
    depth: int,
    failed: list[str] | None = None,
) -> dict[str, Candidates]:
    """A path that the version lacks has no candidates. One that fails is named in `failed`."""
    found, trained, clock = {}, state.version.paths, time.perf_counter()
    for name in paths:
        try:
            each = trained[name].recall(batch, depth) if name in trained else no_candidates(batch)
        except Exception:
            if failed is None:
                raise
            log.exception("The %s path failed", name)
            failed.append(name)
        else:
            found[name] = each if all_allowed(each.rows, batch.bitmaps) else _gated(each, batch)
        clock = record_time(name, clock)
    return found


def _gated(careless: Candidates, batch: Batch) -> Candidates:
    pairs = zip(batch.masks, careless.rows, strict=True)
    return careless._replace(
        rows=stack_padded([mask.first_allowed(r, len(r)) for mask, r in pairs]), confident_rows=None
    )


def to_ranked_lists(
    fused: FusedCandidates, found: CandidatesByPath, failed: Sequence[str] = ()
) -> list[RankedList]:
    lists, names = [], fused.path_names
    tables = fused.rows.tolist(), fused.scores.tolist(), fused.path_bits.tolist()
    for at, own in enumerate(zip(*tables, strict=True)):
        ranks = partial(_ranks, found, at)
        scored_items = [
            ScoredItem(row, score, decode_path_bits(sources, names), ranks)
            for row, score, sources in zip(*own, strict=True)
            if row >= 0
        ]
        lists.append(RankedList(scored_items, ranks, failed))
    return lists


def _ranks(found: CandidatesByPath, request: int, row: int) -> dict[str, int]:
    places = {name: np.flatnonzero(each.rows[request] == row) for name, each in found.items()}
    return {name: int(place[0]) + 1 for name, place in places.items() if len(place)}
