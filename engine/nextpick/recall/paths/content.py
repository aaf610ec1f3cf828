"""TF-IDF similarity between an item's attributes and those of the latest items."""

from collections.abc import Mapping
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
from nextpick.data.features import TokenFeatures, VocabularyScope
from nextpick.kernels import EMPTY
from nextpick.kernels.sparse import sparse_cosines, sum_neighbours
from nextpick.kernels.topk import top_k, top_k_ragged
from nextpick.recall.base import Candidates, NewItemOverlay, RecallPath, no_candidates
from nextpick.recall.context import Batch
from nextpick.recall.neighbours import NO_PRIOR
from nextpick.recall.uses import PathUses
from nextpick.recall.vectors import MIN_NORM

HISTORY_WINDOW = 8
MAX_EXACTLY_SCORED_ITEMS = 2000
"""If a mask allows at most this many items, all are scored and the index is not used."""

DENSE_IDF = 5.0
"""A vector attribute weighs as much as a label that one item in 150 has."""

MAX_ITEMS_PER_TOKEN = 150
"""A common token proposes only the items in which it weighs most. Their scores are then exact."""

SHORTLIST_MARGIN = 20
"""The index's scores are partial, so it is asked for half as many items again, plus this many."""

OVERLAY_PREFIX = "overlay_"
"""Comes before the names of the arrays of the new items' inverted index, which is never saved."""


class Content(RecallPath):
    """Scores an item by its mean TF-IDF cosine to the latest items, plus a popularity prior.

    An inverted index from attribute tokens to items gives a shortlist, which is then scored
    exactly. The signals are the cosines to the last, second last and most similar history item.
    """

    name = "content"
    description = "Alike in their attributes"
    uses = PathUses(
        similar_weight=1.0,
        similar_to_new_weight=1.0,
        no_events_weight=1.0,
        fills_new_item_slots=True,
    )
    has_item_neighbours = True
    needs_events = False
    vocabulary_scope = VocabularyScope.ALL
    extra_signals = ("to_last", "to_second_last", "to_nearest")

    def recall(self, batch: Batch, count: int) -> Candidates:
        recent = batch.recent_items(self.options["decay"], HISTORY_WINDOW)
        history = recent.items  # [requests, window]
        history_weights = recent.normalised_weights
        token_weights = self.take_rows("tf_idf", history) * history_weights[:, :, None]
        if not token_weights.any():
            return no_candidates(batch)

        def score(rows: Rows) -> tuple[Floats, Floats]:
            """Return the scores [requests, rows] and the cosines [requests, rows, window]."""
            cosines = self._cosines(history, rows)
            popularity = self.arrays["popularity"].take(rows, mode="clip")
            prior = np.float32(self.options["popularity"]) * popularity
            mean_cosines = np.einsum("rci,ri->rc", cosines, history_weights)
            return mean_cosines + prior, cosines

        def signals(rows: Rows) -> list[Array]:
            scores, cosines = score(rows)
            to_last = cosines[:, :, -1]
            lacks_second_last = history[:, -2:-1] < 0
            to_second_last = np.where(lacks_second_last, to_last, cosines[:, :, -2])
            # NumPy reduces over a leading axis much faster than over a short last one.
            to_nearest = cosines.transpose(2, 0, 1).copy().max(axis=0)
            return [scores, to_last, to_second_last, to_nearest]

        shortlist_size = count + count // 2 + SHORTLIST_MARGIN
        shortlist = self._shortlist(history, token_weights, batch, shortlist_size)
        exact_scores, _ = score(shortlist)
        best_rows, best_scores, _ = top_k(shortlist, exact_scores, self.tie_breakers, count)
        return Candidates(best_rows, best_scores, signals)

    def link_strengths(self, items: Rows, row: int) -> Array:
        return self._cosines(np.array([[row]], np.int32), items[None]).ravel()

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        # The features' last row is that of an unknown item, which is left out.
        tokens = features.tokens[:-1]
        idf = compute_idf(features)
        tf_idf = self.token_weights(features, idf)[:-1]
        popularity = pad_with_zeros(self.arrays["log_counts"], len(tokens) + 1)
        by_popularity = np.lexsort((self.tie_breakers, -popularity[:-1])).astype(np.int32)
        inverted_index = _build_inverted_index(
            by_popularity,
            tokens[by_popularity],
            tf_idf[by_popularity],
            vocabulary_size=features.token_count,
            max_items_per_token=MAX_ITEMS_PER_TOKEN,
        )
        return {
            "tokens": np.ascontiguousarray(tokens),
            "tf_idf": tf_idf,
            "popularity": popularity,
            **inverted_index,
            "idf": idf,
        }

    def overlay_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        tf_idf = self.token_weights(features, self.arrays["idf"])
        return {"tokens": features.tokens, "tf_idf": tf_idf}

    def token_weights(self, features: TokenFeatures, idf: Array) -> Floats:
        """Compute the weights [items, token slots] whose dot products are the similarities."""
        return compute_tf_idf(features, idf)

    def with_overlay(self, overlay: NewItemOverlay, tie_breakers: Ints) -> Self:
        """Return a copy of this path that has a second inverted index, for the new items."""
        extended = super().with_overlay(overlay, tie_breakers)
        tokens = overlay.arrays["tokens"][:-1]
        inverted_index = _build_inverted_index(
            overlay.rows,
            tokens,
            overlay.arrays["tf_idf"][:-1],
            vocabulary_size=len(self.arrays["idf"]),
            max_items_per_token=len(tokens),
        )
        prefixed = {OVERLAY_PREFIX + name: array for name, array in inverted_index.items()}
        extended.arrays = self.arrays | prefixed
        return extended

    def _shortlist(self, history: Rows, token_weights: Floats, batch: Batch, count: int) -> Rows:
        """Find the items that share most tokens with the history, in the version and the overlay.

        `token_weights` is [requests, window, token slots].
        """
        weights = token_weights.reshape(len(batch), -1)
        tokens = self.take_rows("tokens", history).reshape(len(batch), -1)
        tokens = np.where(weights != 0, tokens, np.int32(EMPTY))
        prefixes = ("",) if self.overlay is None else ("", OVERLAY_PREFIX)
        rows_by_index = []
        for prefix in prefixes:
            starts, items, sums = sum_neighbours(
                tokens,
                weights,
                self.arrays[prefix + "offsets"],
                self.arrays[prefix + "items"],
                self.arrays[prefix + "weights"],
                len(self.tie_breakers),
            )
            rows, _ = top_k_ragged(
                starts, items, sums, NO_PRIOR, batch.bitmaps, self.tie_breakers, count
            )
            rows_by_index.append(rows)
        shortlists = list(np.hstack(rows_by_index))
        for request, mask in enumerate(batch.masks):
            few_rows = mask.rows_if_few(MAX_EXACTLY_SCORED_ITEMS)
            if few_rows is not None:
                cosines = self._cosines(history[request : request + 1], few_rows[None])[0]
                shortlists[request] = few_rows[cosines.any(axis=1)]
        return stack_padded(shortlists)

    def _cosines(self, history: Rows, rows: Rows) -> Floats:
        """Compare each request's rows with its history, giving [requests, rows, history items]."""
        arrays, positions = self.gather_for_kernel(["tokens", "tf_idf"], [history, rows])
        tokens, tf_idf = arrays
        history_positions, row_positions = positions
        return sparse_cosines(tokens, tf_idf, history_positions, row_positions)


def _is_known_token(features: TokenFeatures) -> Array:
    return np.asarray((features.weights != 0) & (features.tokens != features.unknown_tokens))


def compute_idf(features: TokenFeatures) -> Array:
    """Return [tokens]: how rare each is. The features' last row, an unknown item's, is left out."""
    known_tokens = features.tokens[:-1][_is_known_token(features)[:-1]]
    token_counts = np.bincount(known_tokens, minlength=features.token_count).clip(min=1)
    return np.asarray(np.log(len(features.tokens) / token_counts))


def compute_tf_idf(features: TokenFeatures, idf: Array) -> Floats:
    """Compute the weights [items, token slots]. Each row has the norm 1, or is all zeros.

    An unknown token says nothing about an item, so it weighs nothing.
    """
    # The square root gives a field of many tokens the same norm as a field of one.
    frequency = np.where(features.is_dense, features.weights, np.sqrt(np.abs(features.weights)))
    token_idf = np.where(features.is_dense, DENSE_IDF, idf[features.tokens])
    tf_idf = _is_known_token(features) * frequency * token_idf
    norms = np.linalg.norm(tf_idf, axis=1, keepdims=True).clip(min=MIN_NORM)
    return np.asarray(tf_idf / norms, np.float32)


def _build_inverted_index(
    rows: Rows, tokens: Rows, weights: Floats, vocabulary_size: int, max_items_per_token: int
) -> Mapping[str, Array]:
    """List, for each token, the items in which it weighs most. Ties keep the earlier of `rows`.

    `tokens` and `weights` are [rows, token slots]. In the result, the `items` and `weights` of
    token `t` are at `offsets[t]:offsets[t + 1]`.
    """
    entry_items, entry_slots = np.nonzero(weights)
    entry_tokens = tokens[entry_items, entry_slots]
    entry_weights = weights[entry_items, entry_slots]
    order = np.lexsort((-np.abs(entry_weights), entry_tokens))
    token_counts = np.bincount(entry_tokens, minlength=vocabulary_size)
    token_starts = lengths_to_offsets(token_counts)
    ranks_within_token = np.arange(len(order)) - token_starts[entry_tokens[order]]
    kept = order[ranks_within_token < max_items_per_token]
    return {
        "offsets": lengths_to_offsets(token_counts.clip(max=max_items_per_token)),
        "items": rows[entry_items[kept]],
        "weights": entry_weights[kept],
    }
