"""How much of exact search's answer an index finds, on requests like the real ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextpick.answering.batch import Batch, in_batches
from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.ranker import CANDIDATES
from nextpick.data.arrays import Bools, Floats, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.kernels.scoring import products
from nextpick.kernels.selecting import best_of, shortlists
from nextpick.paths.search import VectorIndex
from nextpick.paths.vectors import VectorPath

QUERIES = 300
STANDARD_ERRORS = 2

Result = tuple[Rows, Floats]


@dataclass(frozen=True)
class RecallCheck:
    vectors: Floats
    indexed: Bools
    """Which of the vectors an index holds."""
    ties: Ints
    requests: list[tuple[Floats, Bools, Batch]]

    @classmethod
    def from_histories(cls, path: VectorPath, data: Dataset, seed: int) -> Self:
        """Queries lie elsewhere than items do, so item vectors would flatter an index."""
        log, requests = data.events, []
        users = np.random.default_rng(seed).permutation(log.user_count)[:QUERIES].tolist()
        for some in in_batches(users):
            histories = [History(u, log.items[log.span(u)], log.times[log.span(u)]) for u in some]
            batch = Batch(histories, [Gate.all_but(len(data.items), h.items) for h in histories])
            queries, able = path.encode(batch)
            requests += [(queries, able, batch)] if able.any() else []
        return cls(path.arrays["vectors"], path.arrays["searchable"][:-1], path.ties, requests)

    @cached_property
    def truth(self) -> list[Result]:
        rows, results = np.arange(len(self.indexed), dtype=np.int32), []
        for queries, able, batch in self.requests:
            scores = queries @ self.vectors[: len(rows)].T
            scores[:, ~self.indexed] = -np.inf
            results += self._best(
                shortlists(rows, scores, batch.bitmaps, CANDIDATES), queries, able
            )
        return results

    def recall(self, index: Any, spare: int) -> tuple[float, float]:
        """The mean recall, and what is assured of it given that the queries are a sample."""
        searcher, results = VectorIndex(index, self.indexed, spare), []
        for queries, able, batch in self.requests:
            results += self._best(searcher.search(queries, able, batch, CANDIDATES), queries, able)
        recalls = np.array(list(map(_recall, results, self.truth)))
        error = recalls.std() / np.sqrt(len(recalls))
        return float(recalls.mean()), float(recalls.mean() - STANDARD_ERRORS * error)

    def _best(self, rows: Rows, queries: Floats, able: Bools) -> list[Result]:
        best, scores, _ = best_of(
            rows, products(self.vectors, rows, queries), self.ties, CANDIDATES
        )
        return list(zip(best[able], scores[able], strict=True))


def _recall(found: Result, exact: Result) -> float:
    """An item that ties with the exact answer's last is as right as that one."""
    wanted = exact[1][exact[0] >= 0]
    if not len(wanted):
        return 1.0
    right = np.isin(found[0], exact[0]) | (found[1] >= wanted[-1])
    return float((right & (found[0] >= 0)).sum() / len(wanted))
