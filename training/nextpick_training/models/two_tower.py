"""The two-tower model: two MLPs that meet only in a dot product."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.config.settings import TwoTowerSettings
from nextpick.data.arrays import Ints
from nextpick.data.attributes import column_shapes
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.recall.paths.two_tower import (
    HISTORY_WINDOW,
    NEW_ITEM_VECTOR_SCALE,
    POOLING_DECAYS,
    USER_ENCODER_FILE,
)
from nextpick.users.features import UserEncoder
from nextpick_training.common.context import FitContext
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.nn.dropout import PooledDropout
from nextpick_training.nn.embeddings import EntityEmbedding
from nextpick_training.nn.losses import NextItemNetwork
from nextpick_training.sampling.sequences import PAD, HistoryWindows, SequenceSampler
from nextpick_training.trainer.fit import fit_network

USER_DIMENSIONS = 16
USER_ID_DROPOUT, ITEM_ID_DROPOUT, ATTRIBUTE_DROPOUT = 0.5, 0.1, 0.1
DROPOUT = 0.2

TIME_SHARE = 0.12
LEARNING_RATE = 5e-3


class Tower(nn.Module):
    """One hidden layer beside a linear shortcut."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.shortcut = nn.Linear(inputs, outputs, bias=False)
        self.deep = nn.Sequential(
            nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.deep(x)  # type: ignore[no-any-return]


class TwoTowerNet(NextItemNetwork):
    window = HISTORY_WINDOW
    recency: Tensor

    def __init__(
        self,
        users: int,
        user_features: TokenFeatures,
        items: int,
        item_features: TokenFeatures,
        settings: TwoTowerSettings,
    ) -> None:
        super().__init__()
        width = settings.dimensions
        if not settings.attributes:
            user_features, item_features = TokenFeatures.empty(users), TokenFeatures.empty(items)
        self.users = EntityEmbedding(users, user_features, USER_DIMENSIONS)
        self.items = EntityEmbedding(items, item_features, width)
        self.user_tower = Tower(2 * USER_DIMENSIONS + len(POOLING_DECAYS) * width, 2 * width, width)
        self.item_tower = Tower(2 * width, width, width)
        self.dropout = PooledDropout(DROPOUT)
        self._described = user_features.has_known_attributes()
        ages = torch.arange(HISTORY_WINDOW)[:, None] - torch.arange(HISTORY_WINDOW)
        recency = (
            torch.tensor(POOLING_DECAYS)[:, None] ** ages.clamp(min=0)[:, None]
            * (ages >= 0)[:, None]
        )
        self.register_buffer("recency", recency, persistent=False)  # [position, decay, item]

    def mark_trained(self, items: Ints, users: Ints) -> None:
        super().mark_trained(items, users)
        self.users.mark_trained(users)

    def item_vectors(self, rows: Tensor) -> Tensor:
        vectors: Tensor = self.item_tower(_tower_input(self.items, rows, ITEM_ID_DROPOUT))
        new = (rows >= 0) & ~self.items.trained[rows]
        return vectors * torch.where(new, NEW_ITEM_VECTOR_SCALE, 1.0)[:, None]

    def hidden_states(self, windows: HistoryWindows, inputs: Tensor) -> Tensor:
        length = inputs.shape[1]
        weights = self.recency[:length, :, :length].flatten(0, 1)
        present = self.to_tensor(windows.items != PAD)[:, :, None].to(inputs.dtype)
        pools = weights @ (inputs * present) / (weights @ present).clamp(min=1)
        users = _tower_input(self.users, self.to_tensor(windows.users), USER_ID_DROPOUT)
        x = torch.cat(
            (users[:, None].expand(-1, length, -1), pools.view(len(users), length, -1)), dim=2
        )
        return self.user_tower(self.dropout(x))  # type: ignore[no-any-return]

    def export_arrays(self) -> dict[str, Tensor]:
        rows = self.to_tensor(np.append(np.arange(self.users.size), -1))
        return super().export_arrays() | {
            "users": _tower_input(self.users, rows).detach(),
            "user_tokens": self.users.tokens.detach(),
            "user_described": self.to_tensor(self._described),
        }

    def export_modules(self) -> dict[str, tuple[nn.Module, Tensor]]:
        towers = {"user_tower": self.user_tower, "item_tower": self.item_tower}
        return {name: (tower, torch.zeros(2, tower.inputs)) for name, tower in towers.items()}


def _tower_input(table: EntityEmbedding, rows: Tensor, id_dropout: float = 0.0) -> Tensor:
    ids = table.ids(table.id_rows(rows, id_dropout))
    return torch.cat((ids, table.pool_attributes(rows, ATTRIBUTE_DROPOUT)), dim=1)


def fit(context: FitContext) -> dict[str, Any]:
    data, settings = context.data, context.settings.two_tower
    vocabulary = Vocabulary.fit(data.users, np.arange(data.events.user_count))
    context.folder.mkdir(parents=True, exist_ok=True)
    UserEncoder(shapes=column_shapes(data.users), vocabulary=vocabulary).save(
        context.folder / USER_ENCODER_FILE
    )
    users = vocabulary.encode(data.users)
    net = TwoTowerNet(
        len(data.users), users, data.active_item_count, context.item_features, settings
    )
    sampler = SequenceSampler(context.events, net.window, context.is_new_event, predict_first=True)
    return fit_network(
        context, net, sampler, LEARNING_RATE, ProcessRank.from_environment().world_size
    )
