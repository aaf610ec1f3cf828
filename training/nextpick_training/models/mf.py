"""Matrix factorisation: a logit of global bias + user bias + item bias + p·q."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.config.settings import MfSettings
from nextpick.data.arrays import Ints
from nextpick_training.common.context import FitContext
from nextpick_training.nn.base import Network
from nextpick_training.nn.embeddings import EntityEmbedding
from nextpick_training.sampling.pairs import PairBatch, PairSampler
from nextpick_training.sampling.sequences import HistoryWindows
from nextpick_training.trainer.fit import fit_network

ID_DROPOUT = 0.01
L2_PENALTY = 0.005

TIME_SHARE = 0.04
LEARNING_RATE = 1e-2


class MfNet(Network[PairBatch]):
    """The last dimension of each table is the bias."""

    window = 1

    def __init__(self, users: int, items: int, settings: MfSettings) -> None:
        super().__init__()
        self.users = EntityEmbedding(users, None, settings.dimensions + 1)
        self.items = EntityEmbedding(items, None, settings.dimensions + 1)
        self.bias = nn.Parameter(torch.zeros(()))

    def mark_trained(self, items: Ints, users: Ints) -> None:
        super().mark_trained(items, users)
        self.users.mark_trained(users)

    def item_vectors(self, rows: Tensor) -> Tensor:
        return _looked_up(self.items, rows)

    def loss(self, batch: PairBatch) -> Tensor:
        users = _looked_up(self.users, self.to_tensor(batch.users))
        items = self.item_vectors(self.to_tensor(batch.items))
        p, q = users[:, :-1], items[:, :-1]
        logits = self.bias + users[:, -1] + items[:, -1] + (p * q).sum(dim=1)
        touched, weights = self.to_tensor(batch.labels), self.to_tensor(batch.weights)
        error = functional.binary_cross_entropy_with_logits(logits, touched, weights)
        return error + L2_PENALTY * (p.square().sum() + q.square().sum()) / len(logits)

    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        return self._user_vectors(self.to_tensor(windows.users))

    def export_arrays(self) -> dict[str, Tensor]:
        rows = self.to_tensor(np.append(np.arange(self.users.size), -1))
        users = {
            "users": self._user_vectors(rows).detach(),
            "trained_users": self.users.trained[rows],
        }
        return super().export_arrays() | users

    def _user_vectors(self, rows: Tensor) -> Tensor:
        """The other two biases are the same for every item, so they order nothing."""
        return functional.pad(self.users.ids(self.users.id_rows(rows))[:, :-1], (0, 1), value=1.0)


def _looked_up(table: EntityEmbedding, rows: Tensor) -> Tensor:
    """For so many rows, a dense gradient comes sooner through `index_select`."""
    rows = table.id_rows(rows, ID_DROPOUT)
    return table.ids(rows) if table.ids.sparse else table.ids.weight.index_select(0, rows)


def fit(context: FitContext) -> dict[str, Any]:
    net = MfNet(len(context.data.users), context.data.active_item_count, context.settings.mf)
    return fit_network(context, net, PairSampler(context.events), LEARNING_RATE)
