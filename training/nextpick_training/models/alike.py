"""Fitting the `alike` path: learn which attributes the items that people compare have in common.

A logistic regression tells two items of one group from two items of different groups, by their
cosine in each field. Its coefficients are the fields' weights.
"""

from typing import Any

import numpy as np
from scipy import optimize, special

from nextpick.data.arrays import Array, Rows, save_arrays
from nextpick.data.features import TokenFeatures
from nextpick.kernels.sparse import sparse_cosines
from nextpick.recall.paths.alike import tf_idf_by_field
from nextpick.recall.paths.content import compute_idf
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import log_user_counts
from nextpick_training.sampling.groups import GroupedLog, ItemGroups
from nextpick_training.trainer.search import search_hyperparameters

TIME_SHARE = 0.0
OPTIONS = {"popularity": (0.02,), "decay": (0.7,)}

MAX_PAIRS = 20_000
RIDGE_PENALTY = 0.5
MIN_COEFFICIENT = 0.05
"""A field that seems not to matter still orders the items that are equal in the others."""


def fit(context: FitContext) -> dict[str, Any]:
    """Save each field's weight and each item's popularity. Without fields, the path is left out."""
    features = context.item_features
    if not len(features.slot_fields):
        return {}
    grouped = GroupedLog(context.events, context.rules)
    groups = grouped.for_relation("alike")
    if not groups.has_pairs:
        groups = grouped.for_relation(None)

    items, partners = _sample_pairs(groups, np.random.default_rng(context.settings.seed))
    coefficients = _fit_coefficients(_field_cosines(features, items, partners))
    field_weights = (coefficients / coefficients.sum()).astype(np.float32)
    search_hyperparameters(context, OPTIONS, score=None)
    save_arrays(
        context.folder, field_weights=field_weights, log_counts=log_user_counts(context.events)
    )
    return {"field_weights": [round(weight, 4) for weight in field_weights.tolist()]}


def _sample_pairs(groups: ItemGroups, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Return items [pairs, 1] and partners [pairs, 2]: one from the item's group, and any other.

    The other partner is some other pair's, so that popularity cannot tell the two apart.
    """
    line_sizes = groups.sizes[groups.line_groups]
    lines = rng.permutation(np.flatnonzero(line_sizes > 1))[:MAX_PAIRS]
    sizes = line_sizes[lines]
    starts = groups.offsets[groups.line_groups[lines]]
    partner_lines = starts + (lines - starts + rng.integers(1, sizes)) % sizes
    partners = groups.items[partner_lines]
    return groups.items[lines].reshape(-1, 1), np.column_stack((partners, np.roll(partners, 1)))


def _field_cosines(features: TokenFeatures, items: Rows, partners: Rows) -> Array:
    """Return [pairs, 2, fields]: each item's cosine to its two partners in each field."""
    tf_idf = tf_idf_by_field(features, compute_idf(features))
    cosines = []
    for field in np.unique(features.slot_fields):
        is_in_field = features.slot_fields == field
        tokens = np.ascontiguousarray(features.tokens[:, is_in_field])
        weights = np.ascontiguousarray(tf_idf[:, is_in_field])
        cosines.append(sparse_cosines(tokens, weights, items, partners))
    return np.concatenate(cosines, axis=2)


def _fit_coefficients(cosines: Array) -> Array:
    """Return [fields]: the positive coefficients that best pick the partner from the same group."""
    leads = (cosines[:, 0] - cosines[:, 1]).astype(np.float64)  # [pairs, fields]

    def loss_and_gradient(coefficients: Array) -> tuple[float, Array]:
        margins = leads @ coefficients
        loss = np.logaddexp(0, -margins).sum() + RIDGE_PENALTY * coefficients @ coefficients
        gradient = 2 * RIDGE_PENALTY * coefficients - special.expit(-margins) @ leads
        return float(loss), gradient

    field_count = leads.shape[1]
    solution = optimize.minimize(
        loss_and_gradient,
        x0=np.ones(field_count),
        jac=True,
        method="L-BFGS-B",
        bounds=[(MIN_COEFFICIENT, None)] * field_count,
    )
    return np.asarray(solution.x)
