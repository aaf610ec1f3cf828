"""Paths that turn a history into one vector and look for the nearest items."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.kernels.scoring import dot_products
from nextpick.kernels.topk import shortlist_top_k, top_k
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import Batch

if TYPE_CHECKING:
    from nextpick.recall.ann import VectorIndex

INDEX_FILE = "index.faiss"
ITEM_BATCH_SIZE = 2048


class VectorPath(RecallPath):
    """Every table of items or users ends with its UNK row, so the row UNKNOWN (-1) reads it.

    Training exports `item_ids`, `item_tokens` and `trained`. The index stage adds `vectors`, from
    `embed`, and the FAISS index, so it can take in new items without torch.
    """

    optional = False
    extra_signals = ("to_last",)
    new_item_vector_scale: ClassVar[float] = 1.0

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        return self.build_item_arrays(features, self.learned_rows(features))

    def overlay_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        return self.build_item_arrays(features, np.full(len(features.tokens), UNKNOWN, np.int32))

    def build_item_arrays(self, features: TokenFeatures, learned: Rows) -> dict[str, Array]:
        """The features' last row is UNK's."""
        parts = [slice(at, at + ITEM_BATCH_SIZE) for at in range(0, len(learned), ITEM_BATCH_SIZE)]
        vectors = np.vstack([self.embed(features.take(part), learned[part]) for part in parts])
        vectors[:-1][learned[:-1] == UNKNOWN] *= self.new_item_vector_scale
        return {"vectors": vectors, "searchable": self.are_searchable(features, learned)}

    @abstractmethod
    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        """Each request's vector to search with, and whether it had anything to go on."""

    @abstractmethod
    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        """A vector for each row of the features, given its row in `item_ids`."""

    def are_searchable(self, features: TokenFeatures, learned: Rows) -> Bools:
        """Which items have a vector worth finding: learned, or made from known attributes."""
        described = features.has_known_attributes() & (len(self.arrays["item_tokens"]) > 0)
        return np.asarray(described | (learned != UNKNOWN))

    def learned_rows(self, features: TokenFeatures) -> Rows:
        """For each item, its row in `item_ids`: UNKNOWN if training saw no event on it."""
        rows = np.full(len(features.tokens), UNKNOWN, np.int32)
        trained = np.flatnonzero(self.arrays["trained"])
        rows[trained] = trained
        return rows

    def pool_attributes(
        self, features: TokenFeatures, field_weights: Floats | None = None
    ) -> Floats:
        table = self.arrays["item_tokens"]
        if not len(table):
            return np.zeros((len(features.tokens), table.shape[1]), np.float32)
        return features.pool(table, field_weights)

    @cached_property
    def index(self) -> "VectorIndex":
        # Training runs `encode` to check its export, and faiss must stay out of torch's process.
        from nextpick.recall.ann import VectorIndex

        indexed, spare = self.arrays["searchable"][:-1], int(self.arrays["spare"][0])
        return VectorIndex.open(self.folder / INDEX_FILE, indexed, spare)

    def recall(self, batch: Batch, count: int) -> Candidates:
        queries, able = self.encode(batch)
        if not able.any():
            return no_candidates(batch)
        rows = self._proposals(queries, able, batch, count)
        best, scores, _ = top_k(rows, self._products(rows, queries), self.tie_breakers, count)

        def signals(rows: Rows) -> list[Array]:
            last = self.take_rows("vectors", batch.last_items_and_gaps(1)[0].ravel())
            return [self._products(rows, queries), self._products(rows, last)]

        return Candidates(best, scores, signals)

    def link_strengths(self, items: Rows, row: int) -> Array:
        vectors = self.take_rows("vectors", np.append(items, row).astype(np.int32))
        lengths = np.linalg.norm(vectors[:-1], axis=1).clip(min=1e-12)
        return np.asarray(vectors[:-1] @ vectors[-1] / lengths)

    def _proposals(self, queries: Floats, able: Bools, batch: Batch, count: int) -> Rows:
        """Items among which are the nearest: from the index, then from the overlay."""
        rows = self.index.search(queries, able, batch, count)
        if self.overlay is not None and len(later := self.overlay.rows):
            arrays = self.overlay.arrays
            scores = queries @ arrays["vectors"][:-1].T
            scores[:, ~arrays["searchable"][:-1]] = scores[~able] = -np.inf
            rows = np.hstack((rows, shortlist_top_k(later, scores, batch.bitmaps, count)))
        return rows

    def _products(self, rows: Rows, queries: Floats) -> Floats:
        (vectors,), (places,) = self.gather_for_kernel(["vectors"], [rows])
        return dot_products(vectors, places, queries)
