"""Paths that turn a history into one vector and look for the nearest items."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.kernels import EMPTY
from nextpick.kernels.scoring import dot_products
from nextpick.kernels.topk import shortlist_top_k, top_k
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import Batch

if TYPE_CHECKING:
    from nextpick.recall.ann import VectorIndex

INDEX_FILE = "index.faiss"
ITEM_BATCH_SIZE = 2048
MIN_NORM = 1e-12
"""Avoids a division by zero when a vector of zeros is normalised."""


class VectorPath(RecallPath):
    """A path that scores an item by the dot product of its vector and the request's.

    A subclass implements `embed`, for items, and `encode`, for requests.

    Training exports the arrays `item_ids` (ID embeddings), `item_tokens` (attribute embeddings)
    and `trained`. The index stage adds `vectors`, from `embed`, and the FAISS index, so it can
    take in new items without torch. Every table of items or users ends with a row for an unknown
    one (UNK), so indexing with UNKNOWN (-1) reads that.

    The signal `to_last` is the dot product of an item's vector and the last history item's.
    """

    is_network = True
    optional = False
    has_item_neighbours = True
    extra_signals = ("to_last",)
    new_item_vector_scale: ClassVar[float] = 1.0
    """Multiplies the vectors of items that have no learned ID embedding."""

    @abstractmethod
    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        """Return the query vectors [requests, dimensions], and which of them are usable.

        A query is not usable if the path knows nothing about the request.
        """

    @abstractmethod
    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        """Compute item vectors [items, dimensions] from features and from rows in `item_ids`."""

    def recall(self, batch: Batch, count: int) -> Candidates:
        queries, is_usable = self.encode(batch)
        if not is_usable.any():
            return no_candidates(batch)
        shortlist = self._shortlist(queries, is_usable, batch, count)
        exact_scores = self._dot_products(shortlist, queries)
        best_rows, best_scores, _ = top_k(shortlist, exact_scores, self.tie_breakers, count)

        def signals(rows: Rows) -> list[Array]:
            last_items, _ = batch.last_items_and_gaps(width=1)
            last_vectors = self.take_rows("vectors", last_items.ravel())
            return [self._dot_products(rows, queries), self._dot_products(rows, last_vectors)]

        return Candidates(best_rows, best_scores, signals)

    def link_strengths(self, items: Rows, row: int) -> Array:
        vectors = self.take_rows("vectors", np.append(items, row).astype(np.int32))
        history_vectors = vectors[:-1]
        target_vector = vectors[-1]
        norms = np.linalg.norm(history_vectors, axis=1).clip(min=MIN_NORM)
        return np.asarray(history_vectors @ target_vector / norms)

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        return self.build_item_arrays(features, self.learned_rows(features))

    def overlay_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        none_learned = np.full(len(features.tokens), UNKNOWN, np.int32)
        return self.build_item_arrays(features, none_learned)

    def build_item_arrays(self, features: TokenFeatures, learned: Rows) -> dict[str, Array]:
        """Compute the arrays `vectors` and `searchable`. The features' last row is UNK's."""
        chunks = []
        for start in range(0, len(learned), ITEM_BATCH_SIZE):
            chunk = slice(start, start + ITEM_BATCH_SIZE)
            chunks.append(self.embed(features.take(chunk), learned[chunk]))
        vectors = np.vstack(chunks)
        is_new = learned[:-1] == UNKNOWN
        vectors[:-1][is_new] *= self.new_item_vector_scale
        return {"vectors": vectors, "searchable": self.are_searchable(features, learned)}

    def are_searchable(self, features: TokenFeatures, learned: Rows) -> Bools:
        """Mark the items whose vectors mean something: learned, or made from known attributes."""
        uses_attributes = len(self.arrays["item_tokens"]) > 0
        is_described = features.has_known_attributes() & uses_attributes
        return np.asarray(is_described | (learned != UNKNOWN))

    def learned_rows(self, features: TokenFeatures) -> Rows:
        """Return each item's row in `item_ids`, or UNKNOWN if training saw no event on it."""
        rows = np.full(len(features.tokens), UNKNOWN, np.int32)
        trained = np.flatnonzero(self.arrays["trained"])
        rows[trained] = trained
        return rows

    def pool_attributes(
        self, features: TokenFeatures, field_weights: Floats | None = None
    ) -> Floats:
        """Pool each item's attribute embeddings into one vector: zeros if the model has none."""
        embeddings = self.arrays["item_tokens"]
        if not len(embeddings):
            return np.zeros((len(features.tokens), embeddings.shape[1]), np.float32)
        return features.pool(embeddings, field_weights)

    @cached_property
    def index(self) -> "VectorIndex":
        """The FAISS index of the item vectors, which is opened on first use."""
        # Training runs `encode` to check its export, and faiss must stay out of torch's process.
        from nextpick.recall.ann import VectorIndex

        indexed = self.arrays["searchable"][:-1]
        refine_factor = int(self.arrays["spare"][0])
        return VectorIndex.open(self.folder / INDEX_FILE, indexed, refine_factor)

    def _shortlist(self, queries: Floats, is_usable: Bools, batch: Batch, count: int) -> Rows:
        """Find items that include the `count` nearest, in the index and in the overlay."""
        indexed_rows = self.index.search(queries, is_usable, batch, count)
        overlay = self.overlay
        if overlay is None or not len(overlay.rows):
            return indexed_rows
        scores = queries @ overlay.arrays["vectors"][:-1].T
        scores[:, ~overlay.arrays["searchable"][:-1]] = -np.inf
        scores[~is_usable] = -np.inf
        new_rows = shortlist_top_k(overlay.rows, scores, batch.bitmaps, count)
        return np.hstack((indexed_rows, new_rows))

    def _dot_products(self, rows: Rows, queries: Floats) -> Floats:
        overlay = self.overlay
        if overlay is None:
            return dot_products(self.arrays["vectors"], rows, queries)
        # Padding scores 0, so each item is scored from one table and is padding for the other.
        is_new = rows >= self.indexed_item_count
        new_vectors = overlay.arrays["vectors"]
        positions = np.full(rows.shape, EMPTY, np.int32)
        positions[is_new] = overlay.find_positions(rows[is_new]) % len(new_vectors)
        indexed_rows = np.where(is_new, np.int32(EMPTY), rows)
        scores = dot_products(self.arrays["vectors"], indexed_rows, queries)
        return scores + dot_products(new_vectors, positions, queries)
