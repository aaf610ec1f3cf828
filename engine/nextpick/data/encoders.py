"""Encoders that turn each kind of attribute into tokens with weights.

`nextpick.data.features` defines fields, slots and UNK, and joins the encoders of a whole table.
"""

import re
from bisect import bisect_left
from collections import Counter
from functools import cached_property, lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.data.attributes import (
    AttributeTable,
    AttributeValue,
    LabelColumn,
    NumberColumn,
    VectorColumn,
)
from nextpick.data.dates import dates_to_micros, parse_period
from nextpick.data.ids import stable_hash
from nextpick.data.text_vectors import TEXT_VECTORS
from nextpick.errors import InputError

MAX_FITTED_ROWS = 20_000
PROJECTION_BATCH_SIZE = 8192
MIN_VARIANCE_SHARE = 1e-9
"""A component with less than this share of the first one's variance is only rounding error."""

MAX_PROJECTED_NORM = 3.0
"""An outlier is shortened to this, so that it cannot win every dot product."""

NUMBER_BUCKETS = 16
MAX_LABELS = 50_000
HASHES_PER_WORD = 4
MIN_WORD_HASHES = 256
MAX_WORD_HASHES = 2**15
MAX_SLOTS = 16
MAX_COMPONENTS = 32
MIN_LABEL_COUNT = 2
"""A label that only one row has says no more than that row's ID, so it trains UNK instead."""

MIN_ITEMS_PER_TEXT_COMPONENT = 50
"""With fewer, a network could tell the items apart by the components, and learn no meaning."""

TEXT_WHITENING = 0.5
"""A few directions hold most of the variance of sentence vectors, and would drown the details."""


class PcaProjection(BaseModel, frozen=True):
    """A projection of a vector attribute onto its principal components.

    The axes are scaled so that the fitted rows' mean squared length becomes 1.
    """

    centre: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(
        cls, column: VectorColumn, rows: Array, components: int, whitening: float = 0.0
    ) -> Self | None:
        """Fit up to `components` axes to these rows. Return None if their vectors do not differ.

        A `whitening` of 0 keeps the ratios of the components' variances, and 1 makes them equal.
        """
        rows = rows[column.present[rows]]
        if len(rows) < 2:
            return None
        stride = 1 + len(rows) // MAX_FITTED_ROWS
        sample = column.vectors[rows[::stride]].astype(np.float64)
        centre = sample.mean(axis=0)
        sample -= centre
        covariance = sample.T @ sample / len(sample)
        variances, directions = np.linalg.eigh(covariance)  # The largest variance comes last.
        significant = np.flatnonzero(variances > MIN_VARIANCE_SHARE * variances[-1])
        kept = significant[::-1][:components]
        if not len(kept):
            return None
        scales = variances[kept] ** (-whitening / 2)
        total_variance = (variances[kept] * scales**2).sum()
        axes = directions.T[kept] * scales[:, None] / np.sqrt(total_variance)
        return cls(centre=centre.tolist(), axes=axes.tolist())

    @cached_property
    def _matrix(self) -> Array:
        return np.array(self.axes).T

    def apply(self, column: VectorColumn) -> Floats:
        """Project a column to [rows, components], with zeros for a missing vector."""
        reduced = np.zeros((len(column.vectors), len(self.axes)), np.float32)
        present = np.flatnonzero(column.present)
        for start in range(0, len(present), PROJECTION_BATCH_SIZE):
            rows = present[start : start + PROJECTION_BATCH_SIZE]
            projected = (column.vectors[rows] - np.array(self.centre)) @ self._matrix
            norm_ratio = np.linalg.norm(projected, axis=1, keepdims=True) / MAX_PROJECTED_NORM
            reduced[rows] = projected / norm_ratio.clip(min=1)
        return reduced


class FieldEncoder(BaseModel, frozen=True):
    """Encodes one attribute as tokens. Token 0 is UNK: a missing, rare or new value.

    `size` is the number of tokens, and `slots` the most that one value can have. The encodings are:

    - `label`, `labels`: the token of a category, or of each element of a list, from `labels`
    - `words`: a hashed token for each distinct word
    - `bucket`: the token of the interval between `edges` that holds a number
    - `date`: the same for a date, with `edges` in microseconds since 1970
    - `vector`: a token for each component of the `projection`
    """

    name: str
    encoding: Literal["label", "labels", "words", "bucket", "date", "vector"]
    size: int
    slots: int = 1
    labels: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    projection: PcaProjection | None = None
    """A vector is UNK, then a token for each of its components, weighted by the coordinate.

    UNK is the learned projection's bias, and so stands for the centre. Without it, what all items
    have in common could only go into their IDs' vectors, which a new item lacks.
    """

    @property
    def dense_slots(self) -> list[bool]:
        """For each slot, whether its weight is a coordinate of a vector."""
        return [self.projection is not None and slot > 0 for slot in range(self.slots)]

    @cached_property
    def _token_by_label(self) -> dict[str, int]:
        return {label: token for token, label in enumerate(self.labels, 1)}

    def encode(self, table: AttributeTable) -> tuple[Rows, Floats]:
        """Return tokens and weights, each [rows + 1, slots]. The extra last row has no value."""
        if self.projection is not None:
            return self._encode_vectors(table, self.projection)
        # Each distinct value is tokenised once, and then copied to the rows that have it.
        values, value_indices = _distinct_values(table, self.name, np.arange(len(table)))
        token_lists = [self.tokenise(value) for value in values]
        counts = np.array(list(map(len, token_lists)))[:, None]
        is_used = np.arange(self.slots) < counts  # [values, slots]
        tokens = np.zeros(is_used.shape, np.int32)
        tokens[is_used] = [token for token_list in token_lists for token in token_list]
        weights = (is_used / counts.clip(min=1)).astype(np.float32)
        value_indices = np.append(value_indices, -1)  # The last value is None.
        return tokens[value_indices], weights[value_indices]

    def _encode_vectors(
        self, table: AttributeTable, projection: PcaProjection
    ) -> tuple[Rows, Floats]:
        tokens = np.zeros((len(table) + 1, self.slots), np.int32)
        tokens[:] = np.arange(self.slots)
        weights = np.zeros(tokens.shape, np.float32)
        weights[:, 0] = 1
        weights[:-1, 1:] = self._coordinates(table, projection)
        return tokens, weights

    def _coordinates(self, table: AttributeTable, projection: PcaProjection) -> Floats:
        column = table.columns.get(self.name)
        if not isinstance(column, VectorColumn) or not column.present.any():
            return np.zeros((len(table), len(projection.axes)), np.float32)
        length = column.vectors.shape[1]
        if length != len(projection.centre):
            raise InputError(
                f"The vectors in {self.name!r} have the length {length:,}, but the models learned "
                f"from the length {len(projection.centre):,}. Train again to use them."
            )
        return projection.apply(column)

    def tokenise(self, value: AttributeValue) -> list[int]:
        """Return a value's tokens. An empty list or text has none, and so embeds as zeros."""
        if self.encoding == "bucket":
            if not isinstance(value, float):
                return [0]
            return [1 + bisect_left(self.edges, value)]
        if self.encoding == "date":
            period = parse_period(value) if isinstance(value, str) else None
            return [0] if period is None else [1 + bisect_left(self.edges, float(period[0]))]
        if self.encoding == "words":
            words = _to_words(value)[: self.slots]
            return [1 + _word_hash(word) % (self.size - 1) for word in words]
        labels = _to_labels(value)[: self.slots]
        if not labels and self.encoding != "labels":
            return [0]
        return [self._token_by_label.get(label, 0) for label in labels]


_word_hash = lru_cache(2**16)(stable_hash)


def _distinct_values(
    table: AttributeTable, name: str, rows: Array
) -> tuple[list[AttributeValue], Array]:
    """Return an attribute's values, followed by None, and the index of each row's value.

    Equal numbers, dates, categories and texts appear once. Other kinds have a value for each row.
    """
    column = table.columns.get(name)
    if isinstance(column, NumberColumn):
        numbers, indices = np.unique(column.numbers[rows], return_inverse=True)
        values = list(map(NumberColumn(numbers).value, range(len(numbers))))
    elif isinstance(column, LabelColumn) and column.kind in ("category", "text", "date"):
        first_codes = np.append(column.codes, -1)[column.offsets[:-1]]
        row_codes = np.where(column.present, first_codes, -1)
        codes, indices = np.unique(row_codes[rows], return_inverse=True)
        values = [None if code < 0 else column.labels.id(code) for code in codes.tolist()]
    else:
        values = table.values(name, rows)
        indices = np.arange(len(rows))
    return [*values, None], indices


def _to_labels(value: AttributeValue) -> list[str]:
    if value is None:
        return []
    return value if isinstance(value, list) else [str(value)]


def _to_words(value: AttributeValue) -> list[str]:
    """Return a value's distinct words, in lower case and in order."""
    text = " ".join(_to_labels(value)).casefold()
    return list(dict.fromkeys(re.findall(r"\w+", text)))


def fit_field_encoders(table: AttributeTable, name: str, rows: Array) -> list[FieldEncoder]:
    """Fit the encoders of one attribute to these rows. There are none if its values say nothing."""
    column = table.columns[name]
    if isinstance(column, VectorColumn):
        return _vector_encoders(name, PcaProjection.fit(column, rows, MAX_COMPONENTS))
    values, value_indices = _distinct_values(table, name, rows)
    if column.kind == "text":
        return _fit_words(name, values)
    row_values = [values[index] for index in value_indices.tolist()]
    if column.kind == "number":
        return _fit_number(name, row_values)
    if column.kind == "date":
        return _fit_dates(name, row_values)
    return _fit_labels(name, row_values)


def fit_text_vector_encoders(
    table: AttributeTable, rows: Array, max_components: int, length: float
) -> list[FieldEncoder]:
    """Fit the encoder of the column TEXT_VECTORS, whose results have about this length.

    A larger catalogue gets more components.
    """
    column = table.columns[TEXT_VECTORS]
    assert isinstance(column, VectorColumn)
    supported = int(column.present[rows].sum()) // MIN_ITEMS_PER_TEXT_COMPONENT
    components = min(max(supported, MAX_COMPONENTS), max_components)
    projection = PcaProjection.fit(column, rows, components, TEXT_WHITENING)
    if projection is not None:
        axes = length * np.array(projection.axes)
        projection = PcaProjection(centre=projection.centre, axes=axes.tolist())
    return _vector_encoders(TEXT_VECTORS, projection)


def _vector_encoders(name: str, projection: PcaProjection | None) -> list[FieldEncoder]:
    if projection is None:
        return []
    slots = 1 + len(projection.axes)
    return [
        FieldEncoder(name=name, encoding="vector", size=slots, slots=slots, projection=projection)
    ]


def _fit_buckets(
    name: str, encoding: Literal["bucket", "date"], numbers: Array
) -> list[FieldEncoder]:
    distinct = np.unique(numbers)
    if len(distinct) < 2:
        return []
    if len(distinct) <= NUMBER_BUCKETS:
        edges = distinct[:-1]
    else:
        quantiles = np.arange(1, NUMBER_BUCKETS) / NUMBER_BUCKETS
        edges = np.unique(np.quantile(numbers, quantiles, method="lower"))
    size = len(edges) + 2  # There is one more bucket than edges, and UNK.
    return [FieldEncoder(name=name, encoding=encoding, size=size, edges=tuple(edges))]


def _fit_dates(name: str, values: list[AttributeValue]) -> list[FieldEncoder]:
    times = dates_to_micros(value for value in values if isinstance(value, str))
    return _fit_buckets(name, "date", times.astype(np.float64))


def _fit_number(name: str, values: list[AttributeValue]) -> list[FieldEncoder]:
    numbers = np.array([value for value in values if value is not None], np.float64)
    encoders = _fit_buckets(name, "bucket", numbers)
    # Whole numbers may be codes (brand 804), whose neighbours in value have nothing in common.
    if len(np.unique(numbers)) > NUMBER_BUCKETS and (numbers == np.round(numbers)).all():
        encoders.extend(_fit_labels(name, values))
    return encoders


def _fit_labels(name: str, values: list[AttributeValue]) -> list[FieldEncoder]:
    label_lists = [_to_labels(value) for value in values]
    counts = Counter(label for labels in label_lists for label in labels)
    most_common = counts.most_common(MAX_LABELS)
    labels = tuple(label for label, count in most_common if count >= MIN_LABEL_COUNT)
    if not labels:
        return []
    is_list = any(isinstance(value, list) for value in values)
    slots = min(max(map(len, label_lists)), MAX_SLOTS)
    encoding: Literal["label", "labels"] = "labels" if is_list else "label"
    return [
        FieldEncoder(name=name, encoding=encoding, size=len(labels) + 1, slots=slots, labels=labels)
    ]


def _fit_words(name: str, values: list[AttributeValue]) -> list[FieldEncoder]:
    word_lists = [_to_words(value)[:MAX_SLOTS] for value in values]
    word_count = len({word for words in word_lists for word in words})
    if not word_count:
        return []
    hash_count = min(max(HASHES_PER_WORD * word_count, MIN_WORD_HASHES), MAX_WORD_HASHES)
    slots = max(map(len, word_lists))
    return [FieldEncoder(name=name, encoding="words", size=1 + hash_count, slots=slots)]
