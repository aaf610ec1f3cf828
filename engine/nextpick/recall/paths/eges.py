"""EGES (Wang et al., 2018): item vectors from walks on the graph of consecutive items."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from nextpick.config.rules import ConfigSection, PositiveNumber
from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.recall.context import Batch
from nextpick.recall.uses import PathUses
from nextpick.recall.vectors import MIN_NORM, VectorPath

HISTORY_WINDOW = 20


WalkBias = Annotated[float, Field(ge=0.1, le=10)]


class EgesSettings(ConfigSection):
    """The `[eges]` section, for item embeddings learned from random walks."""

    dimensions: PositiveInt = 64
    variant: Literal["eges", "ges", "bge"] = "eges"
    visit_gap_minutes: PositiveNumber = 60.0
    edge_power: Annotated[float, Field(gt=0, le=4)] = 2.0
    max_user_events: PositiveInt = 3500
    walk_return: WalkBias = 1.0
    walk_outward: WalkBias = 1.0
    start_from: str | None = None
    share_ids: bool = False


class Eges(VectorPath):
    """Scores an item by its cosine similarity to the latest items, weighted by their recency.

    An item's vector is a weighted mean of its ID embedding and its attribute embeddings.
    """

    name = "eges"
    description = "Near in the graph of sessions"
    settings_type = EgesSettings
    # It weighs less for a new item, whose vector is only a mean of its attributes.
    uses = PathUses(similar_weight=1.0, similar_to_new_weight=0.3, fills_new_item_slots=True)

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        recent = batch.recent_items(self.options["decay"], HISTORY_WINDOW)
        vectors = self.take_rows("vectors", recent.items)  # [requests, window, dimensions]
        weighted_sums = recent.recency_weights[:, None] @ vectors  # [requests, 1, dimensions]
        return weighted_sums[:, 0], batch.has_known_items

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        weights = self.source_weights(features, learned)
        id_part = self.arrays["item_ids"][learned] * weights[:, :1]
        vectors = id_part + self.pool_attributes(features, weights[:, 1:])
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / norms.clip(min=MIN_NORM), np.float32)

    def source_weights(self, features: TokenFeatures, learned: Rows) -> Floats:
        """Compute the share of the ID, and then of each attribute, in each item's vector.

        The result is [items, 1 + fields]. A new item's attributes have the weights that all items
        share. If it has none, it has the unknown item's ID embedding.
        """
        logits = self.arrays["source_logits"][learned]
        field_count = logits.shape[1] - 1
        has_field = features.field_presence()[:, :field_count]
        uses_id = (learned != UNKNOWN) | ~has_field.any(axis=1)
        is_present = np.column_stack((uses_id, has_field))
        # A softmax over the sources that the item has.
        weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * is_present
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
