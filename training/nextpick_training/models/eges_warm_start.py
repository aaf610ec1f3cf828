"""Two ways to train EGES faster: a head start for the ID vectors, and fewer of them."""

import numpy as np

from nextpick.data.arrays import Floats, Ints
from nextpick.data.attributes import VectorColumn
from nextpick.data.encoders import PcaProjection
from nextpick.data.features import TokenFeatures

GROUPING_DECIMALS = 1
"""Vector attributes, which have about unit length, are the same if they round alike."""


def project_pretrained_vectors(column: VectorColumn, items: int, dimensions: int) -> Floats:
    """[items, dimensions]: the principal components, and zeros where there are none."""
    vectors = np.zeros((items, dimensions), np.float32)
    if projection := PcaProjection.fit(column, np.arange(items), dimensions):
        vectors[:, : len(projection.axes)] = projection.apply(column)[:items]
    return vectors


def group_by_attributes(features: TokenFeatures, items: int) -> Ints:
    """A number for each item, shared by those with the same known tokens in any order.

    An item with no known attribute is like no other.
    """
    tokens, weights = features.tokens[:items], features.weights[:items]
    known = (tokens != features.unknown_tokens) & (weights != 0)
    keys = np.column_stack(
        (
            np.where(known.any(axis=1), -1, np.arange(items)),
            np.sort(np.where(known, tokens, -1)[:, ~features.is_dense], axis=1),
            np.rint(weights[:, features.is_dense] * 10**GROUPING_DECIMALS).astype(np.int64),
        )
    )
    return np.asarray(np.unique(keys, axis=0, return_inverse=True)[1].ravel(), np.int64)
