"""The learned ranker: a linear score plus boosted trees, over what the paths say of each item."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows, load_arrays, save_arrays
from nextpick.data.events import NO_TIME, SECOND
from nextpick.errors import InputError
from nextpick.kernels.scoring import ranker_scores
from nextpick.kernels.sparse import look_up_ragged
from nextpick.ranking.format_1_features import format_1_feature_names
from nextpick.recall.base import Candidates
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import PATHS

RECALL_DEPTH = 100
"""How many items each path offers, and how many of the best fused ones the ranker reorders."""

HISTORY_FEATURES = ("history.log_length", "history.log_last_gap")
FEATURE_NAMES_FILE = "features.json"


def feature_names(paths: Sequence[str]) -> list[str]:
    return [
        *HISTORY_FEATURES,
        *(
            f"{name}.{feature}"
            for name in paths
            for feature in ("log_rank", "below_best", "score", *PATHS[name].extra_signals)
        ),
    ]


def build_ranker_features(
    paths: Sequence[str], found: Mapping[str, Candidates], batch: Batch, rows: Rows
) -> Floats:
    """[features, requests, items], as `feature_names` has them. None depends on an ID or a row.

    A rank past CANDIDATES counts as none. A path that found nothing says nothing.
    """
    widths = [3 + len(PATHS[name].extra_signals) for name in paths]
    features = np.zeros((len(HISTORY_FEATURES) + sum(widths), *rows.shape), np.float32)
    at, unranked = len(HISTORY_FEATURES), math.log1p(RECALL_DEPTH)
    features[:at] = np.array([_history_features(each) for each in batch.contexts]).T[:, :, None]
    for name, width in zip(paths, widths, strict=True):
        (listed, scores, signals, _), own = found[name], features[at : at + width]
        listed = listed[:, :RECALL_DEPTH]
        starts, ranks = _log_ranks(*listed.shape)
        own[0] = look_up_ragged(starts, listed.ravel(), ranks, rows, unranked)
        if signals is not None:
            for place, signal in enumerate(signals(rows), 2):
                own[place] = signal
            np.subtract(own[2], scores[:, :1], out=own[1])
            if -1 in listed[:, 0].tolist():
                own[1:, listed[:, 0] < 0] = 0
        at += width
    return features


@lru_cache(256)
def _log_ranks(requests: int, depth: int) -> tuple[Ints, Floats]:
    ranks = np.log1p(np.arange(depth)).astype(np.float32)
    return np.arange(requests + 1) * depth, np.tile(ranks, requests)


def _history_features(context: RecallContext) -> tuple[float, float]:
    times = context.times[-2:].tolist()
    gap = -1.0 if len(times) < 2 or NO_TIME in times else math.log1p((times[1] - times[0]) / SECOND)
    return math.log1p(len(context.items)), gap


@dataclass(frozen=True)
class Ranker:
    """Each tree is complete, so node `n` has the children `2n + 1` and `2n + 2`."""

    weights: Floats  # [features]
    splits: Rows  # [trees, inner nodes]: the feature that each node reads
    thresholds: Array  # [trees, inner nodes]: a greater value goes right
    leaves: Floats  # [trees, leaves]
    names: tuple[str, ...]  # [features]

    @classmethod
    def load(cls, folder: Path, paths: Sequence[str]) -> Self:
        """Load a ranker over these paths, and refuse one that this code cannot feed."""
        file = folder / FEATURE_NAMES_FILE
        names = json.loads(file.read_bytes()) if file.exists() else format_1_feature_names(paths)
        known = set(feature_names([path for path in paths if path in PATHS]))
        if lacking := [name for name in names if name not in known]:
            raise InputError(
                f"The ranker in {folder} needs features that this nextpick does not compute: "
                f"{', '.join(lacking)}. Use the nextpick that trained it, or train again."
            )
        ranker = cls(**load_arrays(folder), names=tuple(names))
        if len(ranker.weights) != len(names):
            raise ValueError(f"The ranker has {len(ranker.weights)} weights for {len(names)} names")
        return ranker

    def save(self, folder: Path) -> None:
        save_arrays(
            folder,
            weights=self.weights,
            splits=self.splits,
            thresholds=self.thresholds,
            leaves=self.leaves,
        )
        (folder / FEATURE_NAMES_FILE).write_text(json.dumps(self.names))

    def feature_indices(self, names: Sequence[str]) -> Ints | None:
        """The place of each of its features among these, or None if they are just its own."""
        if tuple(names) == self.names:
            return None
        return np.array([names.index(name) for name in self.names])

    def scores(self, features: Floats) -> Floats:
        """The first axis is that of its own features, and the scores have the others."""
        flat = features.reshape(len(features), -1)
        scores = ranker_scores(flat, self.weights, self.splits, self._rounded_down, self.leaves)
        return scores.reshape(features.shape[1:])

    @cached_property
    def _rounded_down(self) -> Floats:
        """A feature exceeds one of these exactly if it exceeds the threshold."""
        nearest = self.thresholds.astype(np.float32)
        return np.where(nearest > self.thresholds, np.nextafter(nearest, -np.inf), nearest)
