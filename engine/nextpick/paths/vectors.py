"""Paths that turn a history into one vector and look for the nearest items."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import best_places
from nextpick.answering.steps import Steps, completed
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
    `embed`, and the FAISS index, so it can take in new items without torch.
    """

    optional = False
    extra_signals = ("to_last",)

    def catalogue_arrays(self, features: Features) -> dict[str, Array]:
        return self._described(features, self.learned_rows(features))

    def overlay_arrays(self, features: Features) -> dict[str, Array]:
        return self._described(features, np.full(len(features.tokens), UNKNOWN, np.int32))

    def _described(self, features: Features, learned: Rows) -> dict[str, Array]:
        return {
            "vectors": self.embed(features, learned),
            "searchable": self.searchable(features, learned),
        }

    @abstractmethod
    def encode(self, history: History) -> Floats | None:
        """The vector to search with, or None when there is nothing to go on."""

    @abstractmethod
    def embed(self, features: Features, learned: Rows) -> Floats:
        """A vector for each row of the features, given its row in `item_ids`."""

    def searchable(self, features: Features, learned: Rows) -> Bools:
        """Which items have a vector worth finding: learned, or made from known attributes."""
        described = features.described() & (len(self.arrays["item_tokens"]) > 0)
        return np.asarray(described | (learned != UNKNOWN))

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
        return completed(self.recalling(history, gate, count))

    def recalling(self, history: History, gate: Gate, count: int) -> Steps[Candidates]:
        query = self.encode(history)
        if query is None:
            return NO_CANDIDATES
        yield
        rows, scores = self._nearest(query, gate, count)
        yield
        best = best_places(rows, scores, self.ties, count)

        def signals(rows: Rows) -> list[Array]:
            chosen = self.take("vectors", rows)
            return [chosen @ query, chosen @ self.take("vectors", history.items[-1:])[0]]

        return Candidates(rows[best], scores[best], signals)

    def links(self, items: Rows, row: int) -> Array:
        vectors = self.take("vectors", np.append(items, row).astype(np.int32))
        lengths = np.linalg.norm(vectors[:-1], axis=1).clip(min=1e-12)
        return np.asarray(vectors[:-1] @ vectors[-1] / lengths)

    def _nearest(self, query: Floats, gate: Gate, count: int) -> tuple[Rows, Floats]:
        """In no order. A row is -1 where it is to be passed over."""
        if (few := gate.few()) is not None:
            few = few[self.take("searchable", few)]
            return few, self.take("vectors", few) @ query
        rows, scores = self.index.search(query, gate, count)
        if self.overlay is None:
            return rows, scores
        later, arrays = self.overlay.rows, self.overlay.arrays
        later = np.where(gate.allows_each(later) & arrays["searchable"][:-1], later, np.int32(-1))
        return np.concatenate((rows, later)), np.append(scores, arrays["vectors"][:-1] @ query)
