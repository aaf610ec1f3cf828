"""How much of exact search's answer an index finds, on requests like the real ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.search import DEPTH
from nextpick.data.arrays import Floats, Rows
from nextpick.data.dataset import Dataset
from nextpick.paths.search import VectorIndex
from nextpick.paths.vectors import VectorPath

QUERIES = 300
STANDARD_ERRORS = 2

Result = tuple[Rows, Floats]


@dataclass(frozen=True)
class RecallCheck:
    queries: list[tuple[Floats, Gate]]

    @classmethod
    def from_histories(cls, path: VectorPath, data: Dataset, seed: int) -> Self:
        """Queries lie elsewhere than items do, so item vectors would flatter an index."""
        log, queries = data.events, []
        for user in np.random.default_rng(seed).permutation(log.user_count)[:QUERIES].tolist():
            history = History(user, log.items[log.span(user)], log.times[log.span(user)])
            if (query := path.encode(history)) is not None:
                queries.append((query, Gate.all_but(len(data.items), history.items)))
        return cls(queries)

    def results(self, index: Any) -> list[Result]:
        searcher = VectorIndex(index)
        return [_best(*searcher.search(query, gate, DEPTH)) for query, gate in self.queries]

    def recall(self, index: Any, truth: list[Result]) -> tuple[float, float]:
        """The mean recall, and what is assured of it given that the queries are a sample."""
        recalls = np.array(list(map(_recall, self.results(index), truth)))
        error = recalls.std() / np.sqrt(len(recalls))
        return float(recalls.mean()), float(recalls.mean() - STANDARD_ERRORS * error)


def _best(rows: Rows, scores: Floats) -> Result:
    places = np.argsort(-scores, kind="stable")[:DEPTH]
    return rows[places], scores[places]


def _recall(found: Result, exact: Result) -> float:
    """An item that ties with the exact answer's last is as right as that one."""
    wanted = exact[1][exact[0] >= 0]
    if not len(wanted):
        return 1.0
    right = np.isin(found[0], exact[0]) | (found[1] >= wanted[-1])
    return float((right & (found[0] >= 0)).sum() / len(wanted))
