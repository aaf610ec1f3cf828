"""Fitting one ranker with a softmax loss over each list: first linear, then with boosted trees.

The linear part needs few users and blends the paths' scores smoothly. Trees learn what is left.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from nextpick.data.arrays import Array, Floats
from nextpick.ranking.ranker import TreeRanker, feature_names
from nextpick_training.common.budget import Budget
from nextpick_training.ranking.examples import PADDING_LOGIT, RankerExamples
from nextpick_training.ranking.trees import grow_trees

RIDGE_PENALTY = 5.0
MAX_LINEAR_ITERATIONS = 40
MIN_FEATURE_SCALE = 1e-4


def fit_ranker(examples: RankerExamples, max_trees: int, budget: Budget, seed: int) -> TreeRanker:
    """Fit the linear weights, and then boost from their scores with up to `max_trees` trees."""
    weights = _fit_linear(examples)
    linear_scores = examples.features @ weights
    softmax_loss = _SoftmaxLoss(examples)

    def objective(tree_scores: Array, _: object) -> tuple[Array, Array]:
        loss = softmax_loss(linear_scores + tree_scores.reshape(linear_scores.shape))
        return loss.gradients.ravel(), loss.hessians.ravel()

    candidate_features = examples.features.reshape(linear_scores.size, -1)
    trees = grow_trees(candidate_features, objective, max_trees, budget, seed)
    names = tuple(feature_names(examples.paths))
    return TreeRanker(weights, trees.splits, trees.thresholds, trees.leaves, names=names)


def penalised_linear_loss(examples: RankerExamples) -> float:
    """Return the loss per list of a linear ranker that is fitted to these examples.

    A feature that is fitted to noise takes about a half off the total loss, so each feature is
    charged that, as in Akaike's criterion. Different sets of features can then be compared.
    """
    weights = _fit_linear(examples)
    loss = _SoftmaxLoss(examples)(examples.features @ weights)
    return (loss.total + len(weights) / 2) / len(examples)


def mean_loss(examples: RankerExamples, scores: Array) -> float:
    """Return the loss per list of these scores, [lists, candidates]."""
    return _SoftmaxLoss(examples)(scores).total / len(examples)


class _LossAndDerivatives(NamedTuple):
    total: float
    gradients: Array  # [lists, candidates]: the first derivative by each score
    hessians: Array  # [lists, candidates]: the second derivative by each score


class _SoftmaxLoss:
    """The cross-entropy between a softmax over each list's scores and the list's hits."""

    def __init__(self, examples: RankerExamples) -> None:
        self._list_weights = examples.loss_weights()
        self._labels = (examples.hits / examples.hits.sum(axis=1, keepdims=True)).astype(np.float32)
        self._offsets = np.where(examples.real, 0, PADDING_LOGIT).astype(np.float32)

    def __call__(self, scores: Array) -> _LossAndDerivatives:
        """Evaluate the loss for `scores`, [lists, candidates]."""
        logits = scores.astype(np.float32) + self._offsets
        logits -= logits.max(axis=1, keepdims=True)
        probabilities = np.exp(logits)
        totals = probabilities.sum(axis=1, keepdims=True)
        probabilities /= totals
        losses = self._list_weights * self._labels * (np.log(totals) - logits)
        return _LossAndDerivatives(
            total=float(losses.sum(dtype=np.float64)),
            gradients=self._list_weights * (probabilities - self._labels),
            hessians=self._list_weights * probabilities * (1 - probabilities),
        )


def _fit_linear(examples: RankerExamples) -> Floats:
    """Return [features]: the weights that minimise the softmax loss plus a ridge penalty."""
    # Only differences within a list matter, so features are measured from its first item's.
    differences = (examples.features - examples.features[:, :1]) * examples.real[:, :, None]
    differences = differences.reshape(-1, differences.shape[2])  # [all candidates, features]
    # The search is over the weights of standardised features, so the penalty treats all alike.
    mean_squares = np.einsum("ij,ij->j", differences, differences) / len(differences)
    scales = np.sqrt(mean_squares).clip(min=MIN_FEATURE_SCALE)
    softmax_loss = _SoftmaxLoss(examples)

    def value_and_gradient(weights: Array) -> tuple[float, Array]:
        scores = differences @ (weights / scales).astype(np.float32)
        loss = softmax_loss(scores.reshape(examples.real.shape))
        loss_gradient = loss.gradients.ravel() @ differences / scales
        penalty = RIDGE_PENALTY * float(weights @ weights)
        penalty_gradient = 2 * RIDGE_PENALTY * weights
        return loss.total + penalty, loss_gradient + penalty_gradient

    solution = optimize.minimize(
        value_and_gradient,
        x0=np.zeros(len(scales)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_LINEAR_ITERATIONS},
    )
    return np.asarray(solution.x / scales, np.float32)
