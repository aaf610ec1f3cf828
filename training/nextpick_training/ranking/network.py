"""Fitting a NetworkRanker, with a softmax loss over each list."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.data.arrays import Array, Floats, Ints
from nextpick.ranking.ranker import NetworkRanker, feature_names
from nextpick_training.common.budget import Budget
from nextpick_training.ranking.examples import PADDING_LOGIT, RankerExamples
from nextpick_training.trainer.adamw import AdamW

HIDDEN_UNITS = 64
LEARNING_RATE = 7e-3
WEIGHT_DECAY = 0.5
BATCH_LISTS = 64
EPOCHS = 7
MIN_STEPS = 300
WARM_UP_STEPS = 20

UNSAMPLED_CANDIDATES = 15
SAMPLED_CANDIDATES = 17
"""A step reads a list's first candidates, and a random few that stand for all the later ones."""

STATISTICS_LISTS = 2000
MIN_FEATURE_SCALE = 0.01


def fit_network_ranker(examples: RankerExamples, budget: Budget, seed: int) -> NetworkRanker:
    """Fit a ranker for some epochs. If time is short, the learning rate decays sooner."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    scaler = FeatureScaler.from_examples(examples)
    hidden = nn.Linear(len(scaler.means), HIDDEN_UNITS)
    output = nn.Linear(HIDDEN_UNITS, 1, bias=False)
    optimiser = AdamW([*hidden.parameters(), *output.parameters()], WEIGHT_DECAY)
    labels = examples.loss_weights() * examples.hits / examples.hits.sum(axis=1, keepdims=True)

    step_count = max(EPOCHS * len(examples) // BATCH_LISTS, MIN_STEPS)
    epoch_count = math.ceil(step_count * BATCH_LISTS / len(examples))
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(epoch_count)])
    seconds = budget.seconds_left
    for step, lists in enumerate(order[: step_count * BATCH_LISTS].reshape(-1, BATCH_LISTS)):
        progress = step / step_count
        if step >= MIN_STEPS // 2 and math.isfinite(seconds):
            progress = max(progress, 1 - budget.seconds_left / max(seconds, 1e-9))
        if progress >= 1:
            break
        columns, offsets = sample_candidates(examples, lists, rng)
        features = scaler.standardise(examples.features[lists[:, None], columns])
        logits = output(hidden(features).relu())[..., 0] + torch.from_numpy(offsets)
        batch_labels = torch.from_numpy(labels[lists[:, None], columns])
        loss = -(batch_labels * logits.log_softmax(dim=1)).sum() / BATCH_LISTS
        torch.autograd.backward(loss)
        optimiser.step(LEARNING_RATE * min((step + 1) / WARM_UP_STEPS, 1 - progress))

    weights = hidden.weight.detach().numpy() / scaler.scales
    return NetworkRanker(
        bounds=scaler.bounds,
        weights=np.ascontiguousarray(weights.T),
        biases=hidden.bias.detach().numpy() - weights @ scaler.means,
        output_weights=output.weight.detach().numpy()[0],
        names=tuple(feature_names(examples.paths)),
    )


def sample_candidates(
    examples: RankerExamples, lists: Ints, rng: np.random.Generator
) -> tuple[Array, Floats]:
    """Choose some candidates of each list, on which a softmax loss has about the same minimum.

    This is sampled softmax. It returns their columns, and what to add to their logits. Hits are
    always kept, and each other late candidate counts for as many as it was drawn from.
    """
    real = examples.real[lists]
    hits = examples.hits[lists]
    draw_order = np.where(real, rng.random(real.shape), 2)
    draw_order[hits] = -1
    draw_order[:, :UNSAMPLED_CANDIDATES] = -2
    columns = np.argsort(draw_order, axis=1)[:, : UNSAMPLED_CANDIDATES + SAMPLED_CANDIDATES]

    late_counts = real[:, UNSAMPLED_CANDIDATES:].sum(axis=1, keepdims=True)
    multiplicities = np.maximum(late_counts / SAMPLED_CANDIDATES, 1)
    is_drawn = (columns >= UNSAMPLED_CANDIDATES) & ~np.take_along_axis(hits, columns, axis=1)
    offsets = np.log(multiplicities) * is_drawn
    offsets[~np.take_along_axis(real, columns, axis=1)] = PADDING_LOGIT
    return columns, offsets.astype(np.float32)


class FeatureScaler(NamedTuple):
    """Each feature's range, mean and standard deviation."""

    bounds: Floats  # [2, features]
    means: Floats  # [features]
    scales: Floats  # [features]

    @classmethod
    def from_examples(cls, examples: RankerExamples) -> "FeatureScaler":
        sample = examples.spaced(STATISTICS_LISTS)
        features = sample.features[sample.real]  # [candidates, features]
        bounds = np.array([features.min(axis=0), features.max(axis=0)])
        return cls(bounds, features.mean(axis=0), features.std(axis=0).clip(min=MIN_FEATURE_SCALE))

    def standardise(self, features: Floats) -> Tensor:
        """Clip `features` [..., features] as serving does, and give each a mean of 0."""
        lower, upper = torch.from_numpy(self.bounds)
        clipped = torch.from_numpy(features).clamp(lower, upper)
        return clipped.sub_(torch.from_numpy(self.means)).div_(torch.from_numpy(self.scales))
