"""Attributes as tokens: the rows of an embedding table that stand for an item or a user.

An attribute gives one or two *fields*, such as a price's bucket. A field has a fixed number of
*slots*, each of which holds one token and its weight. Each field has an UNK token, for a missing,
rare or new value.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Floats, JsonModel, Rows
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import RESERVED_COLUMNS
from nextpick.data.encoders import FieldEncoder, fit_field_encoders


@dataclass(frozen=True)
class TokenFeatures:
    """The tokens and weights of a table's rows, with each field in its own run of slots."""

    tokens: Rows  # [rows, slots]
    weights: Floats  # [rows, slots]: one over the field's token count, or a coordinate; else 0
    slot_fields: Rows  # [slots]: the field of each slot
    unknown_tokens: Rows  # [slots]: the UNK token of each slot's field
    is_dense: Array  # [slots]: whether the slot's weight is a coordinate of a vector attribute
    token_count: int  # how many tokens there are

    @classmethod
    def empty(cls, rows: int) -> Self:
        """Return features without any field, for a model that reads IDs alone."""
        shape = (rows + 1, 0)
        return cls(
            tokens=np.zeros(shape, np.int32),
            weights=np.zeros(shape, np.float32),
            slot_fields=np.zeros(0, np.int32),
            unknown_tokens=np.zeros(0, np.int32),
            is_dense=np.zeros(0, bool),
            token_count=0,
        )

    @property
    def dense_tokens(self) -> Rows:
        """The token of each coordinate's slot. It is the same in every row."""
        first_slots = self.slot_fields.searchsorted(self.slot_fields)
        places_in_field = np.arange(len(first_slots)) - first_slots
        return np.asarray((self.unknown_tokens + places_in_field)[self.is_dense], np.int32)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, tokens=self.tokens[rows], weights=self.weights[rows])

    def has_known_attributes(self) -> Array:
        """Mark the rows that have any token other than UNK."""
        is_known = (self.tokens != self.unknown_tokens) & (self.weights != 0)
        return np.asarray(is_known.any(axis=1))

    def field_presence(self) -> Array:
        """Mark the fields in which each row has any token, as [rows, fields]."""
        first_slots = np.flatnonzero(np.diff(self.slot_fields, prepend=-1))
        return np.asarray(self.weights[:, first_slots] != 0)

    def pool(self, table: Floats, field_weights: Floats | None = None) -> Floats:
        """Return each row's embedding: the weighted sum of its tokens' vectors.

        `table` is [tokens, dimensions], and the result is [rows, dimensions]. `field_weights` is
        [rows, fields], and scales each field's part of the sum.
        """
        weights = self.weights
        if field_weights is not None:
            weights = weights * field_weights[:, self.slot_fields]
        pooled = np.zeros((len(self.tokens), table.shape[1]), np.float32)
        if self.is_dense.any():
            pooled += weights[:, self.is_dense] @ table[self.dense_tokens]
        for slot in np.flatnonzero(~self.is_dense):
            pooled += table[self.tokens[:, slot]] * weights[:, slot, None]
        return pooled


class VocabularyScope(Enum):
    """Which items a vocabulary was fitted on. A version has a vocabulary of each scope."""

    LEARNED = auto()
    """The items that had events, so training can learn an embedding for every token."""
    ALL = auto()
    """The whole catalogue, so labels that only items without events have get tokens too."""


class Vocabulary(JsonModel, frozen=True):
    """The encoders of all of a table's fields. Their tokens are numbered end to end."""

    fields: tuple[FieldEncoder, ...] = ()

    @classmethod
    def fit(cls, table: AttributeTable, rows: Array) -> Self:
        """Learn the tokens from the rows that have events: no other token could be trained."""
        fields: list[FieldEncoder] = []
        for name in table.columns:
            if name not in RESERVED_COLUMNS:
                fields.extend(fit_field_encoders(table, name, rows))
        return cls(fields=tuple(fields))

    def encode(self, table: AttributeTable) -> TokenFeatures:
        """Encode every row of the table, then one more with no attributes, for an unknown ID."""
        slot_counts = [field.slots for field in self.fields]
        token_counts = [field.size for field in self.fields]
        token_offsets = np.cumsum([0, *token_counts], dtype=np.int32)
        slot_fields = np.repeat(np.arange(len(self.fields), dtype=np.int32), slot_counts)
        tokens = np.zeros((len(table) + 1, len(slot_fields)), np.int32)
        weights = np.zeros(tokens.shape, np.float32)
        is_dense = np.zeros(len(slot_fields), bool)
        for index, field in enumerate(self.fields):
            slots = slot_fields == index
            tokens[:, slots], weights[:, slots] = field.encode(table)
            is_dense[slots] = field.dense_slots
        # Each field numbers its tokens from 0, which is its UNK.
        unknown_tokens = token_offsets[slot_fields]
        return TokenFeatures(
            tokens=tokens + unknown_tokens,
            weights=weights,
            slot_fields=slot_fields,
            unknown_tokens=unknown_tokens,
            is_dense=is_dense,
            token_count=int(token_offsets[-1]),
        )
