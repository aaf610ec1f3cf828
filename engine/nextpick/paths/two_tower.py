"""The two-tower model: a user tower and an item tower that meet only in a dot product."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from nextpick.answering.history import History
from nextpick.data.arrays import Floats, Rows
from nextpick.data.features import Features
from nextpick.data.ids import UNKNOWN
from nextpick.paths.graphs import Graph
from nextpick.paths.vectors import VectorPath
from nextpick.stores.base import Attributes
from nextpick.users.traits import Traits

TRAITS_FILE = "traits.json"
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

    @cached_property
    def _item_tower(self) -> Graph:
        return Graph(self.folder / "item_tower.onnx")

    @cached_property
    def _traits(self) -> Callable[[Attributes], Floats | None]:
        return Traits.load(self.folder / TRAITS_FILE).embedder(self.arrays["user_tokens"])

    def embed(self, features: Features, learned: Rows) -> Floats:
        tower = self._item_tower
        inputs = np.hstack((self.arrays["item_ids"][learned], self.pooled_attributes(features)))
        starts = range(0, len(inputs), EMBEDDING_BATCH)
        vectors = np.vstack([tower(inputs[start : start + EMBEDDING_BATCH]) for start in starts])
        vectors[:-1][learned[:-1] == UNKNOWN] *= NEW_ITEM_STRETCH
        return vectors

    def encode(self, history: History) -> Floats | None:
        user, described = (self.arrays[name][history.user] for name in ("users", "user_described"))
        if history.attributes is not None:
            # The first half of a user's row is for the ID, and the second for the attributes.
            traits, half = self._traits(history.attributes), len(user) // 2
            described = traits is not None
            user = np.append(
                user[:half], self.arrays["users"][UNKNOWN, half:] if traits is None else traits
            )
        if not (described or history.has_known_items):
            return None
        items = history.items[-WINDOW:]
        pools = pooling_weights(len(items)) @ self.take("vectors", items)
        inputs = np.concatenate((user, pools.ravel()))
        return self._user_tower(inputs[None])[0]  # type: ignore[no-any-return]
