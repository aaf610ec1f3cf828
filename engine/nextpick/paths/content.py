"""TF-IDF similarity between an item's attributes and those of the latest items."""

from typing import Self

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import best_places, best_sums, sparse_cosines, sum_neighbours
from nextpick.data.arrays import Array, Floats, Ints, Rows, offsets_of, padded
from nextpick.data.features import Features
from nextpick.paths.base import NO_CANDIDATES, Candidates, RecallPath
from nextpick.paths.neighbours import NO_PRIOR, latest_known
from nextpick.paths.overlay import Overlay

LISTS = ("offsets", "items", "weights")
WINDOW = 8
DENSE_IDF = 5.0
"""A vector attribute weighs as much as a label that one item in 150 has."""

ITEMS_PER_TOKEN = 150
"""A common token proposes only the items in which it weighs most. Their scores are then exact."""


class Content(RecallPath):
    needs_events = False
    reads_all_labels = True
    extra_signals = ("to_last", "to_second_last", "to_nearest")

    def catalogue_arrays(self, features: Features) -> dict[str, Array]:
        tokens = features.tokens[:-1]
        uses = np.bincount(tokens[_known(features)[:-1]], minlength=features.size).clip(min=1)
        idf = np.log((len(tokens) + 1) / uses)
        weights = _tf_idf(features, idf)[:-1]
        counts = padded(self.arrays["log_counts"], len(tokens) + 1)
        order = np.lexsort((self.ties, -counts[:-1])).astype(np.int32)
        lists = _item_lists(order, tokens[order], weights[order], features.size, ITEMS_PER_TOKEN)
        arrays = {"tokens": np.ascontiguousarray(tokens), "tf_idf": weights, "popularity": counts}
        return arrays | dict(zip(LISTS, lists, strict=True)) | {"idf": idf}

    def overlay_arrays(self, features: Features) -> dict[str, Array]:
        return {"tokens": features.tokens, "tf_idf": _tf_idf(features, self.arrays["idf"])}

    def with_overlay(self, overlay: Overlay, ties: Ints) -> Self:
        larger = super().with_overlay(overlay, ties)
        tokens, weights = (overlay.arrays[name][:-1] for name in ("tokens", "tf_idf"))
        lists = _item_lists(overlay.rows, tokens, weights, len(self.arrays["idf"]), len(tokens))
        larger.arrays = self.arrays | {f"later_{n}": a for n, a in zip(LISTS, lists, strict=True)}
        return larger

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        items, recency = latest_known(history, self.options["decay"])
        items, recency = items[-WINDOW:], recency[-WINDOW:]
        weights = self.take("tf_idf", items)
        if not weights.any():
            return NO_CANDIDATES
        recency = recency / recency.sum()

        def signals(rows: Rows) -> list[Array]:
            cosines = self._cosines(items, rows)
            counts = self.arrays["popularity"].take(rows, mode="clip")
            scores = recency @ cosines + np.float32(self.options["popularity"]) * counts
            return [scores, cosines[-1], cosines[-2:][0], cosines.max(axis=0)]

        if (rows := gate.few()) is not None:
            rows = rows[signals(rows)[-1] != 0]
        else:
            wanted = self.take("tokens", items).ravel(), (weights * recency[:, None]).ravel()
            rows = self._sharing(*wanted, gate, count + count // 2 + 20)
        scores = signals(rows)[0]
        best = best_places(rows, scores, self.ties, count)
        return Candidates(rows[best], scores[best], signals)

    def links(self, items: Rows, row: int) -> Array:
        return self._cosines(items, np.array([row], np.int32))[:, 0]

    def _sharing(self, tokens: Rows, weights: Floats, gate: Gate, count: int) -> Rows:
        """The items that share most of these tokens: from the version, then from the overlay."""
        found = []
        for prefix in ("",) if self.overlay is None else ("", "later_"):
            offsets, items, shares = (self.arrays[prefix + name] for name in LISTS)
            sums = sum_neighbours(tokens, weights, offsets, items, shares, len(self.ties))
            found.append(best_sums(*sums, NO_PRIOR, gate.bitmap, self.ties, count)[0])
        return np.concatenate(found)

    def _cosines(self, items: Rows, others: Rows) -> Floats:
        if self.overlay is None:
            return sparse_cosines(self.arrays["tokens"], self.arrays["tf_idf"], items, others)
        rows = np.concatenate((items, others))
        places = np.split(np.arange(len(rows), dtype=np.int32), [len(items)])
        return sparse_cosines(self.take("tokens", rows), self.take("tf_idf", rows), *places)


def _known(features: Features) -> Array:
    return np.asarray((features.weights != 0) & (features.tokens != features.unknowns))


def _tf_idf(features: Features, idf: Array) -> Floats:
    """[rows, slots], each row of length 1 or all zeros. UNK says nothing, and weighs nothing."""
    # The root gives a field of many tokens the same length as a field of one.
    frequency = np.where(features.dense, features.weights, np.sqrt(np.abs(features.weights)))
    tf_idf = (
        _known(features) * frequency * np.where(features.dense, DENSE_IDF, idf[features.tokens])
    )
    lengths = np.linalg.norm(tf_idf, axis=1, keepdims=True).clip(min=1e-12)
    return np.asarray(tf_idf / lengths, np.float32)


def _item_lists(rows: Rows, tokens: Rows, weights: Floats, size: int, most: int) -> list[Array]:
    """For each token, the items in which it weighs most. Of equals, the earlier are kept."""
    places, slots = np.nonzero(weights)
    token, weight = tokens[places, slots], weights[places, slots]
    order, uses = np.lexsort((-np.abs(weight), token)), np.bincount(token, minlength=size)
    kept = order[np.arange(len(order)) - offsets_of(uses)[token[order]] < most]
    return [offsets_of(uses.clip(max=most)), rows[places[kept]], weight[kept]]
