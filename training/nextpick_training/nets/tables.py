"""Embeddings of items or users: one vector for the ID, and one pooled from the attributes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.data.arrays import Ints
from nextpick.data.features import Features

INITIAL_SCALE = 0.02


class EntityTable(nn.Module):
    """Rows `0..size-1` are real. The padding row (-2) stays zero; the last (-1) is UNK."""

    trained: Tensor
    slot_tokens: Tensor
    slot_weights: Tensor
    slot_fields: Tensor
    slot_unknowns: Tensor

    def __init__(self, size: int, features: Features | None, dimensions: int) -> None:
        super().__init__()
        self.size = size
        features = features or Features.none(size)
        self.ids = nn.Embedding(size + 2, dimensions, padding_idx=size)
        self.tokens = nn.Parameter(torch.empty(features.size, dimensions))
        with torch.no_grad():
            nn.init.normal_(self.tokens, std=INITIAL_SCALE)
            nn.init.normal_(self.ids.weight, std=INITIAL_SCALE)[size] = 0
        self.register_buffer("trained", torch.zeros(size + 2, dtype=torch.bool))

        rows = np.append(np.arange(size), [-1, -1])
        weights = features.weights[rows]
        weights[size] = 0
        for name, array in {
            "slot_tokens": features.tokens[rows].astype(np.int64),
            "slot_weights": weights,
            "slot_fields": features.fields.astype(np.int64),
            "slot_unknowns": features.unknowns.astype(np.int64),
        }.items():
            self.register_buffer(name, torch.as_tensor(array), persistent=False)

    @torch.no_grad()
    def mark_trained(self, rows: Ints) -> None:
        """When catching up, a new row starts from UNK, which has stood for it so far."""
        places = torch.as_tensor(rows, device=self.trained.device)
        if self.trained.any():
            self.ids.weight[places[~self.trained[places]]] = self.ids.weight[-1].clone()
        self.trained[places] = True

    def id_rows(self, rows: Tensor, dropout: float = 0.0) -> Tensor:
        """UNK stands in for an untrained row and, in training, for a random share of the rest."""
        kept = self.trained[rows]
        if self.training and dropout:
            kept = kept & (torch.rand(rows.shape, device=rows.device) >= dropout)
        rows = rows % (self.size + 2)
        return torch.where(kept | (rows == self.size), rows, self.size + 1)

    def pooled(
        self, rows: Tensor, dropout: float = 0.0, field_weights: Tensor | None = None
    ) -> Tensor:
        """[rows, dimensions]: the sum over fields of the mean of each field's tokens."""
        if not len(self.tokens):
            return self.tokens.new_zeros(len(rows), self.tokens.shape[1])
        tokens, weights = self.slot_tokens[rows], self.slot_weights[rows]
        if self.training and dropout:
            dropped = torch.rand(tokens.shape, device=tokens.device) < dropout
            tokens = torch.where(dropped, self.slot_unknowns, tokens)
        used = weights > 0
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
