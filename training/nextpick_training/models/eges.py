"""Fitting the `eges` path: Enhanced Graph Embedding with Side information (Wang et al., 2018).

It trains skip-gram on random walks over the graph of which item follows which.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.data.arrays import Floats
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.recall.paths.eges import HISTORY_WINDOW, EgesSettings
from nextpick_training.common.budget import Budget
from nextpick_training.common.context import FitContext
from nextpick_training.common.pretrained import pretrained_column
from nextpick_training.common.splits import MIN_VALIDATION_CASES
from nextpick_training.models.eges_warm_start import group_by_attributes, project_pretrained_vectors
from nextpick_training.nn.base import Network
from nextpick_training.nn.embeddings import SPECIAL_ROWS, EntityEmbedding, make_embedding
from nextpick_training.sampling.sequences import PAD, HistoryWindows
from nextpick_training.sampling.walks import WALK_LENGTH, WalkBatch, WalkSampler, build_item_graph
from nextpick_training.trainer.fit import fit_network
from nextpick_training.trainer.search import Hyperparameters, search_hyperparameters
from nextpick_training.trainer.validation import NetworkValidator

TIME_SHARE = 0.05
LEARNING_RATE = 1e-2
ID_DROPOUT = 0.05
ATTRIBUTE_DROPOUT = 0.05

SOURCE_SHRINKAGE = 0.1
"""The penalty on the squared distance of an item's source logits from those that all share."""

SKIP_GRAM_WINDOW = 5
NEGATIVES_PER_PAIR = 5
"""A batch shares its negatives. Their mean loss counts as this many for each positive pair."""

DECAYS = (0.7, 0.3, 0.5, 0.85, 0.95)
"""The values to try for an item's weight in a query, relative to that of the item after it."""
MAX_DECAY_SEARCH_CASES = 1000


def fit(context: FitContext) -> dict[str, Any]:
    """Train EGES on walks over the item graph, export it, and tune the decay of its queries."""
    settings = context.path_settings(EgesSettings)
    item_count = context.data.active_item_count
    graph = build_item_graph(context.events, item_count, settings)
    # In a dense graph most edges were taken once, by chance. A power lets the others stand out.
    graph = graph.power(settings.edge_power)
    sampler = WalkSampler(graph, settings.walk_return, settings.walk_outward)

    net = EgesNet(item_count, context.item_features, settings)
    is_first_fit = context.is_new_event is None
    if settings.start_from is not None and is_first_fit:
        column = pretrained_column(context.data.items, settings.start_from)
        vectors = project_pretrained_vectors(column, item_count, settings.dimensions)
        net.add_pretrained_vectors(vectors)

    metadata = fit_network(context, net, sampler, LEARNING_RATE)
    return metadata | {"edges": graph.nnz, "options": _choose_decay(context, net)}


class EgesNet(Network[WalkBatch]):
    """A skip-gram model in which an item is a weighted mean of its ID and attribute vectors.

    The ID and each attribute are the item's *sources*. The variant "eges" learns their weights for
    each item, "ges" weighs them equally, and "bge" uses the ID alone.

    An item's logits are the sum of shared ones and its own. Its own are shrunk towards zero,
    because most items have too few edges to learn them from.
    """

    window = HISTORY_WINDOW
    has_field: Tensor  # [item rows, fields]: whether the item has the attribute
    options: Mapping[str, float]

    def __init__(self, items: int, features: TokenFeatures, settings: EgesSettings) -> None:
        super().__init__()
        self.options = {"decay": DECAYS[0]}
        groups = group_by_attributes(features, items) if settings.share_ids else None
        if settings.variant == "bge":
            features = TokenFeatures.empty(items)
        self.items = EntityEmbedding(items, features, settings.dimensions, groups)

        # Skip-gram's second table: each item's vector when it is the context of another.
        row_count = items + SPECIAL_ROWS
        self.contexts = make_embedding(row_count, settings.dimensions, padding_row=items)
        nn.init.zeros_(self.contexts.weight)

        feature_rows = np.append(np.arange(items), [UNKNOWN, UNKNOWN])
        has_field = features.field_presence()[feature_rows]
        self.register_buffer("has_field", torch.as_tensor(has_field), persistent=False)
        source_count = 1 + has_field.shape[1]
        self.source_logits = make_embedding(row_count, source_count)
        nn.init.zeros_(self.source_logits.weight)
        self.source_logits.weight.requires_grad_(settings.variant == "eges")
        learns_shared = settings.variant == "eges" and source_count > 1
        self.attribute_logits = nn.Parameter(torch.zeros(source_count - 1), learns_shared)

    @torch.no_grad()
    def add_pretrained_vectors(self, vectors: Floats) -> None:
        """Add pretrained vectors to the IDs' small random ones. A shared ID takes their mean."""
        id_indices = self.items.id_indices[: len(vectors)]
        shares = 1 / torch.bincount(id_indices)[id_indices, None]
        self.items.ids.weight.index_add_(0, id_indices, self.to_tensor(vectors) * shares)

    @property
    def shared_logits(self) -> Tensor:
        """[sources]: 0 for the ID, and then the attributes' logits, whose mean is 0 too.

        An ID can memorise the training edges, so its shared logit cannot be learned from them.
        """
        return functional.pad(self.attribute_logits - self.attribute_logits.mean(), (1, 0))

    def weighted_embedding(self, rows: Tensor) -> Tensor:
        """Return [rows, dimensions]: the softmax-weighted mean of each item's sources.

        An item whose ID is unknown has the shared weights, or is UNK if it has no attributes.
        """
        id_rows = self.items.id_rows(rows, ID_DROPOUT)
        has_field = self.has_field[rows]
        is_known = (id_rows <= self.items.size)[:, None]  # Only UNK's row is greater.
        uses_id = is_known | ~has_field.any(dim=1, keepdim=True)
        uses_source = torch.cat((uses_id, has_field), dim=1)

        logits = self.shared_logits + self.source_logits(id_rows) * is_known
        weights = logits.masked_fill(~uses_source, -torch.inf).softmax(dim=1)
        id_part: Tensor = self.items.id_vectors(id_rows) * weights[:, :1]
        attribute_part = self.items.pool_attributes(rows, ATTRIBUTE_DROPOUT, weights[:, 1:])
        return id_part + attribute_part

    def item_vectors(self, rows: Tensor) -> Tensor:
        """Return the items' vectors, which outside training have unit length.

        Skip-gram learns lengths too, but items are compared by direction alone.
        """
        vectors = self.weighted_embedding(rows)
        return vectors if self.training else functional.normalize(vectors)

    def loss(self, batch: WalkBatch) -> Tensor:
        """Return skip-gram's negative sampling loss, averaged over the pairs in the walks."""
        walks = batch.walks
        is_real = walks != PAD
        is_real_pair = is_real[:, :, None] & is_real[:, None, :]  # [walks, centre, context]
        pair_weights = self.to_tensor(_position_pair_weights() * is_real_pair)

        (centres,) = self.embed_items(walks)
        context_rows = walks % (self.items.size + SPECIAL_ROWS)  # PAD becomes the padding row.
        contexts = self.contexts(self.to_tensor(context_rows))
        pair_losses = functional.softplus(-centres @ contexts.transpose(1, 2))
        positive_loss = (pair_losses * pair_weights).sum()

        negatives = self.contexts(self.to_tensor(batch.negatives))
        centre_losses = functional.softplus(centres @ negatives.T).mean(dim=2)
        negative_loss = NEGATIVES_PER_PAIR * (centre_losses * pair_weights.sum(dim=2)).sum()

        # All items start equally many walks, so an item with more edges is shrunk less.
        own_logits = self.source_logits(self.to_tensor(walks[:, 0]))
        penalty: Tensor = SOURCE_SHRINKAGE * own_logits.square().sum(dim=1).mean()
        return (positive_loss + negative_loss) / pair_weights.sum() + penalty

    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        """Return the sum of each window's item vectors, with the older items decayed."""
        last_positions = windows.is_real.sum(axis=1, keepdims=True) - 1
        ages = last_positions - np.arange(windows.is_real.shape[1])
        decays = self.options["decay"] ** ages.clip(min=0)
        weights = self.to_tensor((decays * (windows.items != PAD)).astype(np.float32))
        (vectors,) = self.embed_items(windows.items)
        return (weights[:, None] @ vectors)[:, 0]

    def export_arrays(self) -> dict[str, Tensor]:
        # The engine reads one ID vector for each row, so a shared vector is repeated.
        return super().export_arrays() | {
            "item_ids": self.items.ids.weight.detach()[self.items.id_indices],
            "source_logits": (self.shared_logits + self.source_logits.weight).detach(),
        }


@cache
def _position_pair_weights() -> Floats:
    """Return [length, length]: the weight of each pair of positions in a walk.

    Each step of a walk forgets much of where it began, so near pairs count for far more.
    """
    positions = np.arange(WALK_LENGTH)
    distances = np.abs(positions[:, None] - positions)
    is_in_window = (distances > 0) & (distances <= SKIP_GRAM_WINDOW)
    return np.asarray(is_in_window / distances.clip(min=1) ** 2, np.float32)


def _choose_decay(context: FitContext, net: EgesNet) -> Hyperparameters:
    """Try each decay on validation, even if training has used up the path's time."""
    seen = context.settings.seen
    cases = context.validation.get(seen, [])[:MAX_DECAY_SEARCH_CASES]
    validator = NetworkValidator(context.data.events, cases, context.data.active_item_count, seen)

    def score(options: Hyperparameters) -> float:
        net.options = options
        return validator(net)

    untimed = replace(context, budget=Budget())
    can_validate = len(cases) >= MIN_VALIDATION_CASES
    return search_hyperparameters(untimed, {"decay": DECAYS}, score if can_validate else None)
