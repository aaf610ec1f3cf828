"""Measures an index's recall: the share of exact search's results that it finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Bools, Floats, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.kernels.scoring import dot_products
from nextpick.kernels.topk import shortlist_top_k, top_k
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.ann import VectorIndex
from nextpick.recall.context import Batch, RecallContext, split_into_batches
from nextpick.recall.vectors import VectorPath

SAMPLE_QUERY_COUNT = 300

STANDARD_ERRORS = 2
"""How far the lower bound of the recall lies below its mean."""


class QueryBatch(NamedTuple):
    """A batch of sample requests, encoded as query vectors."""

    queries: Floats
    """Shape (requests, dimensions)."""
    has_query: Bools
    """Which requests the path could encode, with shape (requests,)."""
    requests: Batch


class SearchResult(NamedTuple):
    """One query's best item rows and their exact scores, best first. Negative rows are padding."""

    rows: Rows
    scores: Floats


class RecallEstimate(NamedTuple):
    """The mean recall of the sample queries, and a bound that allows for the sampling error."""

    mean: float
    lower_bound: float


@dataclass(frozen=True)
class RecallCheck:
    """A path's item vectors and a sample of queries, with which any index of them is measured."""

    vectors: Floats
    """Shape (items, dimensions)."""
    indexed: Bools
    """Which of the vectors an index holds, with shape (items,)."""
    tie_breakers: Ints
    query_batches: list[QueryBatch]

    @classmethod
    def from_histories(cls, path: VectorPath, data: Dataset, seed: int) -> Self:
        """Encode the histories of random users as the sample queries.

        Real queries are distributed unlike items, so item vectors would overstate the recall.
        """
        shuffled_users = np.random.default_rng(seed).permutation(data.events.user_count)
        sampled_users = shuffled_users[:SAMPLE_QUERY_COUNT].tolist()
        query_batches = []
        for users in split_into_batches(sampled_users):
            requests = _requests_for_users(data, users)
            queries, has_query = path.encode(requests)
            if has_query.any():
                query_batches.append(QueryBatch(queries, has_query, requests))
        return cls(
            vectors=path.arrays["vectors"],
            indexed=path.arrays["searchable"][:-1],
            tie_breakers=path.tie_breakers,
            query_batches=query_batches,
        )

    @cached_property
    def exact_results(self) -> list[SearchResult]:
        """The result of each sample query when every indexed item is scored."""
        all_rows = np.arange(len(self.indexed), dtype=np.int32)
        results = []
        for queries, has_query, requests in self.query_batches:
            scores = queries @ self.vectors[: len(all_rows)].T
            scores[:, ~self.indexed] = -np.inf
            candidates = shortlist_top_k(all_rows, scores, requests.bitmaps, RECALL_DEPTH)
            results += self._rank_exactly(candidates, queries, has_query)
        return results

    def measure_recall(self, index: Any, refine_factor: int) -> RecallEstimate:
        """Search a FAISS index as serving would, and compare the results with the exact ones."""
        searcher = VectorIndex(index, self.indexed, refine_factor)
        results = []
        for queries, has_query, requests in self.query_batches:
            candidates = searcher.search(queries, has_query, requests, RECALL_DEPTH)
            results += self._rank_exactly(candidates, queries, has_query)
        recalls = np.array(list(map(_query_recall, results, self.exact_results)))
        mean = recalls.mean()
        standard_error = recalls.std() / np.sqrt(len(recalls))
        return RecallEstimate(float(mean), float(mean - STANDARD_ERRORS * standard_error))

    def _rank_exactly(
        self, candidates: Rows, queries: Floats, has_query: Bools
    ) -> list[SearchResult]:
        """Keep each query's best candidates, from rows of shape (requests, candidates)."""
        scores = dot_products(self.vectors, candidates, queries)
        best_rows, best_scores, _ = top_k(candidates, scores, self.tie_breakers, RECALL_DEPTH)
        return list(map(SearchResult, best_rows[has_query], best_scores[has_query]))


def _requests_for_users(data: Dataset, users: Sequence[int]) -> Batch:
    """Build a request for each user row, with the user's history and their seen items masked."""
    events = data.events
    contexts = []
    masks = []
    for user in users:
        history = events.user_slice(user)
        context = RecallContext(user, events.items[history], events.times[history])
        contexts.append(context)
        masks.append(ItemMask.all_except(len(data.items), context.items))
    return Batch(contexts, masks)


def _query_recall(approximate: SearchResult, exact: SearchResult) -> float:
    """Return one query's recall. An item that ties with the last exact result counts as found."""
    exact_scores = exact.scores[exact.rows >= 0]
    if not len(exact_scores):
        return 1.0
    is_exact_result = np.isin(approximate.rows, exact.rows)
    scores_as_high = approximate.scores >= exact_scores[-1]
    is_hit = (is_exact_result | scores_as_high) & (approximate.rows >= 0)
    return float(is_hit.sum() / len(exact_scores))
