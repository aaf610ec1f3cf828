"""Embeddings of items or users: one vector for the ID, and one pooled from the attributes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.data.arrays import Ints
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN

INITIAL_SCALE = 0.02
"""The standard deviation of the initial embeddings."""

MAX_DENSE_ROWS = 60_000
"""A longer table has sparse gradients, so a step updates only the rows that it has used."""

SPECIAL_ROWS = 2
"""A table's real rows are followed by the padding row (-2) and the UNK row (-1)."""


def make_embedding(rows: int, dimensions: int, padding_row: int | None = None) -> nn.Embedding:
    """Return an embedding table, with sparse gradients if it is large."""
    return nn.Embedding(rows, dimensions, padding_idx=padding_row, sparse=rows > MAX_DENSE_ROWS)


class EntityEmbedding(nn.Module):
    """The ID vectors and attribute vectors of all the items, or of all the users.

    Rows `0..size-1` are real. The padding row (-2) stays zero. The last row (-1) is UNK, the vector
    of any ID that was not trained.

    Attributes come as `TokenFeatures`: each row has the same slots, and each slot holds a token and
    its weight. The slots that hold a vector's coordinates are kept apart, since one product of
    matrices pools them far faster. Rows with the same number in `groups` share an ID vector, which
    `id_vectors` finds.
    """

    trained: Tensor  # [rows]: whether the row's ID has occurred in training
    id_indices: Tensor  # [rows]: where the row's vector is in `ids`
    slot_tokens: Tensor  # [rows, slots]
    slot_weights: Tensor  # [rows, slots]
    slot_fields: Tensor  # [slots]: the attribute that the slot belongs to
    slot_unknown_tokens: Tensor  # [slots]: that attribute's UNK token
    coordinates: Tensor  # [rows, coordinates]: those of all the vector attributes
    coordinate_tokens: Tensor  # [coordinates]
    coordinate_slots: Tensor  # [coordinates]: the slot of that attribute's UNK token

    def __init__(
        self, size: int, features: TokenFeatures | None, dimensions: int, groups: Ints | None = None
    ) -> None:
        super().__init__()
        self.size = size
        if features is None:
            features = TokenFeatures.empty(size)
        if groups is None:
            groups = np.arange(size)

        group_count = int(groups.max(initial=-1)) + 1
        padding_index = group_count
        unknown_index = group_count + 1
        self.ids = make_embedding(group_count + SPECIAL_ROWS, dimensions, padding_index)
        self.tokens = nn.Parameter(torch.empty(features.token_count, dimensions))
        with torch.no_grad():
            nn.init.normal_(self.tokens, std=INITIAL_SCALE)
            nn.init.normal_(self.ids.weight, std=INITIAL_SCALE)
            self.ids.weight[padding_index] = 0

        self.register_buffer("trained", torch.zeros(size + SPECIAL_ROWS, dtype=torch.bool))
        id_indices = np.append(groups, [padding_index, unknown_index])
        self.register_buffer("id_indices", torch.as_tensor(id_indices), persistent=False)
        self._register_slots(features)

    @torch.no_grad()
    def mark_trained(self, rows: Ints) -> None:
        """Record that these rows will be trained.

        When catching up, a new row's vector starts from UNK's, which has stood for it so far.
        """
        marked = torch.as_tensor(rows, device=self.trained.device)
        if self.trained.any():
            indices = self.id_indices[marked]
            is_new = ~torch.isin(indices, self.id_indices[self.trained])
            self.ids.weight[indices[is_new]] = self.ids.weight[UNKNOWN].clone()
        self.trained[marked] = True

    def id_rows(self, rows: Tensor, dropout: float = 0.0) -> Tensor:
        """Return the rows whose ID vectors are to be read, as non-negative numbers.

        UNK replaces an untrained row and, in training, a random share of the others.
        """
        is_kept = self.trained[rows]
        if self.training and dropout:
            is_kept = is_kept & (torch.rand(rows.shape, device=rows.device) >= dropout)
        padding_row = self.size
        unknown_row = self.size + 1
        rows = rows % (self.size + SPECIAL_ROWS)
        return torch.where(is_kept | (rows == padding_row), rows, unknown_row)

    def id_vectors(self, id_rows: Tensor) -> Tensor:
        """Return [rows, dimensions]: the ID vectors of the rows that `id_rows` gave."""
        vectors: Tensor = self.ids(self.id_indices[id_rows])
        return vectors

    def pool_attributes(
        self, rows: Tensor, dropout: float = 0.0, field_weights: Tensor | None = None
    ) -> Tensor:
        """Return [rows, dimensions]: the weighted sum of each row's token vectors.

        In training, a share `dropout` of the tokens become UNK. `field_weights` is [rows, fields],
        and scales each attribute's part of the sum.
        """
        if not len(self.tokens):
            return self.tokens.new_zeros(len(rows), self.tokens.shape[1])
        tokens = self.slot_tokens[rows]
        weights = self.slot_weights[rows]
        is_dropped = torch.zeros_like(tokens, dtype=torch.bool)
        if self.training and dropout:
            is_dropped = torch.rand(tokens.shape, device=tokens.device) < dropout
            tokens = torch.where(is_dropped, self.slot_unknown_tokens, tokens)

        is_used = weights != 0
        if field_weights is not None:
            weights = weights * field_weights.index_select(1, self.slot_fields)
        token_counts = is_used.sum(dim=1)
        pooled = functional.embedding_bag(
            tokens[is_used],
            self.tokens,
            offsets=token_counts.cumsum(0) - token_counts,
            mode="sum",
            per_sample_weights=weights[is_used],
        )
        if not len(self.coordinate_tokens):
            return pooled
        # A vector is weighted and dropped as a whole, by its UNK token, which stays either way.
        scales = weights.masked_fill(is_dropped, 0).index_select(1, self.coordinate_slots)
        projection = self.tokens.index_select(0, self.coordinate_tokens)
        return pooled + (self.coordinates[rows] * scales) @ projection

    def _register_slots(self, features: TokenFeatures) -> None:
        """Keep the features as buffers, which follow the module to its device but are not saved."""
        # Both special rows take the features' UNK row, and the padding row then loses its weights.
        rows = np.append(np.arange(self.size), [UNKNOWN, UNKNOWN])
        weights = features.weights[rows]
        weights[self.size] = 0

        is_dense = features.is_dense
        slot_fields = features.slot_fields[~is_dense]
        buffers = {
            "slot_tokens": features.tokens[:, ~is_dense][rows].astype(np.int64),
            "slot_weights": weights[:, ~is_dense],
            "slot_fields": slot_fields.astype(np.int64),
            "slot_unknown_tokens": features.unknown_tokens[~is_dense].astype(np.int64),
            "coordinates": weights[:, is_dense],
            "coordinate_tokens": features.dense_tokens.astype(np.int64),
            "coordinate_slots": slot_fields.searchsorted(features.slot_fields[is_dense]),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.as_tensor(array).contiguous(), persistent=False)
