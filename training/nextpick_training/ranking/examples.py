"""What the ranker learns from: the fused lists of the validation cases that hold a target."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Ints, load_arrays, save_arrays
from nextpick.ranking.ranker import RECALL_DEPTH, feature_names
from nextpick_training.common.metrics import K, ndcg
from nextpick_training.common.splits import HeldOutCase, case_weights


@dataclass(frozen=True)
class RankerExamples:
    """Lists are in fused order, padded to one length."""

    paths: tuple[str, ...]
    features: Floats  # [lists, candidates, features]
    real: Bools  # [lists, candidates]
    hits: Bools  # [lists, candidates]
    users: Ints  # [lists]
    targets: Ints  # [lists]: how many the case has, found or not
    weights: Array  # [lists]: its share of the mean over all cases

    @classmethod
    def from_lists(
        cls,
        paths: Sequence[str],
        cases: list[HeldOutCase],
        lists: Mapping[int, tuple[Floats, Bools]],
    ) -> Self:
        """`lists` has the features and the hits of some cases, by their place."""
        features = np.zeros((len(lists), RECALL_DEPTH, len(feature_names(paths))), np.float32)
        real, hits = np.zeros((2, len(lists), RECALL_DEPTH), bool)
        for row, (columns, found) in enumerate(lists.values()):
            features[row, : len(found)], hits[row, : len(found)] = columns.T, found
            real[row, : len(found)] = True
        users = np.array([cases[place].user for place in lists], np.int64)
        targets = np.array([len(cases[place].targets) for place in lists], np.int64)
        return cls(
            tuple(paths), features, real, hits, users, targets, case_weights(cases)[list(lists)]
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(tuple(json.loads((folder / "paths.json").read_bytes())), **load_arrays(folder))

    def save(self, folder: Path) -> None:
        save_arrays(folder, **self._arrays())
        (folder / "paths.json").write_text(json.dumps(self.paths))

    def __len__(self) -> int:
        return len(self.users)

    def take(self, lists: Array | slice) -> Self:
        return replace(self, **{name: array[lists] for name, array in self._arrays().items()})

    def select_paths(self, paths: Sequence[str]) -> Self:
        columns = list(map(feature_names(self.paths).index, feature_names(paths)))
        return replace(self, paths=tuple(paths), features=self.features.take(columns, axis=2))

    def weighted_ndcg(self, scores: Array | None = None) -> float:
        """These lists' part of the mean NDCG when ordered by `scores`, or left as fused."""
        hits = self.hits
        if scores is not None:
            order = np.argsort(np.where(self.real, -scores, np.inf), axis=1, kind="stable")
            hits = np.take_along_axis(hits, order[:, :K], axis=1)
        return float(ndcg(hits, self.targets) @ self.weights)

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if name != "paths"}
