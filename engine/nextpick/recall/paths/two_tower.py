"""The two-tower model: a user tower and an item tower that meet only in a dot product."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.recall.context import Batch
from nextpick.recall.onnx import OnnxGraph
from nextpick.recall.vectors import VectorPath
from nextpick.storage.base import Attributes
from nextpick.users.features import UserEncoder

USER_ENCODER_FILE = "traits.json"
HISTORY_WINDOW = 50
POOLING_DECAYS = (0.0, 0.7, 0.95)
"""The history is pooled once for each: the last item, the last few, and lasting taste."""

NEW_ITEM_VECTOR_SCALE = 1.35
"""Without an ID the item tower hedges, and its vector is too short ever to reach a first page."""


def _pooling_weights(length: int) -> Floats:
    """[decays, WINDOW]: the share of each item, oldest first after the padding, in each pool."""
    ages = np.arange(HISTORY_WINDOW)[::-1]
    weights = np.array(POOLING_DECAYS)[:, None] ** ages * (ages < length)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True).clip(min=1), np.float32)


POOLING_WEIGHTS = np.array([_pooling_weights(length) for length in range(HISTORY_WINDOW + 1)])


class TwoTower(VectorPath):
    new_item_vector_scale = NEW_ITEM_VECTOR_SCALE
    user_arrays = ("users", "user_described")

    @cached_property
    def _user_tower(self) -> OnnxGraph:
        return OnnxGraph(self.folder / "user_tower.onnx")

    @cached_property
    def _item_tower(self) -> OnnxGraph:
        return OnnxGraph(self.folder / "item_tower.onnx")

    @cached_property
    def _traits(self) -> Callable[[Attributes], Floats | None]:
        return UserEncoder.load(self.folder / USER_ENCODER_FILE).make_embedder(
            self.arrays["user_tokens"]
        )

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        ids = self.arrays["item_ids"][learned]
        return self._item_tower(np.hstack((ids, self.pool_attributes(features))))

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        users, described = (self.arrays[name][batch.users] for name in ("users", "user_described"))
        for at, context in enumerate(batch.contexts):
            if context.attributes is not None:
                # The first half of a user's row is for the ID, and the second for the attributes.
                traits, half = self._traits(context.attributes), users.shape[1] // 2
                described[at] = traits is not None
                users[at, half:] = (
                    self.arrays["users"][UNKNOWN, half:] if traits is None else traits
                )
        weights = POOLING_WEIGHTS.take(batch.lengths, axis=0, mode="clip")
        pools = weights @ self.take_rows("vectors", batch.last_items_and_gaps(HISTORY_WINDOW)[0])
        inputs = np.concatenate((users, pools.reshape(len(batch), -1)), axis=1)
        return self._user_tower(inputs), described | batch.has_known_items
