"""Paths that turn a history into one vector and look for the nearest items."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import best_places
from nextpick.data.arrays import Array, Bools, Floats, Rows
from nextpick.data.features import Features
from nextpick.data.ids import UNKNOWN
from nextpick.paths.base import NO_CANDIDATES, Candidates, RecallPath

if TYPE_CHECKING:
    from nextpick.paths.search import VectorIndex

INDEX_FILE = "index.faiss"


class VectorPath(RecallPath):
    """Every table of items or users ends with its UNK row, so the row UNKNOWN (-1) reads it.

    Training exports `item_ids`, `item_tokens` and `trained`. The index stage adds `vectors`, from
    `embed_items`, and the FAISS index, so it can take in new items without torch.
    """

    optional = False
    extra_signals = ("to_last",)

    def catalogue_arrays(self, features: Features) -> dict[str, Array]:
        return {"vectors": self.embed_items(features)}

    @abstractmethod
    def encode(self, history: History) -> Floats | None:
        """The vector to search with, or None when there is nothing to go on."""

    @abstractmethod
    def embed_items(self, features: Features) -> Floats:
        """A vector for each row of the features."""

    def searchable(self, features: Features) -> Bools:
        """Which items have a vector worth finding: learned, or made from known attributes."""
        described = features.described() & (len(self.arrays["item_tokens"]) > 0)
        return np.asarray(described | (self.learned_rows(features) != UNKNOWN))[:-1]

    def learned_rows(self, features: Features) -> Rows:
        """For each item, its row in `item_ids`: UNKNOWN if training saw no event on it."""
        rows = np.full(len(features.tokens), UNKNOWN, np.int32)
        trained = np.flatnonzero(self.arrays["trained"])
        rows[trained] = trained
        return rows

    def pooled_attributes(self, features: Features, field_weights: Floats | None = None) -> Floats:
        table = self.arrays["item_tokens"]
        if not len(table):
            return np.zeros((len(features.tokens), table.shape[1]), np.float32)
        return features.pool(table, field_weights)

    @cached_property
    def index(self) -> "VectorIndex":
        # Training runs `encode` to check its export, and faiss must stay out of torch's process.
        from nextpick.paths.search import VectorIndex

        return VectorIndex.open(self.folder / INDEX_FILE)

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        query = self.encode(history)
        if query is None:
            return NO_CANDIDATES
        rows, scores = self.index.search(query, gate, count)
        best = best_places(rows, scores, self.ties, count)

        def signals(rows: Rows) -> list[Array]:
            vectors = self.arrays["vectors"]
            chosen = vectors.take(rows, axis=0)
            return [chosen @ query, chosen @ vectors[history.items[-1]]]

        return Candidates(rows[best], scores[best], signals)
