"""The two-tower model: a user tower and an item tower that meet only in a dot product."""

from functools import cache, cached_property

import numpy as np

from nextpick.answering.history import History
from nextpick.data.arrays import Floats
from nextpick.data.features import Features
from nextpick.data.ids import UNKNOWN
from nextpick.paths.graphs import Graph
from nextpick.paths.vectors import VectorPath

WINDOW = 50
DECAYS = (0.0, 0.7, 0.95)
"""The history is pooled once for each: the last item, the last few, and lasting taste."""

NEW_ITEM_STRETCH = 1.35
"""Without an ID the item tower hedges, and its vector is too short ever to reach a first page."""

EMBEDDING_BATCH = 8192


@cache
def pooling_weights(length: int) -> Floats:
    """[decays, length]: the share of each item, oldest first, in each pool."""
    weights = np.array(DECAYS)[:, None] ** np.arange(length)[::-1]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True).clip(min=1), np.float32)


class TwoTower(VectorPath):
    @cached_property
    def _user_tower(self) -> Graph:
        return Graph(self.folder / "user_tower.onnx")

    def embed_items(self, features: Features) -> Floats:
        tower = Graph(self.folder / "item_tower.onnx")
        rows = self.learned_rows(features)
        inputs = np.hstack((self.arrays["item_ids"][rows], self.pooled_attributes(features)))
        starts = range(0, len(inputs), EMBEDDING_BATCH)
        vectors = np.vstack([tower(inputs[start : start + EMBEDDING_BATCH]) for start in starts])
        vectors[:-1][rows[:-1] == UNKNOWN] *= NEW_ITEM_STRETCH
        return vectors

    def encode(self, history: History) -> Floats | None:
        if not (history.has_known_items or self.arrays["user_described"][history.user]):
            return None
        items = history.items[-WINDOW:]
        pools = pooling_weights(len(items)) @ self.arrays["vectors"][items]
        inputs = np.concatenate((self.arrays["users"][history.user], pools.ravel()))
        return self._user_tower(inputs[None])[0]  # type: ignore[no-any-return]
