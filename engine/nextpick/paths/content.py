"""TF-IDF similarity between an item's attributes and those of the latest items."""

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import best_places, best_sums, sparse_cosines, sum_neighbours
from nextpick.data.arrays import Array, Rows, offsets_of
from nextpick.data.features import Features
from nextpick.paths.base import NO_CANDIDATES, Candidates, RecallPath
from nextpick.paths.neighbours import NO_PRIOR, latest_known

WINDOW = 8
DENSE_IDF = 5.0
"""A vector attribute weighs as much as a label that one item in 150 has."""

ITEMS_PER_TOKEN = 150
"""A common token proposes only the items in which it weighs most. Their scores are then exact."""


class Content(RecallPath):
    extra_signals = ("to_last", "to_second_last", "to_nearest")

    def catalogue_arrays(self, features: Features) -> dict[str, Array]:
        tokens, weights = features.tokens[:-1], _tf_idf(features)
        counts = np.zeros(len(tokens), np.float32)
        counts[: len(self.arrays["log_counts"])] = self.arrays["log_counts"]
        items, slots = np.nonzero(weights)
        token, weight = tokens[items, slots], weights[items, slots]
        order = np.lexsort((self.ties[items], -counts[items], -np.abs(weight), token))
        uses = np.bincount(token, minlength=features.size)
        kept = order[np.arange(len(order)) - offsets_of(uses)[token[order]] < ITEMS_PER_TOKEN]
        return {
            "tokens": np.ascontiguousarray(tokens),
            "tf_idf": weights,
            "popularity": counts,
            "offsets": offsets_of(uses.clip(max=ITEMS_PER_TOKEN)),
            "items": items[kept].astype(np.int32),
            "weights": weight[kept],
        }

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        table = self.arrays
        items, recency = (each[-WINDOW:] for each in latest_known(history, self.options["decay"]))
        if not len(items) or not len(table["items"]):
            return NO_CANDIDATES
        recency = recency / recency.sum()

        def signals(rows: Rows) -> list[Array]:
            cosines = sparse_cosines(table["tokens"], table["tf_idf"], items, rows)
            prior = np.float32(self.options["popularity"]) * table["popularity"][rows]
            return [recency @ cosines + prior, cosines[-1], cosines[-2:][0], cosines.max(axis=0)]

        wanted = (table["tf_idf"][items] * recency[:, None]).ravel()
        lists = table["offsets"], table["items"], table["weights"]
        sums = sum_neighbours(table["tokens"][items].ravel(), wanted, *lists, len(self.ties))
        rows, _ = best_sums(*sums, NO_PRIOR, gate.bitmap, self.ties, count + count // 2 + 20)
        scores = signals(rows)[0]
        best = best_places(rows, scores, self.ties, count)
        return Candidates(rows[best], scores[best], signals)


def _tf_idf(features: Features) -> Array:
    """[items, slots], each row of length 1 or all zeros. UNK says nothing, and weighs nothing."""
    tokens, weights = features.tokens[:-1], features.weights[:-1]
    known = (weights != 0) & (tokens != features.unknowns)
    uses = np.bincount(tokens[known], minlength=features.size).clip(min=1)
    # The root gives a field of many tokens the same length as a field of one.
    frequency = np.where(features.dense, weights, np.sqrt(np.abs(weights)))
    tf_idf = (
        known
        * frequency
        * np.where(features.dense, DENSE_IDF, np.log((len(tokens) + 1) / uses[tokens]))
    )
    lengths = np.linalg.norm(tf_idf, axis=1, keepdims=True).clip(min=1e-12)
    return np.asarray(tf_idf / lengths, np.float32)
