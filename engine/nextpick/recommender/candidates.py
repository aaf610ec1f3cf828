"""Generating a request's candidates: recall from each path, ranking, and then the fallbacks.

`CandidateGenerator` works for one request. It does not run the models itself, but yields a
`RecallAndRank` or a `RankGivenItems`, which is then called once for a whole batch of requests.
The docstring of `Recommender` explains this.

The batched calls know a product only by its representative. The generator takes a mask of product
variants, and returns the variants to show, so its callers need not know of representatives.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.types import MAX_K
from nextpick.data.arrays import NO_ROWS, Array, Rows, decode_path_bits, stack_padded
from nextpick.kernels.topk import all_allowed
from nextpick.ranking.fusion import FusedCandidates
from nextpick.ranking.pipeline import CandidatesByPath, RankingPipeline
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.base import Candidates, no_candidates
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import FALLBACK_PATH, FIXED_LIST_SOURCE
from nextpick.recommender.impression_reader import ImpressionReader
from nextpick.recommender.options import Fallback
from nextpick.recommender.state import ServingState
from nextpick.recommender.tail import RankedHead
from nextpick.util.batching import Batchable
from nextpick.util.instrumentation import record_count, record_time

log = logging.getLogger("nextpick")

FALLBACK_RANK_OFFSET = 10
"""The scores of a fallback's items fall as `1 / (FALLBACK_RANK_OFFSET + position)`."""

PathRankLookup = Callable[[int], dict[str, int]]
"""Takes an item's row, and returns its rank, from 1, in each path that offered it."""


@dataclass(slots=True)
class ScoredItem:
    """An item of a list, with its score and where it came from."""

    row: int
    score: float
    paths: tuple[str, ...]
    """The recall paths that found it."""
    path_ranks: PathRankLookup
    """A function, because ranks are looked up only if the request asks for an explanation."""
    rules: tuple[str, ...] = ()
    """The rules that placed or moved it, such as `pin` or `fallback:popular`."""


class RankedList(NamedTuple):
    """The result of recall and ranking for one request, best first."""

    scored_items: list[ScoredItem]
    path_ranks: PathRankLookup
    failed: Sequence[str] = ()
    """The paths that raised an error, and were left out."""


@dataclass(slots=True)
class CandidateGenerator:
    """Produces ranked lists of items for one request."""

    state: ServingState
    context: RecallContext
    degraded: list[str] = field(default_factory=list)
    """What the request has had to do without, such as `store_unavailable` or `sasrec_failed`."""
    user_events: Sequence[Array] = ()
    """The `events` of the user's history, which the built-in sources read."""
    impression_reader: ImpressionReader | None = None
    rotated_rows: Rows = field(default_factory=lambda: NO_ROWS)
    """The items that the user has ignored too often in this list. `fill_page` sets them."""

    def generate(
        self,
        pipeline: RankingPipeline,
        mask: ItemMask,
        count: int,
        fallbacks: Sequence[Fallback] = (),
    ) -> Batchable[list[ScoredItem]]:
        """Return up to `count` allowed items: the pipeline's best, and then the fallbacks'."""
        ranked = yield from self.recall_and_rank(pipeline, mask, count)
        if len(ranked.scored_items) == count:
            return ranked.scored_items
        return (yield from self.fill_from_fallbacks(ranked, mask, count, fallbacks))

    def recall_and_rank(
        self, pipeline: RankingPipeline, mask: ItemMask, count: int
    ) -> Batchable[RankedList]:
        """Return the pipeline's best `count` allowed items, or fewer if it finds no more."""
        batched_call = RecallAndRank(self.state, pipeline, count)
        product_mask = self.state.catalogue.product_mask(mask)
        ranked: RankedList = yield batched_call, (self.context, product_mask)
        self._note_failures(ranked)
        return self.choose_variants(ranked, mask)

    def rank_given_items(
        self, pipeline: RankingPipeline, mask: ItemMask, rows: Rows
    ) -> Batchable[list[ScoredItem]]:
        """Order these distinct items so as to agree with the recommendations under `mask`."""
        catalogue = self.state.catalogue
        given_mask = ItemMask.from_rows(len(catalogue), rows)
        rows = catalogue.representatives(catalogue.one_per_product(rows))
        batched_call = RankGivenItems(self.state, pipeline, size_class=len(rows).bit_length())
        ranked: RankedList = yield batched_call, (self.context, catalogue.product_mask(mask), rows)
        self._note_failures(ranked)
        ranked = self.choose_variants(ranked, given_mask)
        best = yield from self.fill_from_fallbacks(ranked, given_mask, len(rows), [FALLBACK_PATH])
        return self._with_other_variants(best, given_mask)

    def fill_from_fallbacks(
        self, ranked: RankedList, mask: ItemMask, count: int, fallbacks: Sequence[Fallback]
    ) -> Batchable[list[ScoredItem]]:
        """Extend a list to `count` items, by trying each fallback in turn."""
        scored_items = list(ranked.scored_items)
        for fallback in fallbacks:
            missing_count = count - len(scored_items)
            if not missing_count:
                break
            mask = mask.without(self.state.catalogue.with_variants(rows_of(scored_items)))
            path_ranks = ranked.path_ranks
            if isinstance(fallback, str):
                source = fallback
                pipeline = RankingPipeline.from_paths(fallback)
                extra = yield from self.recall_and_rank(pipeline, mask, missing_count)
                rows = [item.row for item in extra.scored_items]
                path_ranks = partial(_merged_path_ranks, extra.path_ranks, ranked.path_ranks)
            else:
                source = FIXED_LIST_SOURCE
                listed_rows = self.state.catalogue.rows_to_show([*dict.fromkeys(fallback)], mask)
                rows = mask.first_allowed(listed_rows, missing_count).tolist()
            record_count("fallbacks", source, 1 if rows else 0)

            # The first added item gets half the score of the item before it.
            last_score = scored_items[-1].score if scored_items else 1.0
            scale = last_score * FALLBACK_RANK_OFFSET / 2
            rules = (f"fallback:{source}",)
            for position, row in enumerate(rows):
                score = scale / (FALLBACK_RANK_OFFSET + position)
                scored_items.append(ScoredItem(row, score, (source,), path_ranks, rules))
        return scored_items

    def choose_variants(
        self, ranked: RankedList, mask: ItemMask, preferred: Rows = NO_ROWS
    ) -> RankedList:
        """Replace each product's representative with its best variant that the mask allows.

        The `preferred` variants are the best, the last most of all, and then the user's own are.
        """
        products = self.state.catalogue.products
        if products is None:
            return ranked
        own_rows = NO_ROWS if self.context.variants is None else self.context.variants
        preferred = np.concatenate((own_rows, preferred))
        rows = products.choose_variants(rows_of(ranked.scored_items), mask, preferred)

        def path_ranks(row: int) -> dict[str, int]:
            return ranked.path_ranks(int(products.representatives[row]))

        for item, row in zip(ranked.scored_items, rows.tolist(), strict=True):
            item.row = row
            item.path_ranks = path_ranks
        return ranked._replace(path_ranks=path_ranks)

    def _with_other_variants(self, best: list[ScoredItem], mask: ItemMask) -> list[ScoredItem]:
        """Follow each item with its allowed sibling variants, which share its score."""
        products = self.state.catalogue.products
        if products is None:
            return best
        best_rows = rows_of(best)
        variants = products.with_variants(best_rows)
        groups = {products.representatives[item.row]: [item] for item in best}
        for row in mask.without(best_rows).first_allowed(variants, len(variants)).tolist():
            group = groups[products.representatives[row]]
            group.append(replace(group[0], row=row))
        return [item for group in groups.values() for item in group]

    def _note_failures(self, ranked: RankedList) -> None:
        for name in ranked.failed:
            label = f"{name}_failed"
            if label not in self.degraded:
                self.degraded.append(label)


@dataclass(slots=True, unsafe_hash=True)
class RecallAndRank:
    """The batched call that runs a pipeline's recall paths, and ranks what they find.

    Requests that yield equal instances are answered as one batch.
    """

    state: ServingState
    pipeline: RankingPipeline
    length: int

    def __call__(self, requests: Sequence[tuple[RecallContext, ItemMask]]) -> list[RankedList]:
        """Return a list of up to `length` items for each request.

        If a path fails for a batch of several, the error is raised, and `run_batch` then retries
        each request alone. A lone request goes on without the path. So one request's failure
        never degrades another's list.
        """
        state = self.state
        pipeline = self.pipeline
        tie_breakers = state.version.tie_breakers
        contexts, masks = zip(*requests, strict=True)
        batch = Batch(contexts, masks)
        failed: list[str] | None = [] if len(batch) == 1 else None

        candidates = run_recall_paths(state, pipeline.paths, batch, RECALL_DEPTH, failed)
        started = time.perf_counter()
        top_items = pipeline.order(candidates, batch, tie_breakers, min(self.length, RECALL_DEPTH))
        record_time("ordering", started)
        if self.length <= RECALL_DEPTH:
            return to_ranked_lists(top_items, candidates, failed or ())

        # Every long list is cut from the same deep recall, so that a shorter one is its start.
        depth = max(self.length, MAX_K)
        deep_candidates = run_recall_paths(state, candidates.keys(), batch, depth, failed)
        started = time.perf_counter()
        head = RankedHead(state, pipeline, batch, candidates, top_items)
        ordered = head.with_tail(deep_candidates, depth).top_k(tie_breakers, self.length)
        record_time("ordering", started)
        return to_ranked_lists(ordered, deep_candidates, failed or ())


@dataclass(slots=True, unsafe_hash=True)
class RankGivenItems:
    """The batched call that orders each request's given items against its own recommendations.

    It shares batches and handles a failing path as `RecallAndRank` does.
    """

    state: ServingState
    pipeline: RankingPipeline
    size_class: int
    """The bit length of the number of items.

    It keeps short lists apart from long ones, since all in a batch cost as much as the longest.
    """

    def __call__(
        self, requests: Sequence[tuple[RecallContext, ItemMask, Rows]]
    ) -> list[RankedList]:
        state = self.state
        pipeline = self.pipeline
        tie_breakers = state.version.tie_breakers
        contexts, masks, given_rows = zip(*requests, strict=True)
        batch = Batch(contexts, masks)
        failed: list[str] | None = [] if len(batch) == 1 else None

        candidates = run_recall_paths(state, pipeline.paths, batch, RECALL_DEPTH, failed)
        started = time.perf_counter()
        top_items = pipeline.order(candidates, batch, tie_breakers, RECALL_DEPTH)
        head = RankedHead(state, pipeline, batch, candidates, top_items)
        rows = stack_padded(given_rows)
        ordered = head.score_given_items(rows).top_k(tie_breakers, rows.shape[1])
        record_time("ordering", started)
        return to_ranked_lists(ordered, candidates, failed or ())


def rows_of(scored_items: Sequence[ScoredItem]) -> Rows:
    """Return the rows of a list's items."""
    return np.array([item.row for item in scored_items], np.int32)


def run_recall_paths(
    state: ServingState,
    paths: Iterable[str],
    batch: Batch,
    depth: int,
    failed: list[str] | None = None,
) -> dict[str, Candidates]:
    """Ask each path for up to `depth` candidates for each request.

    A path that the version lacks has no candidates. A path that raises an error is logged, left
    out and appended to `failed`. If `failed` is None, the error is raised instead.
    """
    candidates = {}
    trained_paths = state.version.paths
    started = time.perf_counter()
    for name in paths:
        try:
            if name in trained_paths:
                found = trained_paths[name].recall(batch, depth)
            else:
                found = no_candidates(batch)
        except Exception:
            if failed is None:
                raise
            log.exception("The %s path failed", name)
            failed.append(name)
        else:
            if not all_allowed(found.rows, batch.bitmaps):
                found = _drop_masked_items(found, batch)
            candidates[name] = found
        started = record_time(name, started)
    return candidates


def to_ranked_lists(
    fused: FusedCandidates, candidates: CandidatesByPath, failed: Sequence[str] = ()
) -> list[RankedList]:
    """Split a batch's ordered arrays into a list for each request, without the padding."""
    path_names = fused.path_names
    per_request = zip(
        fused.rows.tolist(), fused.scores.tolist(), fused.path_bits.tolist(), strict=True
    )
    ranked_lists = []
    for request, (rows, scores, path_bits) in enumerate(per_request):
        path_ranks = partial(_find_path_ranks, candidates, request)
        scored_items = [
            ScoredItem(row, score, decode_path_bits(bits, path_names), path_ranks)
            for row, score, bits in zip(rows, scores, path_bits, strict=True)
            if row >= 0
        ]
        ranked_lists.append(RankedList(scored_items, path_ranks, failed))
    return ranked_lists


def _drop_masked_items(candidates: Candidates, batch: Batch) -> Candidates:
    """Enforce the masks on a path that has ignored them."""
    allowed_rows = [
        mask.first_allowed(rows, len(rows))
        for mask, rows in zip(batch.masks, candidates.rows, strict=True)
    ]
    return candidates._replace(rows=stack_padded(allowed_rows), confident_rows=None)


def _find_path_ranks(candidates: CandidatesByPath, request: int, row: int) -> dict[str, int]:
    ranks = {}
    for name, found in candidates.items():
        positions = np.flatnonzero(found.rows[request] == row)
        if len(positions):
            ranks[name] = int(positions[0]) + 1
    return ranks


def _merged_path_ranks(first: PathRankLookup, second: PathRankLookup, row: int) -> dict[str, int]:
    return first(row) | second(row)
