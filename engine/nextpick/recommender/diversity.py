"""Spreading a page over categories or meanings, so that it is not all of one kind.

It is a greedy selection in the manner of maximal marginal relevance (Carbonell and Goldstein,
1998), with two changes. Relevance comes from an item's rank, because scores have no common scale.
Similarity is summed over the page, so that a third item of a category costs more than a second.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nextpick.catalogue.columns import LayeredColumn
from nextpick.config.rules import Scenario
from nextpick.data.arrays import Array, Rows
from nextpick.recall.paths.content import Content
from nextpick.recall.paths.eges import Eges
from nextpick.recall.vectors import MIN_NORM
from nextpick.recommender.candidates import ScoredItem, rows_of
from nextpick.recommender.state import ServingState

DIVERSITY_RULE = "diversity"
RANK_OFFSET = 10
"""The relevance of the item at a position, from 0, is `-log(RANK_OFFSET + position)`."""

Similarity = Callable[[int], Array]
"""Takes an item's row, and returns its similarity to each candidate, up to 1."""


def spread_items(
    state: ServingState, scenario: Scenario, items: Sequence[ScoredItem], page_rows: list[int]
) -> Iterator[ScoredItem]:
    """Yield ranked items, each time the one that best trades its rank against being different.

    The caller appends to `page_rows` the items that it places. An item that it rejects, as a cap
    may, therefore does not count against the others.
    """
    if not items:
        return
    strength = scenario.diversity
    similarity = _choose_similarity(state, scenario.diversity_by, rows_of(items))
    gains = -(1 - strength) * np.log(RANK_OFFSET + np.arange(len(items)))
    counted_rows = 0
    for _ in items:
        for row in page_rows[counted_rows:]:
            gains -= strength * np.maximum(similarity(row), 0)
        counted_rows = len(page_rows)
        best = int(gains.argmax())
        passes_better_item = bool(np.isfinite(gains[:best]).any())
        if passes_better_item:
            items[best].rules += (DIVERSITY_RULE,)
        gains[best] = -np.inf
        yield items[best]


def _choose_similarity(state: ServingState, attribute: str | None, rows: Rows) -> Similarity:
    """Compare items by an attribute, or else by the vectors that the version has learned.

    A version that had too few events to learn vectors compares all attributes instead.
    """
    if attribute is None:
        paths = state.version.paths
        path = paths.get(Eges.name) or paths[Content.name]
        representatives = state.catalogue.representatives
        product_rows = representatives(rows)
        return lambda row: path.link_strengths(
            product_rows, int(representatives(np.array([row], np.int32))[0])
        )
    column = state.catalogue.attributes[attribute]
    if column.kind == "vector":
        _, length = state.catalogue.shapes[attribute]
        return _vector_similarity(column, length, rows)
    return _label_similarity(column, rows)


def _vector_similarity(column: LayeredColumn, length: int, rows: Rows) -> Similarity:
    """Return the cosine of a vector attribute. An item without a vector is like no other."""

    def unit_vector(row: int) -> Array:
        value = column.value(row)
        vector = np.zeros(length) if value is None else np.asarray(value, np.float64)
        return vector / max(float(np.linalg.norm(vector)), MIN_NORM)

    vectors = np.array([unit_vector(row) for row in rows.tolist()])
    return lambda row: vectors @ unit_vector(row)


def _label_similarity(column: LayeredColumn, rows: Rows) -> Similarity:
    """Return the cosine of the sets of values. An item without a value is like no other."""

    def labels_of(row: int) -> set[object]:
        value = column.value(row)
        if value is None:
            return set()
        return set(value) if isinstance(value, list) else {value}

    label_sets = [labels_of(row) for row in rows.tolist()]
    norms = np.sqrt([max(len(labels), 1) for labels in label_sets])

    def similarity(row: int) -> Array:
        own_labels = labels_of(row)
        shared_counts = np.array([len(own_labels & labels) for labels in label_sets])
        return np.asarray(shared_counts / (norms * math.sqrt(max(len(own_labels), 1))))

    return similarity
