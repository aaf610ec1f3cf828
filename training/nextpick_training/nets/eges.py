"""EGES: skip-gram in which an item is a weighted mean of its ID and attribute vectors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.config import EgesSettings
from nextpick.data.arrays import Floats
from nextpick.data.features import Features
from nextpick.paths.eges import WINDOW
from nextpick_training.learning.sequences import PAD, Windows
from nextpick_training.learning.speed_ups import alike_groups
from nextpick_training.learning.walks import WALK_LENGTH, WalkBatch
from nextpick_training.nets.base import Network
from nextpick_training.nets.tables import EntityTable, embedding

CONTEXT = 5
DECAYS = (0.7, 0.3, 0.5, 0.85, 0.95)
NEGATIVES_PER_PAIR = 5
ID_DROPOUT = ATTRIBUTE_DROPOUT = 0.05

DISTANCES = np.abs(np.arange(WALK_LENGTH)[:, None] - np.arange(WALK_LENGTH))
PAIR_WEIGHTS = (((DISTANCES > 0) & (DISTANCES <= CONTEXT)) / DISTANCES.clip(min=1) ** 2).astype(
    np.float32
)
"""Each step of a walk forgets much of where it began, so near pairs count for far more."""


class EgesNet(Network[WalkBatch]):
    window = WINDOW
    present: Tensor
    options: Mapping[str, float]

    def __init__(self, items: int, features: Features, settings: EgesSettings) -> None:
        super().__init__()
        self.options = {"decay": DECAYS[0]}
        groups = alike_groups(features, items) if settings.share_ids else None
        features = Features.none(items) if settings.variant == "bge" else features
        self.items = EntityTable(items, features, settings.dimensions, groups)
        self.contexts = embedding(items + 2, settings.dimensions, items)
        nn.init.zeros_(self.contexts.weight)
        present = features.present()[np.append(np.arange(items), [-1, -1])]
        self.register_buffer("present", torch.as_tensor(present), persistent=False)
        self.source_logits = embedding(items + 2, 1 + present.shape[1])
        nn.init.zeros_(self.source_logits.weight).requires_grad_(settings.variant == "eges")

    @torch.no_grad()
    def start_from(self, vectors: Floats) -> None:
        """Add pretrained vectors to the IDs' small random ones. A shared ID takes their mean."""
        places = self.items.id_places[: len(vectors)]
        shares = 1 / torch.bincount(places)[places, None]
        self.items.ids.weight.index_add_(0, places, self.tensor(vectors) * shares)

    def mixed(self, rows: Tensor) -> Tensor:
        """An item whose ID is unknown is the plain mean of its attributes, or UNK without any."""
        ids, fields = self.items.id_rows(rows, ID_DROPOUT), self.present[rows]
        known = (ids <= self.items.size)[:, None]
        present = torch.cat((known | ~fields.any(dim=1, keepdim=True), fields), dim=1)
        weights = (self.source_logits(ids) * known).masked_fill(~present, -torch.inf).softmax(dim=1)
        own: Tensor = self.items.id_vectors(ids) * weights[:, :1]
        return own + self.items.pooled(rows, ATTRIBUTE_DROPOUT, weights[:, 1:])

    def item_vectors(self, rows: Tensor) -> Tensor:
        """Skip-gram learns lengths too, but items are compared by direction alone."""
        return self.mixed(rows) if self.training else functional.normalize(self.mixed(rows))

    def loss(self, batch: WalkBatch) -> Tensor:
        walks = batch.walks
        pairs = self.tensor(
            PAIR_WEIGHTS * ((walks != PAD)[:, :, None] & (walks != PAD)[:, None, :])
        )
        (centres,) = self.vectors_of(walks)
        contexts = self.contexts(self.tensor(walks % (self.items.size + 2)))
        positive = (functional.softplus(-centres @ contexts.transpose(1, 2)) * pairs).sum()
        noise = functional.softplus(centres @ self.contexts(self.tensor(batch.negatives)).T)
        negative = NEGATIVES_PER_PAIR * (noise.mean(dim=2) * pairs.sum(dim=2)).sum()
        return (positive + negative) / pairs.sum()

    def queries(self, windows: Windows) -> Tensor:
        ages = windows.real.sum(axis=1, keepdims=True) - 1 - np.arange(windows.real.shape[1])
        weights = self.options["decay"] ** ages.clip(min=0) * (windows.items != PAD)
        (vectors,) = self.vectors_of(windows.items)
        return (self.tensor(weights.astype(np.float32))[:, None] @ vectors)[:, 0]

    def tables(self) -> dict[str, Tensor]:
        return super().tables() | {
            "item_ids": self.items.ids.weight.detach()[self.items.id_places],
            "source_logits": self.source_logits.weight.detach(),
        }
