"""The validation score that early stopping watches."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Array, Ints, Rows
from nextpick.data.events import EventLog
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.common.splits import HeldOutCase, excluded_items
from nextpick_training.nn.base import Network
from nextpick_training.sampling.sequences import WindowCutter

MAX_EARLY_STOPPING_CASES = 4000
CASE_BATCH_SIZE = 256
MAX_NEGATIVES = 40_000
"""In a larger catalogue, targets are ranked against a sample of this many items."""

VALIDATION_NDCG_DEPTH = 50
"""NDCG this deep is steadier from one check to the next than NDCG@10, and moves with it."""


class NetworkValidator:
    """A function that gives a network's mean NDCG on held-out cases, computed in torch.

    Scores are [cases, columns], with a column for each of the items that are ranked.
    """

    def __init__(
        self, log: EventLog, cases: list[HeldOutCase], item_count: int, seen: SeenMode
    ) -> None:
        # Histories of similar length are batched together, so that there is little padding.
        cases = sorted(cases[:MAX_EARLY_STOPPING_CASES], key=lambda case: log.positions[case.start])
        self._cases = cases
        self._case_batches = [
            cases[start : start + CASE_BATCH_SIZE]
            for start in range(0, len(cases), CASE_BATCH_SIZE)
        ]
        self._cutter = WindowCutter(log)

        self._ranked_items = _choose_ranked_items(log, cases, item_count)
        self._item_columns = np.full(item_count, -1)
        self._item_columns[self._ranked_items] = np.arange(len(self._ranked_items))
        self._excluded_columns = {
            case.start: self._to_columns(excluded_items(case.user_history(log), seen))
            for case in cases
        }

    @torch.no_grad()
    def __call__(self, net: Network[Any]) -> float:
        item_vectors = net.item_vectors(net.to_tensor(self._ranked_items))
        lists: list[Array] = []
        for cases in self._case_batches:
            lists.extend(self._rank(net, item_vectors, cases))
        return mean_ndcg(lists, self._cases, VALIDATION_NDCG_DEPTH)

    def _rank(self, net: Network[Any], item_vectors: Tensor, cases: list[HeldOutCase]) -> Array:
        """Return [cases, depth]: each case's best item rows, padded with -1."""
        starts = np.array([case.start for case in cases])
        windows = self._cutter.cut_before(starts, net.window)
        scores = net.query_vectors(windows) @ item_vectors.T
        self._mask_scores(net, scores, cases)
        best = scores.topk(min(VALIDATION_NDCG_DEPTH, len(item_vectors)))
        rows = self._ranked_items[best.indices.cpu().numpy()]
        is_masked = best.values.isinf().cpu().numpy()
        return np.where(is_masked, -1, rows)

    def _mask_scores(self, net: Network[Any], scores: Tensor, cases: list[HeldOutCase]) -> None:
        """Set to minus infinity the scores of untrained items, and of those a case may not list."""
        is_trained = net.items.trained[net.to_tensor(self._ranked_items)]
        scores.masked_fill_(~is_trained, -torch.inf)

        is_sampled_split = cases[0].candidates is not None
        if is_sampled_split:
            is_allowed = np.zeros(scores.shape, bool)
            for row, case in enumerate(cases):
                is_allowed[row, self._item_columns[case.candidates]] = True
            scores.masked_fill_(net.to_tensor(~is_allowed), -torch.inf)
        else:
            excluded = [self._excluded_columns[case.start] for case in cases]
            rows = np.repeat(np.arange(len(cases)), [len(columns) for columns in excluded])
            columns = np.concatenate(excluded, dtype=np.int64)
            scores[net.to_tensor(rows), net.to_tensor(columns)] = -torch.inf

    def _to_columns(self, item_rows: Rows) -> Rows:
        """Return the columns of those of the items that are ranked."""
        columns = self._item_columns[item_rows[item_rows < len(self._item_columns)]]
        return columns[columns >= 0].astype(np.int32)


def _choose_ranked_items(log: EventLog, cases: list[HeldOutCase], item_count: int) -> Ints:
    """Return every item or, if there are very many, the cases' items and a sample by popularity."""
    if item_count <= MAX_NEGATIVES:
        return np.arange(item_count)
    negatives = np.random.default_rng(0).choice(log.items, MAX_NEGATIVES)
    case_items = [case.targets if case.candidates is None else case.candidates for case in cases]
    return np.unique(np.concatenate([negatives, *case_items])).astype(np.int64)
