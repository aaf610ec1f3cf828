"""The two-tower model: a user tower and an item tower that meet only in a dot product."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from pydantic import PositiveInt

from nextpick.config.rules import ConfigSection
from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.recall.context import Batch
from nextpick.recall.onnx import OnnxGraph
from nextpick.recall.uses import PathUses
from nextpick.recall.vectors import VectorPath
from nextpick.storage.base import Attributes
from nextpick.users.features import USER_ENCODER_FILE, UserEncoder

HISTORY_WINDOW = 50
POOLING_DECAYS = (0.0, 0.7, 0.95)
"""The history is pooled once for each: the last item, the last few, and lasting taste."""

NEW_ITEM_VECTOR_SCALE = 1.35
"""A new item has no ID embedding, so without scaling its vector is too short to rank highly."""


def _pooling_weights(length: int) -> Floats:
    """Compute each item's share in each pool, for a history of this length.

    The result is [decays, HISTORY_WINDOW], oldest first, with any padding before the items.
    """
    ages = np.arange(HISTORY_WINDOW)[::-1]
    is_in_history = ages < length
    weights = np.array(POOLING_DECAYS)[:, None] ** ages * is_in_history
    return np.asarray(weights / weights.sum(axis=1, keepdims=True).clip(min=1), np.float32)


POOLING_WEIGHTS = np.array([_pooling_weights(length) for length in range(HISTORY_WINDOW + 1)])
"""[history lengths, decays, HISTORY_WINDOW]"""


class TwoTowerSettings(ConfigSection):
    """The `[two_tower]` section, for the two-tower model."""

    dimensions: PositiveInt = 64
    attributes: bool = True


class TwoTower(VectorPath):
    """Encodes users and items with two networks.

    The item tower reads an item's ID and attributes. The user tower reads the user's ID,
    attributes and pooled history, so it can serve a user who has only attributes.
    """

    name = "two_tower"
    description = "Matches users to items"
    settings_type = TwoTowerSettings
    uses = PathUses(fills_new_item_slots=True)
    new_item_vector_scale = NEW_ITEM_VECTOR_SCALE
    user_arrays = ("users", "user_described")

    @cached_property
    def _user_tower(self) -> OnnxGraph:
        return OnnxGraph(self.folder / "user_tower.onnx")

    @cached_property
    def _item_tower(self) -> OnnxGraph:
        return OnnxGraph(self.folder / "item_tower.onnx")

    @cached_property
    def _embed_user_attributes(self) -> Callable[[Attributes], Floats | None]:
        encoder = UserEncoder.load(self.folder / USER_ENCODER_FILE)
        return encoder.make_embedder(self.arrays["user_tokens"])

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        id_embeddings = self.arrays["item_ids"][learned]
        return self._item_tower(np.hstack((id_embeddings, self.pool_attributes(features))))

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        # The first half of a user's row embeds the ID, and the second half the attributes.
        users = self.arrays["users"][batch.users]
        half = users.shape[1] // 2
        has_attributes = self.arrays["user_described"][batch.users]
        for request, context in enumerate(batch.contexts):
            if context.attributes is None:
                continue
            embedding = self._embed_user_attributes(context.attributes)
            has_attributes[request] = embedding is not None
            if embedding is None:
                embedding = self.arrays["users"][UNKNOWN, half:]
            users[request, half:] = embedding

        history, _ = batch.last_items_and_gaps(HISTORY_WINDOW)
        pooling_weights = POOLING_WEIGHTS.take(batch.lengths, axis=0, mode="clip")
        pools = pooling_weights @ self.take_rows("vectors", history)  # [requests, decays, dims]
        inputs = np.concatenate((users, pools.reshape(len(batch), -1)), axis=1)
        return self._user_tower(inputs), has_attributes | batch.has_known_items
