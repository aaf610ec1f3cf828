"""The score that early stopping watches."""

from typing import Any

import numpy as np
import torch

from nextpick.data.events import EventLog
from nextpick.rules import Seen
from nextpick_training.evaluation.metrics import mean_ndcg
from nextpick_training.evaluation.splits import Case
from nextpick_training.learning.sequences import WindowCutter
from nextpick_training.nets.base import Network

MOST_CASES = 4000
MOST_SCORES = 2**24
DEPTH = 50
"""NDCG this deep is steadier from one check to the next than NDCG@10, and moves with it."""


class Validator:
    def __init__(self, log: EventLog, cases: list[Case], items: int, seen: Seen) -> None:
        cases = sorted(cases[:MOST_CASES], key=lambda case: log.positions[case.start])
        size = min(max(MOST_SCORES // items, 1), 256)
        self._batches = [cases[start : start + size] for start in range(0, len(cases), size)]
        self._cases, self._log, self._seen = cases, log, seen
        self._cutter = WindowCutter(log)

    @torch.no_grad()
    def __call__(self, net: Network[Any]) -> float:
        catalogue = net.catalogue()
        lists = [ranked for cases in self._batches for ranked in self._rank(net, catalogue, cases)]
        return mean_ndcg(lists, self._cases, DEPTH)

    def _rank(self, net: Network[Any], catalogue: torch.Tensor, cases: list[Case]) -> Any:
        windows = self._cutter.before(np.array([case.start for case in cases]), net.window)
        scores = net.queries(windows) @ catalogue.T
        scores.masked_fill_(~net.items.trained[: len(catalogue)], -torch.inf)
        if cases[0].candidates is not None:
            allowed = np.zeros(scores.shape, bool)
            for row, case in enumerate(cases):
                allowed[row, case.candidates] = True
            scores.masked_fill_(net.tensor(~allowed), -torch.inf)
        elif self._seen == "hide":
            histories = [case.history(self._log).items for case in cases]
            owners = np.repeat(np.arange(len(cases)), list(map(len, histories)))
            scores[net.tensor(owners), net.tensor(np.concatenate(histories))] = -torch.inf
        best = scores.topk(min(DEPTH, len(catalogue)))
        return best.indices.masked_fill(best.values.isinf(), -1).cpu().numpy()
