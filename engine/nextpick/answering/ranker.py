"""The learned ranker: a linear score plus boosted trees, over what the paths say of each item."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.answering.history import History
from nextpick.answering.kernels import by_rank, sum_trees
from nextpick.answering.steps import Steps
from nextpick.data.arrays import Array, Floats, Rows, load_arrays, save_arrays
from nextpick.data.events import NO_TIME, SECOND
from nextpick.paths import PATHS
from nextpick.paths.base import Candidates

CANDIDATES = 100
"""How many of the best fused items the ranker reorders."""

LOG_RANKS = np.log(np.arange(1, CANDIDATES + 2, dtype=np.float32))
HISTORY_FEATURES = ("history.log_length", "history.log_last_gap")


def feature_names(paths: Sequence[str]) -> list[str]:
    return [
        *HISTORY_FEATURES,
        *(
            f"{name}.{feature}"
            for name in paths
            for feature in ("log_rank", "below_best", "score", *PATHS[name].extra_signals)
        ),
    ]


def features_of(
    paths: Sequence[str], found: Mapping[str, Candidates], history: History, rows: Rows
) -> Steps[Floats]:
    """[features, items], in the order of `feature_names`. No feature depends on an ID or a row."""
    widths = [3 + len(PATHS[name].extra_signals) for name in paths]
    features = np.zeros((len(HISTORY_FEATURES) + sum(widths), len(rows)), np.float32)
    features[0], features[1] = math.log1p(len(history.items)), _log_last_gap(history)
    at = len(HISTORY_FEATURES)
    for name, width in zip(paths, widths, strict=True):
        yield
        candidates = found[name]
        features[at] = by_rank(candidates.rows, rows, LOG_RANKS)
        if candidates.signals is not None:
            for place, signal in enumerate(candidates.signals(rows), at + 2):
                features[place] = signal
            if len(candidates.scores):
                features[at + 1] = features[at + 2] - candidates.scores[0]
        at += width
    yield
    return features


def _log_last_gap(history: History) -> float:
    times = history.times[-2:].tolist()
    if len(times) < 2 or NO_TIME in times:
        return -1.0
    return math.log1p((times[1] - times[0]) / SECOND)


@dataclass(frozen=True)
class Ranker:
    """Each tree is complete, so node `n` has the children `2n + 1` and `2n + 2`."""

    weights: Floats  # [features]
    splits: Rows  # [trees, inner nodes]: the feature that each node reads
    thresholds: Array  # [trees, inner nodes]: a greater value goes right
    leaves: Floats  # [trees, leaves]

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**load_arrays(folder))

    def save(self, folder: Path) -> None:
        save_arrays(folder, **vars(self))

    def scores(self, features: Floats) -> Floats:
        trees = sum_trees(features, self.splits, self.thresholds, self.leaves)
        return np.asarray(self.weights @ features + trees)
