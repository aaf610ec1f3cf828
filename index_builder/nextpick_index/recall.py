"""How much of exact search's answer an index finds, on requests like the real ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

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

RowsAndScores = tuple[Rows, Floats]


@dataclass(frozen=True)
class RecallCheck:
    vectors: Floats
    indexed: Bools
    """Which of the vectors an index holds."""
    tie_breakers: Ints
    query_batches: list[tuple[Floats, Bools, Batch]]

    @classmethod
    def from_histories(cls, path: VectorPath, data: Dataset, seed: int) -> Self:
        """Queries lie elsewhere than items do, so item vectors would flatter an index."""
        log, requests = data.events, []
        users = (
            np.random.default_rng(seed).permutation(log.user_count)[:SAMPLE_QUERY_COUNT].tolist()
        )
        for some in split_into_batches(users):
            histories = [
                RecallContext(u, log.items[log.user_slice(u)], log.times[log.user_slice(u)])
                for u in some
            ]
            batch = Batch(
                histories, [ItemMask.all_except(len(data.items), h.items) for h in histories]
            )
            queries, able = path.encode(batch)
            requests += [(queries, able, batch)] if able.any() else []
        return cls(
            path.arrays["vectors"], path.arrays["searchable"][:-1], path.tie_breakers, requests
        )

    @cached_property
    def exact_results(self) -> list[RowsAndScores]:
        rows, results = np.arange(len(self.indexed), dtype=np.int32), []
        for queries, able, batch in self.query_batches:
            scores = queries @ self.vectors[: len(rows)].T
            scores[:, ~self.indexed] = -np.inf
            results += self._best(
                shortlist_top_k(rows, scores, batch.bitmaps, RECALL_DEPTH), queries, able
            )
        return results

    def measure_recall(self, index: Any, spare: int) -> tuple[float, float]:
        """The mean recall, and what is assured of it given that the queries are a sample."""
        searcher, results = VectorIndex(index, self.indexed, spare), []
        for queries, able, batch in self.query_batches:
            results += self._best(
                searcher.search(queries, able, batch, RECALL_DEPTH), queries, able
            )
        recalls = np.array(list(map(_recall, results, self.exact_results)))
        error = recalls.std() / np.sqrt(len(recalls))
        return float(recalls.mean()), float(recalls.mean() - STANDARD_ERRORS * error)

    def _best(self, rows: Rows, queries: Floats, able: Bools) -> list[RowsAndScores]:
        best, scores, _ = top_k(
            rows, dot_products(self.vectors, rows, queries), self.tie_breakers, RECALL_DEPTH
        )
        return list(zip(best[able], scores[able], strict=True))


def _recall(found: RowsAndScores, exact: RowsAndScores) -> float:
    """An item that ties with the exact answer's last is as right as that one."""
    wanted = exact[1][exact[0] >= 0]
    if not len(wanted):
        return 1.0
    right = np.isin(found[0], exact[0]) | (found[1] >= wanted[-1])
    return float((right & (found[0] >= 0)).sum() / len(wanted))
