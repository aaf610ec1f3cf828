"""Fitting the `mf` path: matrix factorisation, with a vector for each user and each item."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.data.arrays import Ints
from nextpick.data.ids import UNKNOWN
from nextpick.recall.paths.mf import MfSettings
from nextpick_training.common.context import FitContext
from nextpick_training.nn.base import Network
from nextpick_training.nn.embeddings import EntityEmbedding
from nextpick_training.sampling.pairs import PairBatch, PairSampler
from nextpick_training.sampling.sequences import HistoryWindows
from nextpick_training.trainer.fit import fit_network

TIME_SHARE = 0.04
LEARNING_RATE = 1e-2
ID_DROPOUT = 0.01
L2_PENALTY = 0.005


def fit(context: FitContext) -> dict[str, Any]:
    """Train the factorisation on positive and sampled negative pairs, and export it."""
    net = MfNet(
        len(context.data.users), context.data.active_item_count, context.path_settings(MfSettings)
    )
    return fit_network(context, net, PairSampler(context.events), LEARNING_RATE)


class MfNet(Network[PairBatch]):
    """Logistic matrix factorisation: global bias + user bias + item bias + the factors' product.

    The last dimension of each embedding is the bias, and the others are the factors.
    """

    window = 1  # A query reads only the user's ID, so the shortest window will do.

    def __init__(self, user_count: int, item_count: int, settings: MfSettings) -> None:
        super().__init__()
        dimensions = settings.dimensions + 1
        self.users = EntityEmbedding(user_count, features=None, dimensions=dimensions)
        self.items = EntityEmbedding(item_count, features=None, dimensions=dimensions)
        self.bias = nn.Parameter(torch.zeros(()))

    def mark_trained(self, items: Ints, users: Ints) -> None:
        super().mark_trained(items, users)
        self.users.mark_trained(users)

    def item_vectors(self, rows: Tensor) -> Tensor:
        return _look_up(self.items, rows)

    def loss(self, batch: PairBatch) -> Tensor:
        """Return the pairs' weighted binary cross-entropy, plus an L2 penalty on their factors."""
        users = _look_up(self.users, self.to_tensor(batch.users))
        items = self.item_vectors(self.to_tensor(batch.items))
        user_factors = users[:, :-1]
        item_factors = items[:, :-1]
        biases = self.bias + users[:, -1] + items[:, -1]
        logits = biases + (user_factors * item_factors).sum(dim=1)

        labels = self.to_tensor(batch.labels)
        weights = self.to_tensor(batch.weights)
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, labels, weights)
        squared_norms = user_factors.square().sum() + item_factors.square().sum()
        return cross_entropy + L2_PENALTY * squared_norms / len(logits)

    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        return self._user_queries(self.to_tensor(windows.users))

    def export_arrays(self) -> dict[str, Tensor]:
        rows = self.to_tensor(np.append(np.arange(self.users.size), UNKNOWN))
        user_arrays = {
            "users": self._user_queries(rows).detach(),
            "trained_users": self.users.trained[rows],
        }
        return super().export_arrays() | user_arrays

    def _user_queries(self, rows: Tensor) -> Tensor:
        """Return each user's factors followed by a 1, which picks up the item's bias.

        The user's bias and the global one are the same for every item, so they change no order.
        """
        factors = self.users.ids(self.users.id_rows(rows))[:, :-1]
        return functional.pad(factors, pad=(0, 1), value=1.0)


def _look_up(embedding: EntityEmbedding, rows: Tensor) -> Tensor:
    """Return [rows, dimensions]: the ID vectors, with dropout to UNK in training."""
    id_rows = embedding.id_rows(rows, ID_DROPOUT)
    if embedding.ids.sparse:
        vectors: Tensor = embedding.ids(id_rows)
        return vectors
    # For batches this large, `index_select` computes a dense gradient faster than `nn.Embedding`.
    return embedding.ids.weight.index_select(0, id_rows)
