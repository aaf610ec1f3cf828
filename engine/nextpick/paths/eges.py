"""EGES (Wang et al., 2018): item vectors from walks on the graph of consecutive items."""

import numpy as np

from nextpick.answering.history import History
from nextpick.data.arrays import Floats
from nextpick.data.features import Features
from nextpick.data.ids import UNKNOWN
from nextpick.paths.vectors import VectorPath

WINDOW = 20
AGES = np.arange(WINDOW, dtype=np.float32)[::-1]


class Eges(VectorPath):
    def source_weights(self, features: Features) -> Floats:
        """[items, 1 + fields]: the share of the ID, then of each attribute, in an item's vector.

        A new item is the plain mean of its attributes, or UNK if it has none.
        """
        rows = self.learned_rows(features)
        logits = self.arrays["source_logits"][rows]
        fields = features.present()[:, : logits.shape[1] - 1]
        present = np.column_stack(((rows != UNKNOWN) | ~fields.any(axis=1), fields))
        weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * present
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    def embed_items(self, features: Features) -> Floats:
        weights = self.source_weights(features)
        ids = self.arrays["item_ids"][self.learned_rows(features)]
        vectors = ids * weights[:, :1] + self.pooled_attributes(features, weights[:, 1:])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / lengths.clip(min=1e-12), np.float32)

    def encode(self, history: History) -> Floats | None:
        items = history.items[history.items != UNKNOWN][-WINDOW:]
        if not len(items):
            return None
        weights = np.float32(self.options["decay"]) ** AGES[-len(items) :]
        return np.asarray(weights @ self.arrays["vectors"][items])
