"""EGES (Wang et al., 2018): item vectors from walks on the graph of consecutive items."""

import numpy as np

from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.recall.context import Batch
from nextpick.recall.vectors import MIN_NORM, VectorPath

HISTORY_WINDOW = 20


class Eges(VectorPath):
    """Scores an item by its cosine similarity to the latest items, weighted by their recency.

    An item's vector is a weighted mean of its ID embedding and its attribute embeddings.
    """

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

        The result is [items, 1 + fields]. A new item is the plain mean of its attributes, or has
        the unknown item's ID embedding if it has none.
        """
        logits = self.arrays["source_logits"][learned]
        field_count = logits.shape[1] - 1
        has_field = features.field_presence()[:, :field_count]
        uses_id = (learned != UNKNOWN) | ~has_field.any(axis=1)
        is_present = np.column_stack((uses_id, has_field))
        # A softmax over the sources that the item has.
        weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * is_present
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
