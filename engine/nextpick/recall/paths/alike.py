"""Similarity of attributes, each of which counts as much as people's choices show that it does."""

import numpy as np

from nextpick.data.arrays import Array, Floats
from nextpick.data.features import TokenFeatures
from nextpick.recall.paths.content import Content, compute_tf_idf
from nextpick.recall.uses import PathUses
from nextpick.recall.vectors import MIN_NORM


class Alike(Content):
    """Scores an item by a weighted mean of its TF-IDF cosines in each field, plus a prior.

    `content` weighs a value by its rarity alone, so a price band can outweigh a category. Here the
    array `field_weights` decides. A version has this path only if its items have attributes.
    """

    name = "alike"
    description = "Alike in the attributes that matter"
    uses = PathUses(is_only_for_similar=True)
    needs_events = True

    def token_weights(self, features: TokenFeatures, idf: Array) -> Floats:
        # A dot product multiplies two of these scales, which gives the field's weight.
        slot_scales = np.sqrt(self.arrays["field_weights"])[features.slot_fields]
        return np.asarray(tf_idf_by_field(features, idf) * slot_scales, np.float32)


def tf_idf_by_field(features: TokenFeatures, idf: Array) -> Floats:
    """Compute the weights [items, token slots], in which each field has the norm 1 or is zeros."""
    tf_idf = compute_tf_idf(features, idf)
    first_slots = np.flatnonzero(np.diff(features.slot_fields, prepend=-1))
    norms = np.sqrt(np.add.reduceat(tf_idf**2, first_slots, axis=1))  # [items, fields]
    return np.asarray(tf_idf / norms.clip(min=MIN_NORM)[:, features.slot_fields], np.float32)
