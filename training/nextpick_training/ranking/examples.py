"""What the ranker learns from: the fused lists of the validation cases that hold a target."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Ints, load_arrays, save_arrays
from nextpick.ranking.ranker import RECALL_DEPTH, feature_names
from nextpick_training.common.metrics import K, ndcg
from nextpick_training.common.splits import HeldOutCase, case_weights

PATHS_FILE = "paths.json"

PADDING_LOGIT = -1e4
"""Added to the scores of a list's padding, so that a softmax gives it no weight."""


class LabelledList(NamedTuple):
    """One case's fused list, as the ranker's features and labels."""

    features: Floats  # [features, candidates]
    hits: Bools  # [candidates]: whether each is one of the case's targets


@dataclass(frozen=True)
class RankerExamples:
    """The candidate lists that the ranker learns from, in fused order and padded to one length."""

    paths: tuple[str, ...]
    """The recall paths that the features come from."""
    features: Floats  # [lists, candidates, features]
    real: Bools  # [lists, candidates]: false in the padding
    hits: Bools  # [lists, candidates]: true for the case's targets
    users: Ints  # [lists]
    targets: Ints  # [lists]: how many targets the case has, whether recalled or not
    weights: Array  # [lists]: the case's share of the mean over all cases

    @classmethod
    def from_lists(
        cls, paths: Sequence[str], cases: list[HeldOutCase], lists: Mapping[int, LabelledList]
    ) -> Self:
        """Pad and stack the lists of some of the cases. `lists` is keyed by index in `cases`."""
        shape = (len(lists), RECALL_DEPTH)
        features = np.zeros((*shape, len(feature_names(paths))), np.float32)
        real = np.zeros(shape, bool)
        hits = np.zeros(shape, bool)
        for row, labelled in enumerate(lists.values()):
            length = len(labelled.hits)
            features[row, :length] = labelled.features.T
            hits[row, :length] = labelled.hits
            real[row, :length] = True

        case_indices = list(lists)
        return cls(
            paths=tuple(paths),
            features=features,
            real=real,
            hits=hits,
            users=np.array([cases[index].user for index in case_indices], np.int64),
            targets=np.array([len(cases[index].targets) for index in case_indices], np.int64),
            weights=case_weights(cases)[case_indices],
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        paths = json.loads((folder / PATHS_FILE).read_bytes())
        return cls(tuple(paths), **load_arrays(folder))

    def save(self, folder: Path) -> None:
        save_arrays(folder, **self._arrays())
        (folder / PATHS_FILE).write_text(json.dumps(self.paths))

    def __len__(self) -> int:
        return len(self.users)

    def take(self, selection: Array | slice) -> Self:
        """Return only the lists that a mask, indices or a slice select."""
        selected = {name: array[selection] for name, array in self._arrays().items()}
        return replace(self, **selected)

    def spaced(self, count: int) -> Self:
        """Return about `count` evenly spaced lists, since a replay's are in order of time."""
        return self.take(slice(None, None, max(len(self) // count, 1)))

    def with_equal_weights(self, case_count: int) -> Self:
        """Return the examples weighted as a mean over so many cases, and not over their users."""
        return replace(self, weights=np.full(len(self), 1 / case_count))

    def loss_weights(self) -> Floats:
        """Return [lists, 1]. A basket says more than a click, but not in proportion to its size."""
        hit_counts = self.hits.sum(axis=1, keepdims=True)
        weights = self.weights[:, None] / self.weights.mean() * np.sqrt(hit_counts)
        return np.asarray(weights, np.float32)

    def select_paths(self, paths: Sequence[str]) -> Self:
        """Return the same lists with only the features that a ranker over `paths` reads."""
        if tuple(paths) == self.paths:
            return self
        all_names = feature_names(self.paths)
        columns = [all_names.index(name) for name in feature_names(paths)]
        return replace(self, paths=tuple(paths), features=self.features.take(columns, axis=2))

    def weighted_ndcg(self, scores: Array | None = None) -> float:
        """Return these lists' part of the mean NDCG over all cases."""
        return float(self.list_ndcgs(scores) @ self.weights)

    def list_ndcgs(self, scores: Array | None = None) -> Array:
        """Return each list's NDCG.

        The lists are ordered by `scores`, [lists, candidates], or else left in fused order.
        """
        hits = self.hits
        if scores is not None:
            sort_keys = np.where(self.real, -scores, np.inf)
            order = np.argsort(sort_keys, axis=1, kind="stable")
            hits = np.take_along_axis(hits, order[:, :K], axis=1)
        return ndcg(hits, self.targets)

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if name != "paths"}
