"""EGES (Wang et al., 2018): item vectors from walks on the graph of consecutive items."""

import numpy as np

from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.recall.context import Batch
from nextpick.recall.vectors import VectorPath

HISTORY_WINDOW = 20


class Eges(VectorPath):
    def source_weights(self, features: TokenFeatures, learned: Rows) -> Floats:
        """[items, 1 + fields]: the share of the ID, then of each attribute, in an item's vector.

        A new item is the plain mean of its attributes, or UNK if it has none.
        """
        logits = self.arrays["source_logits"][learned]
        fields = features.field_presence()[:, : logits.shape[1] - 1]
        present = np.column_stack(((learned != UNKNOWN) | ~fields.any(axis=1), fields))
        weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * present
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        weights = self.source_weights(features, learned)
        ids = self.arrays["item_ids"][learned]
        vectors = ids * weights[:, :1] + self.pool_attributes(features, weights[:, 1:])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / lengths.clip(min=1e-12), np.float32)

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        items, recency, _ = batch.recent_items(self.options["decay"], HISTORY_WINDOW)
        return (recency[:, None] @ self.take_rows("vectors", items))[:, 0], batch.has_known_items
