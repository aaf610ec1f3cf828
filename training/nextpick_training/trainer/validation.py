"""The score that early stopping watches."""

from typing import Any

import numpy as np
import torch

from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Ints, Rows
from nextpick.data.events import EventLog
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.common.splits import HeldOutCase, excluded_items
from nextpick_training.nn.base import Network
from nextpick_training.sampling.sequences import WindowCutter

MAX_EARLY_STOPPING_CASES, CASE_BATCH_SIZE = 4000, 256
MAX_NEGATIVES = 40_000
VALIDATION_NDCG_DEPTH = 50
"""NDCG this deep is steadier from one check to the next than NDCG@10, and moves with it."""


class NetworkValidator:
    def __init__(self, log: EventLog, cases: list[HeldOutCase], items: int, seen: SeenMode) -> None:
        cases = sorted(cases[:MAX_EARLY_STOPPING_CASES], key=lambda case: log.positions[case.start])
        self._batches = [
            cases[at : at + CASE_BATCH_SIZE] for at in range(0, len(cases), CASE_BATCH_SIZE)
        ]
        self._cases = cases
        self._cutter, self._rivals = WindowCutter(log), _rivals(log, cases, items)
        self._columns = np.full(items, -1)
        self._columns[self._rivals] = np.arange(len(self._rivals))
        self._blocked = {
            case.start: self._columns_of(excluded_items(case.user_history(log), seen))
            for case in cases
        }

    def _columns_of(self, rows: Rows) -> Rows:
        columns = self._columns[rows[rows < len(self._columns)]]
        return columns[columns >= 0].astype(np.int32)

    @torch.no_grad()
    def __call__(self, net: Network[Any]) -> float:
        vectors = net.item_vectors(net.to_tensor(self._rivals))
        lists = [ranked for cases in self._batches for ranked in self._rank(net, vectors, cases)]
        return mean_ndcg(lists, self._cases, VALIDATION_NDCG_DEPTH)

    def _rank(self, net: Network[Any], vectors: torch.Tensor, cases: list[HeldOutCase]) -> Any:
        windows = self._cutter.cut_before(np.array([case.start for case in cases]), net.window)
        scores = net.query_vectors(windows) @ vectors.T
        scores.masked_fill_(~net.items.trained[net.to_tensor(self._rivals)], -torch.inf)
        if cases[0].candidates is not None:
            allowed = np.zeros(scores.shape, bool)
            for row, case in enumerate(cases):
                allowed[row, self._columns[case.candidates]] = True
            scores.masked_fill_(net.to_tensor(~allowed), -torch.inf)
        else:
            blocked = [self._blocked[case.start] for case in cases]
            owners = np.repeat(np.arange(len(cases)), list(map(len, blocked)))
            columns = np.concatenate(blocked, dtype=np.int64)
            scores[net.to_tensor(owners), net.to_tensor(columns)] = -torch.inf
        best = scores.topk(min(VALIDATION_NDCG_DEPTH, len(vectors)))
        rows = self._rivals[best.indices.cpu().numpy()]
        return np.where(best.values.isinf().cpu().numpy(), -1, rows)


def _rivals(log: EventLog, cases: list[HeldOutCase], items: int) -> Ints:
    """Every item or, of very many, the targets beside a sample of the events' items."""
    if items <= MAX_NEGATIVES:
        return np.arange(items)
    drawn = np.random.default_rng(0).choice(log.items, MAX_NEGATIVES)
    own = [case.targets if case.candidates is None else case.candidates for case in cases]
    return np.unique(np.concatenate([drawn, *own])).astype(np.int64)
