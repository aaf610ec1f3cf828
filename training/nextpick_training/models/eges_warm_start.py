"""Two ways to train EGES faster: start the ID vectors from pretrained ones, and share them."""

import numpy as np

from nextpick.data.arrays import Floats, Ints
from nextpick.data.attributes import VectorColumn
from nextpick.data.encoders import PcaProjection
from nextpick.data.features import TokenFeatures

GROUPING_DECIMALS = 1
"""Vector attributes, which have about unit length, are the same if they round alike."""


def project_pretrained_vectors(column: VectorColumn, items: int, dimensions: int) -> Floats:
    """Return [items, dimensions]: the principal components of the first items' vectors.

    Missing vectors, and dimensions beyond those of the column, are zeros.
    """
    vectors = np.zeros((items, dimensions), np.float32)
    projection = PcaProjection.fit(column, np.arange(items), dimensions)
    if projection is not None:
        vectors[:, : len(projection.axes)] = projection.apply(column)[:items]
    return vectors


def group_by_attributes(features: TokenFeatures, item_count: int) -> Ints:
    """Return [items]: a group number, shared by the items with the same known tokens in any order.

    An item with no known attribute is in a group by itself.
    """
    tokens = features.tokens[:item_count]
    weights = features.weights[:item_count]
    is_known = (tokens != features.unknown_tokens) & (weights != 0)

    # Items are in one group if all three parts of their keys are equal.
    row_if_undescribed = np.where(is_known.any(axis=1), -1, np.arange(item_count))
    known_tokens = np.where(is_known, tokens, -1)
    sorted_tokens = np.sort(known_tokens[:, ~features.is_dense], axis=1)
    coordinates = weights[:, features.is_dense]
    rounded_coordinates = np.rint(coordinates * 10**GROUPING_DECIMALS).astype(np.int64)

    keys = np.column_stack((row_if_undescribed, sorted_tokens, rounded_coordinates))
    _, groups = np.unique(keys, axis=0, return_inverse=True)
    return np.asarray(groups.ravel(), np.int64)
