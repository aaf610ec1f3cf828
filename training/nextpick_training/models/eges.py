"""EGES: skip-gram on graph walks, where an item is a weighted mean of ID and attribute vectors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.config.settings import EgesSettings
from nextpick.data.arrays import Floats
from nextpick.data.features import TokenFeatures
from nextpick.recall.paths.eges import HISTORY_WINDOW
from nextpick_training.common.budget import Budget
from nextpick_training.common.context import FitContext
from nextpick_training.common.pretrained import pretrained_column
from nextpick_training.common.splits import MIN_VALIDATION_CASES
from nextpick_training.models.eges_warm_start import group_by_attributes, project_pretrained_vectors
from nextpick_training.nn.base import Network
from nextpick_training.nn.embeddings import EntityEmbedding, make_embedding
from nextpick_training.sampling.sequences import PAD, HistoryWindows
from nextpick_training.sampling.walks import WALK_LENGTH, WalkBatch, WalkSampler, build_item_graph
from nextpick_training.trainer.fit import fit_network
from nextpick_training.trainer.search import Hyperparameters, search_hyperparameters
from nextpick_training.trainer.validation import NetworkValidator

SKIP_GRAM_WINDOW = 5
DECAYS = (0.7, 0.3, 0.5, 0.85, 0.95)
NEGATIVES_PER_PAIR = 5
ID_DROPOUT = ATTRIBUTE_DROPOUT = 0.05

DISTANCES = np.abs(np.arange(WALK_LENGTH)[:, None] - np.arange(WALK_LENGTH))
PAIR_WEIGHTS = (
    ((DISTANCES > 0) & (DISTANCES <= SKIP_GRAM_WINDOW)) / DISTANCES.clip(min=1) ** 2
).astype(np.float32)
"""Each step of a walk forgets much of where it began, so near pairs count for far more."""

TIME_SHARE = 0.05
LEARNING_RATE = 1e-2
MAX_DECAY_SEARCH_CASES = 1000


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


def fit(context: FitContext) -> dict[str, Any]:
    settings, items = context.settings.eges, context.data.active_item_count
    # In a dense graph most edges were taken once, by chance. A power lets the others stand out.
    graph = build_item_graph(context.events, items, settings).power(settings.edge_power)
    sampler = WalkSampler(graph, settings.walk_return, settings.walk_outward)
    net = EgesNet(items, context.item_features, settings)
    if settings.start_from is not None and context.is_new_event is None:
        column = pretrained_column(context.data.items, settings.start_from)
        net.add_pretrained_vectors(project_pretrained_vectors(column, items, settings.dimensions))
    facts = fit_network(context, net, sampler, LEARNING_RATE)
    return facts | {"edges": graph.nnz, "options": _choose_decay(context, net)}


def _choose_decay(context: FitContext, net: EgesNet) -> Hyperparameters:
    cases, seen = (
        context.validation.get(context.settings.seen, [])[:MAX_DECAY_SEARCH_CASES],
        context.settings.seen,
    )
    validate = NetworkValidator(context.data.events, cases, context.data.active_item_count, seen)

    def score(options: Hyperparameters) -> float:
        net.options = options
        return validate(net)

    untimed = replace(context, budget=Budget())
    return search_hyperparameters(
        untimed, {"decay": DECAYS}, score if len(cases) >= MIN_VALIDATION_CASES else None
    )
