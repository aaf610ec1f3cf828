"""EGES: skip-gram in which an item is a weighted mean of its ID and attribute vectors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.config import EgesSettings
from nextpick.data.arrays import Floats
from nextpick.data.features import TokenFeatures
from nextpick.paths.eges import HISTORY_WINDOW
from nextpick_training.learning.sequences import PAD, HistoryWindows
from nextpick_training.learning.speed_ups import group_by_attributes
from nextpick_training.learning.walks import WALK_LENGTH, WalkBatch
from nextpick_training.nets.base import Network
from nextpick_training.nets.tables import EntityEmbedding, make_embedding

SKIP_GRAM_WINDOW = 5
DECAYS = (0.7, 0.3, 0.5, 0.85, 0.95)
NEGATIVES_PER_PAIR = 5
ID_DROPOUT = ATTRIBUTE_DROPOUT = 0.05

DISTANCES = np.abs(np.arange(WALK_LENGTH)[:, None] - np.arange(WALK_LENGTH))
PAIR_WEIGHTS = (
    ((DISTANCES > 0) & (DISTANCES <= SKIP_GRAM_WINDOW)) / DISTANCES.clip(min=1) ** 2
).astype(np.float32)
"""Each step of a walk forgets much of where it began, so near pairs count for far more."""


class EgesNet(Network[WalkBatch]):
    window = HISTORY_WINDOW
    present: Tensor
    options: Mapping[str, float]

    def __init__(self, items: int, features: TokenFeatures, settings: EgesSettings) -> None:
        super().__init__()
        self.options = {"decay": DECAYS[0]}
        groups = group_by_attributes(features, items) if settings.share_ids else None
        features = TokenFeatures.empty(items) if settings.variant == "bge" else features
        self.items = EntityEmbedding(items, features, settings.dimensions, groups)
        self.contexts = make_embedding(items + 2, settings.dimensions, items)
        nn.init.zeros_(self.contexts.weight)
        present = features.field_presence()[np.append(np.arange(items), [-1, -1])]
        self.register_buffer("present", torch.as_tensor(present), persistent=False)
        self.source_logits = make_embedding(items + 2, 1 + present.shape[1])
        nn.init.zeros_(self.source_logits.weight).requires_grad_(settings.variant == "eges")

    @torch.no_grad()
    def add_pretrained_vectors(self, vectors: Floats) -> None:
        """Add pretrained vectors to the IDs' small random ones. A shared ID takes their mean."""
        places = self.items.id_places[: len(vectors)]
        shares = 1 / torch.bincount(places)[places, None]
        self.items.ids.weight.index_add_(0, places, self.to_tensor(vectors) * shares)

    def weighted_embedding(self, rows: Tensor) -> Tensor:
        """An item whose ID is unknown is the plain mean of its attributes, or UNK without any."""
        ids, fields = self.items.id_rows(rows, ID_DROPOUT), self.present[rows]
        known = (ids <= self.items.size)[:, None]
        present = torch.cat((known | ~fields.any(dim=1, keepdim=True), fields), dim=1)
        weights = (self.source_logits(ids) * known).masked_fill(~present, -torch.inf).softmax(dim=1)
        own: Tensor = self.items.id_vectors(ids) * weights[:, :1]
        return own + self.items.pool_attributes(rows, ATTRIBUTE_DROPOUT, weights[:, 1:])

    def item_vectors(self, rows: Tensor) -> Tensor:
        """Skip-gram learns lengths too, but items are compared by direction alone."""
        return (
            self.weighted_embedding(rows)
            if self.training
            else functional.normalize(self.weighted_embedding(rows))
        )

    def loss(self, batch: WalkBatch) -> Tensor:
        walks = batch.walks
        pairs = self.to_tensor(
            PAIR_WEIGHTS * ((walks != PAD)[:, :, None] & (walks != PAD)[:, None, :])
        )
        (centres,) = self.embed_items(walks)
        contexts = self.contexts(self.to_tensor(walks % (self.items.size + 2)))
        positive = (functional.softplus(-centres @ contexts.transpose(1, 2)) * pairs).sum()
        noise = functional.softplus(centres @ self.contexts(self.to_tensor(batch.negatives)).T)
        negative = NEGATIVES_PER_PAIR * (noise.mean(dim=2) * pairs.sum(dim=2)).sum()
        return (positive + negative) / pairs.sum()

    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        ages = windows.is_real.sum(axis=1, keepdims=True) - 1 - np.arange(windows.is_real.shape[1])
        weights = self.options["decay"] ** ages.clip(min=0) * (windows.items != PAD)
        (vectors,) = self.embed_items(windows.items)
        return (self.to_tensor(weights.astype(np.float32))[:, None] @ vectors)[:, 0]

    def export_arrays(self) -> dict[str, Tensor]:
        return super().export_arrays() | {
            "item_ids": self.items.ids.weight.detach()[self.items.id_places],
            "source_logits": self.source_logits.weight.detach(),
        }
