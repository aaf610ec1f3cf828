"""Fitting the `two_tower` path: one MLP encodes the user and their history, another the item."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.data.arrays import Ints
from nextpick.data.attributes import column_shapes
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.data.ids import UNKNOWN
from nextpick.recall.paths.two_tower import (
    HISTORY_WINDOW,
    NEW_ITEM_VECTOR_SCALE,
    POOLING_DECAYS,
    TwoTowerSettings,
)
from nextpick.users.features import USER_ENCODER_FILE, UserEncoder
from nextpick_training.common.context import FitContext
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.nn.dropout import PooledDropout
from nextpick_training.nn.embeddings import EntityEmbedding
from nextpick_training.nn.losses import NextItemNetwork
from nextpick_training.sampling.sequences import PAD, HistoryWindows, SequenceSampler
from nextpick_training.trainer.fit import fit_network

TIME_SHARE = 0.12
LEARNING_RATE = 5e-3

USER_DIMENSIONS = 16
USER_ID_DROPOUT = 0.5
ITEM_ID_DROPOUT = 0.1
ATTRIBUTE_DROPOUT = 0.1
DROPOUT = 0.2
"""The rate of dropout on the user tower's input."""


def fit(context: FitContext) -> dict[str, Any]:
    """Train the towers and export them, with the encoder of the users' attributes."""
    data = context.data
    user_vocabulary = Vocabulary.fit(data.users, np.arange(data.events.user_count))
    user_encoder = UserEncoder(shapes=column_shapes(data.users), vocabulary=user_vocabulary)
    context.folder.mkdir(parents=True, exist_ok=True)
    user_encoder.save(context.folder / USER_ENCODER_FILE)

    net = TwoTowerNet(
        user_count=len(data.users),
        user_features=user_vocabulary.encode(data.users),
        item_count=data.active_item_count,
        item_features=context.item_features,
        settings=context.path_settings(TwoTowerSettings),
    )
    sampler = SequenceSampler(context.events, net.window, context.is_new_event, predict_first=True)
    processes = ProcessRank.from_environment().world_size
    return fit_network(context, net, sampler, LEARNING_RATE, processes)


class Tower(nn.Module):
    """An MLP with one hidden layer, added to a linear shortcut from its input."""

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
    """A user tower and an item tower, whose outputs meet only in a dot product.

    The item tower reads an item's ID and attributes. The user tower reads the user's, and several
    means of the history's item vectors, each of which decays at a different rate.
    """

    window = HISTORY_WINDOW
    recency: Tensor  # [position, decay, item position]: the weights of the history's means

    def __init__(
        self,
        user_count: int,
        user_features: TokenFeatures,
        item_count: int,
        item_features: TokenFeatures,
        settings: TwoTowerSettings,
    ) -> None:
        super().__init__()
        width = settings.dimensions
        if not settings.attributes:
            user_features = TokenFeatures.empty(user_count)
            item_features = TokenFeatures.empty(item_count)
        self.users = EntityEmbedding(user_count, user_features, USER_DIMENSIONS)
        self.items = EntityEmbedding(item_count, item_features, width)

        # An ID vector and an attribute vector lie side by side, so each entity is twice as wide.
        user_inputs = 2 * USER_DIMENSIONS + len(POOLING_DECAYS) * width
        self.user_tower = Tower(inputs=user_inputs, hidden=2 * width, outputs=width)
        self.item_tower = Tower(inputs=2 * width, hidden=width, outputs=width)
        self.dropout = PooledDropout(DROPOUT)
        self._user_has_attributes = user_features.has_known_attributes()
        self.register_buffer("recency", _recency_weights(), persistent=False)

    def mark_trained(self, items: Ints, users: Ints) -> None:
        super().mark_trained(items, users)
        self.users.mark_trained(users)

    def item_vectors(self, rows: Tensor) -> Tensor:
        """Return the item tower's outputs.

        A new item has no ID embedding, so its vector is too short to rank highly. It is scaled up
        here as it is in serving.
        """
        vectors: Tensor = self.item_tower(_tower_input(self.items, rows, ITEM_ID_DROPOUT))
        is_new = (rows >= 0) & ~self.items.trained[rows]
        scales = torch.where(is_new, NEW_ITEM_VECTOR_SCALE, 1.0)
        return vectors * scales[:, None]

    def hidden_states(self, windows: HistoryWindows, inputs: Tensor) -> Tensor:
        window_count, length, _ = inputs.shape
        weights = self.recency[:length, :, :length].flatten(0, 1)  # [length * decays, length]
        has_item = self.to_tensor(windows.items != PAD)[:, :, None].to(inputs.dtype)
        weighted_sums = weights @ (inputs * has_item)
        means = weighted_sums / (weights @ has_item).clamp(min=1)

        users = _tower_input(self.users, self.to_tensor(windows.users), USER_ID_DROPOUT)
        user_part = users[:, None].expand(-1, length, -1)
        history_part = means.view(window_count, length, -1)
        x = torch.cat((user_part, history_part), dim=2)
        return self.user_tower(self.dropout(x))  # type: ignore[no-any-return]

    def export_arrays(self) -> dict[str, Tensor]:
        rows = self.to_tensor(np.append(np.arange(self.users.size), UNKNOWN))
        return super().export_arrays() | {
            "users": _tower_input(self.users, rows).detach(),
            "user_tokens": self.users.tokens.detach(),
            "user_described": self.to_tensor(self._user_has_attributes),
        }

    def export_modules(self) -> dict[str, tuple[nn.Module, Tensor]]:
        towers = {"user_tower": self.user_tower, "item_tower": self.item_tower}
        return {name: (tower, torch.zeros(2, tower.inputs)) for name, tower in towers.items()}


def _tower_input(embedding: EntityEmbedding, rows: Tensor, id_dropout: float = 0.0) -> Tensor:
    """Return [rows, 2 * dimensions]: each row's ID vector beside its pooled attributes."""
    id_vectors = embedding.ids(embedding.id_rows(rows, id_dropout))
    attribute_vectors = embedding.pool_attributes(rows, ATTRIBUTE_DROPOUT)
    return torch.cat((id_vectors, attribute_vectors), dim=1)


def _recency_weights() -> Tensor:
    """Return [position, decay, item position]: `decay ** age`, or 0 for an item yet to come."""
    positions = torch.arange(HISTORY_WINDOW)
    ages = (positions[:, None] - positions)[:, None]
    decays = torch.tensor(POOLING_DECAYS)[:, None]
    weights: Tensor = decays ** ages.clamp(min=0)
    return weights * (ages >= 0)
