"""How each kind of attribute becomes tokens or a dense vector."""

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
from nextpick.data.ids import stable_hash
from nextpick.errors import InputError

MAX_FITTED_ROWS = 20_000
PROJECTION_BATCH_SIZE = 8192
MIN_VARIANCE_SHARE = 1e-9
"""Against the first component's variance. Anything smaller is rounding."""

MAX_PROJECTED_NORM = 3.0
"""An outlier is shortened to this, so that it cannot win every dot product."""

NUMBER_BUCKETS = 16
MAX_LABELS = 50_000
MAX_WORD_HASHES = 2**15
MAX_SLOTS = 16
MAX_COMPONENTS = 32
MIN_LABEL_COUNT = 2
"""A label that only one row has says no more than that row's ID, so it trains UNK instead."""


class PcaProjection(BaseModel, frozen=True):
    """The axes are scaled so that the fitted rows' mean squared length becomes 1."""

    centre: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(cls, column: VectorColumn, rows: Array, components: int) -> Self | None:
        """None if the rows' vectors do not differ."""
        rows = rows[column.present[rows]]
        if len(rows) < 2:
            return None
        sample = column.vectors[rows[:: 1 + len(rows) // MAX_FITTED_ROWS]].astype(np.float64)
        centre = sample.mean(axis=0)
        sample -= centre
        variances, directions = np.linalg.eigh(sample.T @ sample / len(sample))
        kept = np.flatnonzero(variances > MIN_VARIANCE_SHARE * variances[-1])[::-1][:components]
        if not len(kept):
            return None
        axes = directions.T[kept] / np.sqrt(variances[kept].sum())
        return cls(centre=centre.tolist(), axes=axes.tolist())

    @cached_property
    def _matrix(self) -> Array:
        return np.array(self.axes).T

    def apply(self, column: VectorColumn) -> Floats:
        """[rows, components], with zeros for a missing vector."""
        reduced = np.zeros((len(column.vectors), len(self.axes)), np.float32)
        present = np.flatnonzero(column.present)
        for start in range(0, len(present), PROJECTION_BATCH_SIZE):
            rows = present[start : start + PROJECTION_BATCH_SIZE]
            part = (column.vectors[rows] - np.array(self.centre)) @ self._matrix
            excess = np.linalg.norm(part, axis=1, keepdims=True) / MAX_PROJECTED_NORM
            reduced[rows] = part / excess.clip(min=1)
        return reduced


class FieldEncoder(BaseModel, frozen=True):
    """One attribute's tokens. Token 0 is its UNK: a missing, rare or new value."""

    name: str
    encoding: Literal["label", "labels", "words", "bucket", "vector"]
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
        return [self.projection is not None and slot > 0 for slot in range(self.slots)]

    @cached_property
    def _token_of(self) -> dict[str, int]:
        return {label: token for token, label in enumerate(self.labels, 1)}

    def encode(self, table: AttributeTable) -> tuple[Rows, Floats]:
        """Tokens and weights, [rows + 1, slots]. The last row has no value."""
        if self.projection is not None:
            tokens = np.zeros((len(table) + 1, self.slots), np.int32)
            weights = np.zeros(tokens.shape, np.float32)
            tokens[:], weights[:, 0] = np.arange(self.slots), 1
            weights[:-1, 1:] = self._coordinates(table, self.projection)
            return tokens, weights
        values, places = _distinct(table, self.name, np.arange(len(table)))
        lists = [self.tokenise(value) for value in values]
        counts = np.array(list(map(len, lists)))[:, None]
        used = np.arange(self.slots) < counts
        distinct, places = np.zeros(used.shape, np.int32), np.append(places, -1)
        distinct[used] = [token for each in lists for token in each]
        return distinct[places], (used / counts.clip(min=1)).astype(np.float32)[places]

    def _coordinates(self, table: AttributeTable, projection: PcaProjection) -> Floats:
        column = table.columns.get(self.name)
        if not isinstance(column, VectorColumn) or not column.present.any():
            return np.zeros((len(table), len(projection.axes)), np.float32)
        if (length := column.vectors.shape[1]) != len(projection.centre):
            raise InputError(
                f"The vectors in {self.name!r} have the length {length:,}, but the models learned "
                f"from the length {len(projection.centre):,}. Train again to use them."
            )
        return projection.apply(column)

    def tokenise(self, value: AttributeValue) -> list[int]:
        """An empty list or text has no tokens, and so adds zeros."""
        if self.encoding == "bucket":
            return [1 + bisect_left(self.edges, value) if isinstance(value, float) else 0]
        if self.encoding == "words":
            return [1 + _word_hash(word) % (self.size - 1) for word in _words(value)[: self.slots]]
        tokens = [self._token_of.get(label, 0) for label in _labels(value)[: self.slots]]
        return tokens if self.encoding == "labels" else tokens or [0]


_word_hash = lru_cache(2**16)(stable_hash)


def _distinct(table: AttributeTable, name: str, rows: Array) -> tuple[list[AttributeValue], Array]:
    """Values, of which the last is None, and each row's place. Few are repeated, but for lists."""
    column = table.columns.get(name)
    if isinstance(column, NumberColumn):
        numbers, places = np.unique(column.numbers[rows], return_inverse=True)
        values = list(map(NumberColumn(numbers).value, range(len(numbers))))
    elif isinstance(column, LabelColumn) and column.kind in ("category", "text"):
        codes = np.where(column.present, np.append(column.codes, -1)[column.offsets[:-1]], -1)
        used, places = np.unique(codes[rows], return_inverse=True)
        values = [None if code < 0 else column.labels.id(code) for code in used.tolist()]
    else:
        values, places = table.values(name, rows), np.arange(len(rows))
    return [*values, None], places


def _labels(value: AttributeValue) -> list[str]:
    return [] if value is None else value if isinstance(value, list) else [str(value)]


def _words(value: AttributeValue) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+", " ".join(_labels(value)).casefold())))


def fit_field_encoders(table: AttributeTable, name: str, rows: Array) -> list[FieldEncoder]:
    """The fields that one attribute gives: none if these rows' values say nothing."""
    column = table.columns[name]
    if isinstance(column, VectorColumn):
        return _vector_field(name, column, rows)
    fit = {"text": _word_field, "number": _number_fields}.get(column.kind, _label_field)
    values, places = _distinct(table, name, rows)
    return fit(name, values if column.kind == "text" else [values[at] for at in places.tolist()])


def _vector_field(name: str, column: VectorColumn, rows: Array) -> list[FieldEncoder]:
    projection = PcaProjection.fit(column, rows, MAX_COMPONENTS)
    if projection is None:
        return []
    slots = 1 + len(projection.axes)
    return [
        FieldEncoder(name=name, encoding="vector", size=slots, slots=slots, projection=projection)
    ]


def _number_fields(name: str, values: list[AttributeValue]) -> list[FieldEncoder]:
    numbers = np.array([value for value in values if value is not None], np.float64)
    distinct = len(np.unique(numbers))
    if distinct < 2:
        return []
    if distinct <= NUMBER_BUCKETS:
        edges = np.unique(numbers)[:-1]
    else:
        edges = np.unique(
            np.quantile(numbers, np.arange(1, NUMBER_BUCKETS) / NUMBER_BUCKETS, method="lower")
        )
    bucket = FieldEncoder(name=name, encoding="bucket", size=len(edges) + 2, edges=tuple(edges))
    # Whole numbers may be codes (brand 804), whose neighbours in value have nothing in common.
    may_be_codes = distinct > NUMBER_BUCKETS and bool((numbers == np.round(numbers)).all())
    return [bucket, *(_label_field(name, values) if may_be_codes else [])]


def _label_field(name: str, values: list[AttributeValue]) -> list[FieldEncoder]:
    lists = [_labels(value) for value in values]
    uses = Counter(label for labels in lists for label in labels)
    labels = tuple(label for label, n in uses.most_common(MAX_LABELS) if n >= MIN_LABEL_COUNT)
    if not labels:
        return []
    is_list = any(isinstance(value, list) for value in values)
    slots = min(max(map(len, lists)), MAX_SLOTS)
    encoding: Literal["label", "labels"] = "labels" if is_list else "label"
    return [
        FieldEncoder(name=name, encoding=encoding, size=len(labels) + 1, slots=slots, labels=labels)
    ]


def _word_field(name: str, values: list[AttributeValue]) -> list[FieldEncoder]:
    texts = [_words(value)[:MAX_SLOTS] for value in values]
    distinct = len({word for words in texts for word in words})
    if not distinct:
        return []
    size = 1 + min(max(4 * distinct, 256), MAX_WORD_HASHES)
    return [FieldEncoder(name=name, encoding="words", size=size, slots=max(map(len, texts)))]
