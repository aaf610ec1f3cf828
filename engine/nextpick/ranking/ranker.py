"""The learned ranker, and the features that it reads from the recall paths and the history."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows, load_arrays, save_arrays
from nextpick.data.events import NO_TIME, SECOND
from nextpick.errors import InputError
from nextpick.kernels import EMPTY
from nextpick.kernels.scoring import network_scores, tree_scores
from nextpick.kernels.sparse import look_up_ragged
from nextpick.ranking.format_1_features import format_1_feature_names
from nextpick.recall.base import Candidates
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import PATHS

RECALL_DEPTH = 100
"""How many items each path offers, and how many of the best fused ones the ranker reorders."""

HISTORY_FEATURES = ("history.log_length", "history.log_last_gap")
COMMON_PATH_FEATURES = ("log_rank", "below_best", "score")
"""The features that every path has, before its `extra_signals`."""
LOG_RANK, BELOW_BEST, SCORE = range(len(COMMON_PATH_FEATURES))

UNKNOWN_LOG_GAP = -1.0
"""The value of `history.log_last_gap` for a history that does not end in two events with times."""

FEATURE_NAMES_FILE = "features.json"


@dataclass(frozen=True)
class Ranker(ABC):
    """Scores candidates from their features. A subclass adds its arrays as fields."""

    names: tuple[str, ...] = field(kw_only=True)
    """The names of its features."""

    @staticmethod
    def load(folder: Path, paths: Sequence[str]) -> "Ranker":
        """Load a ranker over these paths. Refuse it if this code cannot compute its features."""
        file = folder / FEATURE_NAMES_FILE
        names = json.loads(file.read_bytes()) if file.exists() else format_1_feature_names(paths)
        known_paths = [path for path in paths if path in PATHS]
        computable = set(feature_names(known_paths))
        missing = [name for name in names if name not in computable]
        if missing:
            raise InputError(
                f"The ranker in {folder} needs features that this nextpick does not compute: "
                f"{', '.join(missing)}. Use the nextpick that trained it, or train again."
            )
        arrays = load_arrays(folder)
        if len(arrays["weights"]) != len(names):
            raise ValueError(f"The ranker's weights do not fit its {len(names)} feature names")
        ranker_type = TreeRanker if "splits" in arrays else NetworkRanker
        return ranker_type(**arrays, names=tuple(names))

    def save(self, folder: Path) -> None:
        arrays = {own.name: getattr(self, own.name) for own in fields(self) if own.name != "names"}
        save_arrays(folder, **arrays)
        (folder / FEATURE_NAMES_FILE).write_text(json.dumps(self.names))

    def feature_indices(self, names: Sequence[str]) -> Ints | None:
        """Find each of the ranker's features in `names`. Return None if the lists are equal."""
        if tuple(names) == self.names:
            return None
        return np.array([names.index(name) for name in self.names])

    def scores(self, features: Floats) -> Floats:
        """Score `features` [features, ...], in the order of `names`. The result is [...]."""
        flat = features.reshape(len(features), -1)
        return self._score_items(flat).reshape(features.shape[1:])

    @abstractmethod
    def _score_items(self, features: Floats) -> Floats:
        """Score `features` [features, items]."""


@dataclass(frozen=True)
class TreeRanker(Ranker):
    """The ranker of an ordinary pipeline: a linear model plus gradient-boosted trees.

    Each tree is complete, so node `n` has the children `2n + 1` and `2n + 2`.
    """

    weights: Floats  # [features]
    splits: Rows  # [trees, inner nodes]: the feature that each node reads
    thresholds: Array  # [trees, inner nodes]: a greater value goes right
    leaves: Floats  # [trees, leaves]

    def _score_items(self, features: Floats) -> Floats:
        thresholds = self._float32_thresholds
        return tree_scores(features, self.weights, self.splits, thresholds, self.leaves)

    @cached_property
    def _float32_thresholds(self) -> Floats:
        """The thresholds rounded down, so that a float32 feature compares with them as before."""
        nearest = self.thresholds.astype(np.float32)
        return np.where(nearest > self.thresholds, np.nextafter(nearest, -np.inf), nearest)


@dataclass(frozen=True)
class NetworkRanker(Ranker):
    """The ranker of a live pipeline: a neural network with one hidden layer.

    On the many features of a replay it is as accurate as trees, and quicker to fit and to run.
    """

    bounds: Floats  # [2, features]
    """The least and the greatest value in training. It cannot be trusted beyond them."""
    weights: Floats  # [features, units]
    biases: Floats  # [units]
    output_weights: Floats  # [units]

    def _score_items(self, features: Floats) -> Floats:
        return network_scores(features, self.bounds, self.weights, self.biases, self.output_weights)


def feature_names(paths: Sequence[str]) -> list[str]:
    """List the features that `build_ranker_features` computes for these paths, in its order."""
    names = list(HISTORY_FEATURES)
    for path in paths:
        path_features = (*COMMON_PATH_FEATURES, *PATHS[path].extra_signals)
        names += [f"{path}.{feature}" for feature in path_features]
    return names


def build_ranker_features(
    paths: Sequence[str], candidates: Mapping[str, Candidates], batch: Batch, rows: Rows
) -> Floats:
    """Compute the features of `rows` [requests, items], as [features, requests, items].

    No feature depends on an item's ID or row number. An item that is not among a path's first
    RECALL_DEPTH gets the rank after them. If a path found nothing for a request, its other
    features are 0.
    """
    widths = [len(COMMON_PATH_FEATURES) + len(PATHS[name].extra_signals) for name in paths]
    features = np.zeros((len(HISTORY_FEATURES) + sum(widths), *rows.shape), np.float32)
    history_features = np.array([_history_features(context) for context in batch.contexts])
    features[: len(HISTORY_FEATURES)] = history_features.T[:, :, None]

    unranked = math.log1p(RECALL_DEPTH)
    first_feature = len(HISTORY_FEATURES)
    for name, width in zip(paths, widths, strict=True):
        path_candidates = candidates[name]
        path_features = features[first_feature : first_feature + width]
        first_feature += width
        listed = path_candidates.rows[:, :RECALL_DEPTH]
        starts, log_ranks = _log_ranks(*listed.shape)
        path_features[LOG_RANK] = look_up_ragged(starts, listed.ravel(), log_ranks, rows, unranked)
        if path_candidates.signals is None:
            continue
        for feature, signal in enumerate(path_candidates.signals(rows), start=SCORE):
            path_features[feature] = signal
        best_scores = path_candidates.scores[:, :1]
        np.subtract(path_features[SCORE], best_scores, out=path_features[BELOW_BEST])
        best_rows = listed[:, 0]
        if EMPTY in best_rows.tolist():
            path_features[BELOW_BEST:, best_rows < 0] = 0
    return features


@lru_cache(maxsize=256)
def _log_ranks(request_count: int, depth: int) -> tuple[Ints, Floats]:
    """Return where each list starts, and the log rank of each entry, for lists end to end."""
    starts = np.arange(request_count + 1) * depth
    log_ranks = np.log1p(np.arange(depth)).astype(np.float32)
    return starts, np.tile(log_ranks, request_count)


def _history_features(context: RecallContext) -> tuple[float, float]:
    log_length = math.log1p(len(context.items))
    last_times = context.times[-2:].tolist()
    if len(last_times) < 2 or NO_TIME in last_times:
        return log_length, UNKNOWN_LOG_GAP
    gap_seconds = (last_times[1] - last_times[0]) / SECOND
    return log_length, math.log1p(gap_seconds)
