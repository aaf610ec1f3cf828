"""Embeddings of items or users: one vector for the ID, and one pooled from the attributes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.data.arrays import Ints
from nextpick.data.features import TokenFeatures

INITIAL_SCALE = 0.02
MAX_DENSE_ROWS = 60_000
"""In a longer table, a step updates only the rows that it has used."""


def make_embedding(rows: int, dimensions: int, padding: int | None = None) -> nn.Embedding:
    return nn.Embedding(rows, dimensions, padding, sparse=rows > MAX_DENSE_ROWS)


class EntityEmbedding(nn.Module):
    """Rows `0..size-1` are real. The padding row (-2) stays zero; the last (-1) is UNK.

    Rows with the same number in `groups` share an ID vector, which `id_vectors` looks up.
    """

    trained: Tensor
    id_places: Tensor
    slot_tokens: Tensor
    slot_weights: Tensor
    slot_fields: Tensor
    slot_unknowns: Tensor
    slot_dense: Tensor
    slot_leaders: Tensor

    def __init__(
        self, size: int, features: TokenFeatures | None, dimensions: int, groups: Ints | None = None
    ) -> None:
        super().__init__()
        self.size = size
        features = features or TokenFeatures.empty(size)
        groups = np.arange(size) if groups is None else groups
        padding = int(groups.max(initial=-1)) + 1
        self.ids = make_embedding(padding + 2, dimensions, padding)
        self.tokens = nn.Parameter(torch.empty(features.token_count, dimensions))
        with torch.no_grad():
            nn.init.normal_(self.tokens, std=INITIAL_SCALE)
            nn.init.normal_(self.ids.weight, std=INITIAL_SCALE)[padding] = 0
        self.register_buffer("trained", torch.zeros(size + 2, dtype=torch.bool))
        places = torch.as_tensor(np.append(groups, [padding, padding + 1]))
        self.register_buffer("id_places", places, persistent=False)
        self._has_vectors = bool(features.is_dense.any())
        self._register_slots(features)

    def _register_slots(self, features: TokenFeatures) -> None:
        rows = np.append(np.arange(self.size), [-1, -1])
        weights = features.weights[rows]
        weights[self.size] = 0
        firsts = features.slot_fields.searchsorted(features.slot_fields)
        for name, array in {
            "slot_tokens": features.tokens[rows].astype(np.int64),
            "slot_weights": weights,
            "slot_fields": features.slot_fields.astype(np.int64),
            "slot_unknowns": features.unknown_tokens.astype(np.int64),
            "slot_dense": features.is_dense,
            "slot_leaders": np.where(features.is_dense, firsts, np.arange(len(firsts))),
        }.items():
            self.register_buffer(name, torch.as_tensor(array), persistent=False)

    @torch.no_grad()
    def mark_trained(self, rows: Ints) -> None:
        """When catching up, a new row starts from UNK, which has stood for it so far."""
        places = torch.as_tensor(rows, device=self.trained.device)
        if self.trained.any():
            wanted = self.id_places[places]
            new = wanted[~torch.isin(wanted, self.id_places[self.trained])]
            self.ids.weight[new] = self.ids.weight[-1].clone()
        self.trained[places] = True

    def id_rows(self, rows: Tensor, dropout: float = 0.0) -> Tensor:
        """UNK stands in for an untrained row and, in training, for a random share of the rest."""
        kept = self.trained[rows]
        if self.training and dropout:
            kept = kept & (torch.rand(rows.shape, device=rows.device) >= dropout)
        rows = rows % (self.size + 2)
        return torch.where(kept | (rows == self.size), rows, self.size + 1)

    def id_vectors(self, id_rows: Tensor) -> Tensor:
        return self.ids(self.id_places[id_rows])  # type: ignore[no-any-return]

    def pool_attributes(
        self, rows: Tensor, dropout: float = 0.0, field_weights: Tensor | None = None
    ) -> Tensor:
        """[rows, dimensions]: the sum over fields of each field's weighted tokens."""
        if not len(self.tokens):
            return self.tokens.new_zeros(len(rows), self.tokens.shape[1])
        tokens, weights = self.slot_tokens[rows], self.slot_weights[rows]
        if self.training and dropout:
            dropped = torch.rand(tokens.shape, device=tokens.device) < dropout
            if self._has_vectors:
                # A vector is dropped whole, which leaves its UNK as for a missing one.
                dropped = dropped.index_select(1, self.slot_leaders)
                weights = weights.masked_fill(dropped & self.slot_dense, 0)
            tokens = torch.where(dropped, self.slot_unknowns, tokens)
        used = weights != 0
        if field_weights is not None:
            weights = weights * field_weights.index_select(1, self.slot_fields)
        counts = used.sum(dim=1)
        return functional.embedding_bag(
            tokens[used],
            self.tokens,
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights[used],
        )
