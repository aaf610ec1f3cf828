"""Attributes as tokens: the rows of an embedding table that stand for an item or a user."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Floats, JsonModel, Rows
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import ELIGIBILITY_COLUMNS
from nextpick.data.encoders import FieldEncoder, fit_field_encoders


@dataclass(frozen=True)
class TokenFeatures:
    """A table's rows as tokens, each field in its own run of slots."""

    tokens: Rows  # [rows, slots]
    weights: Floats  # [rows, slots]: one over the field's token count, or a coordinate; else 0
    slot_fields: Rows  # [slots]: the field of each slot
    unknown_tokens: Rows  # [slots]: the UNK token of each slot's field
    is_dense: Array  # [slots]: whether the slot's weight is a coordinate of a vector attribute
    token_count: int  # how many tokens there are

    @classmethod
    def empty(cls, rows: int) -> Self:
        """For a model that reads IDs alone."""
        tokens, slots = np.zeros((rows + 1, 0), np.int32), np.zeros(0, np.int32)
        return cls(tokens, tokens.astype(np.float32), slots, slots, slots.astype(bool), 0)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, tokens=self.tokens[rows], weights=self.weights[rows])

    def has_known_attributes(self) -> Array:
        """Which rows have any attribute that is not UNK."""
        return np.asarray(((self.tokens != self.unknown_tokens) & (self.weights != 0)).any(axis=1))

    def field_presence(self) -> Array:
        """[rows, fields]: which fields have any token."""
        starts = np.flatnonzero(np.diff(self.slot_fields, prepend=-1))
        return np.asarray(self.weights[:, starts] != 0)

    def pool(self, table: Floats, field_weights: Floats | None = None) -> Floats:
        """Sum each row's fields, a field being the weighted sum of its tokens' vectors."""
        weights = self.weights
        if field_weights is not None:
            weights = weights * field_weights[:, self.slot_fields]
        pooled = np.zeros((len(self.tokens), table.shape[1]), np.float32)
        for slot in range(self.tokens.shape[1]):
            pooled += table[self.tokens[:, slot]] * weights[:, slot, None]
        return pooled


class Vocabulary(JsonModel, frozen=True):
    fields: tuple[FieldEncoder, ...] = ()

    @classmethod
    def fit(cls, table: AttributeTable, rows: Array) -> Self:
        """Learn the tokens from the rows that have events: no other token could be trained."""
        names = [name for name in table.columns if name not in ELIGIBILITY_COLUMNS]
        return cls(
            fields=tuple(field for name in names for field in fit_field_encoders(table, name, rows))
        )

    def encode(self, table: AttributeTable) -> TokenFeatures:
        """Every row of the table, then one more with no attributes, for an unknown ID."""
        slots = [field.slots for field in self.fields]
        starts = np.cumsum([0, *(field.size for field in self.fields)], dtype=np.int32)
        fields = np.repeat(np.arange(len(slots), dtype=np.int32), slots)
        tokens = np.zeros((len(table) + 1, len(fields)), np.int32)
        weights = np.zeros(tokens.shape, np.float32)
        for place, field in enumerate(self.fields):
            tokens[:, fields == place], weights[:, fields == place] = field.encode(table)
        dense = np.array([each for field in self.fields for each in field.dense_slots], bool)
        unknowns = starts[fields]
        return TokenFeatures(tokens + unknowns, weights, fields, unknowns, dense, int(starts[-1]))
