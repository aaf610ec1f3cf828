"""TF-IDF similarity between an item's attributes and those of the latest items."""

from typing import Self

import numpy as np

from nextpick.data.arrays import (
    Array,
    Floats,
    Ints,
    Rows,
    lengths_to_offsets,
    pad_with_zeros,
    stack_padded,
)
from nextpick.data.features import TokenFeatures
from nextpick.kernels.sparse import sparse_cosines, sum_neighbours
from nextpick.kernels.topk import top_k, top_k_ragged
from nextpick.recall.base import Candidates, NewItemOverlay, RecallPath, no_candidates
from nextpick.recall.context import Batch
from nextpick.recall.neighbours import NO_PRIOR

INVERTED_INDEX_ARRAYS = ("offsets", "items", "weights")
HISTORY_WINDOW = 8
MAX_EXACTLY_SCORED_ITEMS = 2000
"""If a gate allows so few items, each is scored."""

DENSE_IDF = 5.0
"""A vector attribute weighs as much as a label that one item in 150 has."""

MAX_ITEMS_PER_TOKEN = 150
"""A common token proposes only the items in which it weighs most. Their scores are then exact."""


class Content(RecallPath):
    needs_events = False
    reads_all_labels = True
    extra_signals = ("to_last", "to_second_last", "to_nearest")

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        tokens = features.tokens[:-1]
        uses = np.bincount(tokens[_known(features)[:-1]], minlength=features.token_count).clip(
            min=1
        )
        idf = np.log((len(tokens) + 1) / uses)
        weights = _tf_idf(features, idf)[:-1]
        counts = pad_with_zeros(self.arrays["log_counts"], len(tokens) + 1)
        order = np.lexsort((self.tie_breakers, -counts[:-1])).astype(np.int32)
        lists = _item_lists(
            order, tokens[order], weights[order], features.token_count, MAX_ITEMS_PER_TOKEN
        )
        arrays = {"tokens": np.ascontiguousarray(tokens), "tf_idf": weights, "popularity": counts}
        return arrays | dict(zip(INVERTED_INDEX_ARRAYS, lists, strict=True)) | {"idf": idf}

    def overlay_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        return {"tokens": features.tokens, "tf_idf": _tf_idf(features, self.arrays["idf"])}

    def with_overlay(self, overlay: NewItemOverlay, ties: Ints) -> Self:
        larger = super().with_overlay(overlay, ties)
        tokens, weights = (overlay.arrays[name][:-1] for name in ("tokens", "tf_idf"))
        lists = _item_lists(overlay.rows, tokens, weights, len(self.arrays["idf"]), len(tokens))
        larger.arrays = self.arrays | {
            f"later_{n}": a for n, a in zip(INVERTED_INDEX_ARRAYS, lists, strict=True)
        }
        return larger

    def recall(self, batch: Batch, count: int) -> Candidates:
        latest = batch.recent_items(self.options["decay"], HISTORY_WINDOW)
        items, shares = latest.items, latest.normalised_weights[:, :, None]
        weights = self.take_rows("tf_idf", items) * shares
        if not weights.any():
            return no_candidates(batch)

        def scored(rows: Rows) -> tuple[Floats, Floats]:
            cosines = self._cosines(items, rows)
            counts = self.arrays["popularity"].take(rows, mode="clip")
            prior = np.float32(self.options["popularity"]) * counts
            return np.einsum("rci,ri->rc", cosines, shares[:, :, 0]) + prior, cosines

        def signals(rows: Rows) -> list[Array]:
            scores, cosines = scored(rows)
            second = np.where(items[:, -2:-1] < 0, cosines[:, :, -1], cosines[:, :, -2])
            return [
                scores,
                cosines[:, :, -1],
                second,
                cosines.transpose(2, 0, 1).copy().max(axis=0),
            ]

        rows = self._sharing(items, weights, batch, count + count // 2 + 20)
        best, scores, _ = top_k(rows, scored(rows)[0], self.tie_breakers, count)
        return Candidates(best, scores, signals)

    def link_strengths(self, items: Rows, row: int) -> Array:
        return self._cosines(items[None], np.array([[row]], np.int32)).ravel()

    def _sharing(self, items: Rows, weights: Floats, batch: Batch, count: int) -> Rows:
        """The items that share most of these tokens: from the version, then from the overlay."""
        wanted = [
            each.reshape(len(batch), -1) for each in (self.take_rows("tokens", items), weights)
        ]
        tokens, found = np.where(wanted[1] != 0, wanted[0], np.int32(-1)), []
        for prefix in ("",) if self.overlay is None else ("", "later_"):
            offsets, listed, shares = (self.arrays[prefix + name] for name in INVERTED_INDEX_ARRAYS)
            sums = sum_neighbours(
                tokens, wanted[1], offsets, listed, shares, len(self.tie_breakers)
            )
            found.append(top_k_ragged(*sums, NO_PRIOR, batch.bitmaps, self.tie_breakers, count)[0])
        rows = list(np.hstack(found))
        for at, mask in enumerate(batch.masks):
            if (few := mask.rows_if_few(MAX_EXACTLY_SCORED_ITEMS)) is not None:
                rows[at] = few[self._cosines(items[at : at + 1], few[None])[0].any(axis=1)]
        return stack_padded(rows)

    def _cosines(self, items: Rows, others: Rows) -> Floats:
        (tokens, weights), (items, others) = self.gather_for_kernel(
            ["tokens", "tf_idf"], [items, others]
        )
        return sparse_cosines(tokens, weights, items, others)


def _known(features: TokenFeatures) -> Array:
    return np.asarray((features.weights != 0) & (features.tokens != features.unknown_tokens))


def _tf_idf(features: TokenFeatures, idf: Array) -> Floats:
    """[rows, slots], each row of length 1 or all zeros. UNK says nothing, and weighs nothing."""
    # The root gives a field of many tokens the same length as a field of one.
    frequency = np.where(features.is_dense, features.weights, np.sqrt(np.abs(features.weights)))
    tf_idf = (
        _known(features) * frequency * np.where(features.is_dense, DENSE_IDF, idf[features.tokens])
    )
    lengths = np.linalg.norm(tf_idf, axis=1, keepdims=True).clip(min=1e-12)
    return np.asarray(tf_idf / lengths, np.float32)


def _item_lists(rows: Rows, tokens: Rows, weights: Floats, size: int, most: int) -> list[Array]:
    """For each token, the items in which it weighs most. Of equals, the earlier are kept."""
    places, slots = np.nonzero(weights)
    token, weight = tokens[places, slots], weights[places, slots]
    order, uses = np.lexsort((-np.abs(weight), token)), np.bincount(token, minlength=size)
    kept = order[np.arange(len(order)) - lengths_to_offsets(uses)[token[order]] < most]
    return [lengths_to_offsets(uses.clip(max=most)), rows[places[kept]], weight[kept]]
