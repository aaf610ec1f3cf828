"""Generating a request's candidates: recall from each path, ranking, and then the fallbacks."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.types import MAX_K
from nextpick.data.arrays import Rows, decode_path_bits, stack_padded
from nextpick.kernels.topk import all_allowed
from nextpick.ranking.fusion import FusedCandidates
from nextpick.ranking.pipeline import CandidatesByPath, RankingPipeline
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.base import Candidates, no_candidates
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import FALLBACK_PATH
from nextpick.recommender.options import Fallback
from nextpick.recommender.state import ServingState
from nextpick.recommender.tail import RankedHead
from nextpick.util.batching import Batchable
from nextpick.util.instrumentation import record_count as tally
from nextpick.util.instrumentation import record_time

PathRankLookup = Callable[[int], dict[str, int]]
"""For an item's row: its rank, from 1, in each path that offered it."""

log = logging.getLogger("nextpick")

FALLBACK_RANK_OFFSET = 10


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


@dataclass(slots=True)
class CandidateGenerator:
    state: ServingState
    context: RecallContext
    degraded: list[str] = field(default_factory=list)

    def generate(
        self,
        pipeline: RankingPipeline,
        mask: ItemMask,
        count: int,
        fallbacks: Sequence[Fallback] = (),
    ) -> Batchable[list[ScoredItem]]:
        ordered = yield from self.recall_and_rank(pipeline, mask, count)
        if len(ordered.scored_items) == count:
            return ordered.scored_items
        return (yield from self.fill_from_fallbacks(ordered, mask, count, fallbacks))

    def recall_and_rank(
        self, pipeline: RankingPipeline, mask: ItemMask, count: int
    ) -> Batchable[RankedList]:
        ordered: RankedList = yield RecallAndRank(self.state, pipeline, count), (self.context, mask)
        self._note_failures(ordered)
        return ordered

    def rank_given_items(
        self, pipeline: RankingPipeline, mask: ItemMask, rows: Rows
    ) -> Batchable[list[ScoredItem]]:
        """These distinct items, in the order that a list through the gate begins."""
        errand = RankGivenItems(self.state, pipeline, len(rows).bit_length())
        ordered: RankedList = yield errand, (self.context, mask, rows)
        self._note_failures(ordered)
        asked = ItemMask.from_rows(len(self.state.catalogue), rows)
        return (yield from self.fill_from_fallbacks(ordered, asked, len(rows), [FALLBACK_PATH]))

    def fill_from_fallbacks(
        self, ordered: RankedList, mask: ItemMask, count: int, fallbacks: Sequence[Fallback]
    ) -> Batchable[list[ScoredItem]]:
        """Each fallback in turn adds what is missing, with scores that fall with the rank."""
        scored_items = list(ordered.scored_items)
        for fallback in fallbacks:
            if not (missing := count - len(scored_items)):
                break
            mask = mask.without(
                np.array([scored_item.row for scored_item in scored_items], np.int32)
            )
            if isinstance(fallback, str):
                more = yield from self.recall_and_rank(
                    RankingPipeline.from_paths(fallback), mask, missing
                )
                name, rows = fallback, [scored_item.row for scored_item in more.scored_items]
                ranks: PathRankLookup = partial(_either, more.path_ranks, ordered.path_ranks)
            else:
                listed = self.state.catalogue.ids.rows(dict.fromkeys(fallback))
                name, rows, ranks = (
                    "listed",
                    mask.first_allowed(listed, missing).tolist(),
                    ordered.path_ranks,
                )
            tally("fallbacks", name, bool(rows))
            top = (scored_items[-1].score if scored_items else 1.0) * FALLBACK_RANK_OFFSET / 2
            scored_items += [
                ScoredItem(
                    row, top / (FALLBACK_RANK_OFFSET + place), (name,), ranks, (f"fallback:{name}",)
                )
                for place, row in enumerate(rows)
            ]
        return scored_items

    def _note_failures(self, ordered: RankedList) -> None:
        for name in ordered.failed:
            label = f"{name}_failed"
            if label not in self.degraded:
                self.degraded.append(label)


def _either(first: PathRankLookup, second: PathRankLookup, row: int) -> dict[str, int]:
    return first(row) | second(row)
