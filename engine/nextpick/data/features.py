"""Attributes as tokens: the rows of an embedding table that stand for an item or a user."""

import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.data.attributes import Kind, Table, Value
from nextpick.data.ids import stable_hash

BUCKETS = 16
MAX_LABELS = 50_000
MAX_WORD_HASHES = 2**15
MAX_SLOTS = 16
MIN_USES = 2
"""A label that only one row has says no more than that row's ID, so it trains UNK instead."""


class Field(BaseModel, frozen=True):
    """One attribute's tokens. Token 0 is its UNK: a missing, rare or new value."""

    name: str
    encoding: Literal["label", "labels", "words", "bucket"]
    size: int
    slots: int = 1
    labels: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()

    @cached_property
    def _token_of(self) -> dict[str, int]:
        return {label: token for token, label in enumerate(self.labels, 1)}

    def tokens(self, value: Value) -> list[int]:
        """An empty list or text has no tokens, and so adds zeros."""
        if self.encoding == "bucket":
            return [1 + bisect_left(self.edges, value) if isinstance(value, float) else 0]
        if self.encoding == "words":
            return [1 + stable_hash(word) % (self.size - 1) for word in _words(value)[: self.slots]]
        tokens = [self._token_of.get(label, 0) for label in _labels(value)[: self.slots]]
        return tokens if self.encoding == "labels" else tokens or [0]


def _labels(value: Value) -> list[str]:
    return [] if value is None else value if isinstance(value, list) else [str(value)]


def _words(value: Value) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+", " ".join(_labels(value)).casefold())))


def _fit_fields(name: str, kind: Kind, values: list[Value]) -> list[Field]:
    if kind == "text":
        return _word_field(name, values)
    if kind != "number":
        return _label_field(name, values)
    numbers = np.array([value for value in values if value is not None], np.float64)
    distinct = len(np.unique(numbers))
    if distinct < 2:
        return []
    if distinct <= BUCKETS:
        edges = np.unique(numbers)[:-1]
    else:
        edges = np.unique(np.quantile(numbers, np.arange(1, BUCKETS) / BUCKETS, method="lower"))
    bucket = Field(name=name, encoding="bucket", size=len(edges) + 2, edges=tuple(edges))
    # Whole numbers may be codes (brand 804), whose neighbours in value have nothing in common.
    may_be_codes = distinct > BUCKETS and bool((numbers == np.round(numbers)).all())
    return [bucket, *(_label_field(name, values) if may_be_codes else [])]


def _label_field(name: str, values: list[Value]) -> list[Field]:
    lists = [_labels(value) for value in values]
    uses = Counter(label for labels in lists for label in labels)
    labels = tuple(label for label, n in uses.most_common(MAX_LABELS) if n >= MIN_USES)
    if not labels:
        return []
    is_list = any(isinstance(value, list) for value in values)
    slots = min(max(map(len, lists)), MAX_SLOTS)
    encoding: Literal["label", "labels"] = "labels" if is_list else "label"
    return [Field(name=name, encoding=encoding, size=len(labels) + 1, slots=slots, labels=labels)]


def _word_field(name: str, values: list[Value]) -> list[Field]:
    texts = [_words(value)[:MAX_SLOTS] for value in values]
    distinct = len({word for words in texts for word in words})
    if not distinct:
        return []
    size = 1 + min(max(4 * distinct, 256), MAX_WORD_HASHES)
    return [Field(name=name, encoding="words", size=size, slots=max(map(len, texts)))]


@dataclass(frozen=True)
class Features:
    """A table's rows as tokens, each field in its own run of slots."""

    tokens: Rows  # [rows, slots]
    weights: Floats  # [rows, slots]: one over the field's token count; 0 in an unused slot
    fields: Rows  # [slots]: the field of each slot
    unknowns: Rows  # [slots]: the UNK token of each slot's field
    dense: Array  # [slots]: whether the slot's weight is a coordinate of a vector attribute
    size: int  # how many tokens there are

    @classmethod
    def none(cls, rows: int) -> Self:
        """For a model that reads IDs alone."""
        tokens, slots = np.zeros((rows + 1, 0), np.int32), np.zeros(0, np.int32)
        return cls(tokens, tokens.astype(np.float32), slots, slots, slots.astype(bool), 0)

    def described(self) -> Array:
        """Which rows have any attribute that is not UNK."""
        return np.asarray(((self.tokens != self.unknowns) & (self.weights > 0)).any(axis=1))

    def present(self) -> Array:
        """[rows, fields]: which fields have any token."""
        starts = np.flatnonzero(np.diff(self.fields, prepend=-1))
        return self.weights[:, starts] > 0

    def pool(self, table: Floats, field_weights: Floats | None = None) -> Floats:
        """Sum each row's fields, a field being the mean of its tokens' vectors."""
        weights = self.weights
        if field_weights is not None:
            weights = weights * field_weights[:, self.fields]
        pooled = np.zeros((len(self.tokens), table.shape[1]), np.float32)
        for slot in range(self.tokens.shape[1]):
            pooled += table[self.tokens[:, slot]] * weights[:, slot, None]
        return pooled


class Vocabulary(BaseModel, frozen=True):
    fields: tuple[Field, ...] = ()

    @classmethod
    def fit(cls, table: Table, rows: Array) -> Self:
        """Learn the tokens from the rows that have events: no other token could be trained."""
        return cls(
            fields=tuple(
                field
                for name, kind in table.kinds.items()
                for field in _fit_fields(name, kind, table.values(name, rows))
            )
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def save(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json().encode())

    def encode(self, table: Table) -> Features:
        """Every row of the table, then one more with no attributes, for an unknown ID."""
        slots = [field.slots for field in self.fields]
        starts = np.cumsum([0, *(field.size for field in self.fields)], dtype=np.int32)
        fields = np.repeat(np.arange(len(slots), dtype=np.int32), slots)
        tokens = np.zeros((len(table) + 1, len(fields)), np.int32)
        weights = np.zeros(tokens.shape, np.float32)
        for place, field in enumerate(self.fields):
            first = sum(slots[:place])
            for row, value in enumerate([*table.values(field.name), None]):
                if found := field.tokens(value):
                    tokens[row, first : first + len(found)] = found
                    weights[row, first : first + len(found)] = 1 / len(found)
        return Features(
            tokens + starts[fields],
            weights,
            fields,
            starts[fields],
            np.zeros(len(fields), bool),
            int(starts[-1]),
        )
