"""Computes how much an item's ID and each attribute contribute to its EGES vector."""

import numpy as np
from pydantic import BaseModel

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.attributes import AttributeTable
from nextpick.data.ids import UNKNOWN
from nextpick.data.text_vectors import TEXT_VECTORS
from nextpick.recall.paths.eges import Eges
from nextpick.recommender.state import ServingState


class AttributeWeight(BaseModel):
    """One attribute's share of an item's EGES vector."""

    attribute: str | None
    """None stands for the item's own ID."""
    share: float


def eges_weights(state: ServingState, item: str) -> list[AttributeWeight]:
    """Return the shares of an item's vector, largest first, or none if the version lacks EGES."""
    version = state.version
    path = version.paths.get(Eges.name)
    if not isinstance(path, Eges):
        return []
    (row,) = state.catalogue.representatives(state.catalogue.ids.rows([item])).tolist()
    if row < path.indexed_item_count:
        # An indexed item's vector does not reflect the edits made since it was indexed.
        catalogue = Catalogue.from_snapshot(version.data.item_snapshot)
    else:
        catalogue = state.catalogue

    vocabulary = version.vocabularies[path.vocabulary_scope]
    features = vocabulary.encode(_attributes_without_vectors(catalogue, row))
    is_trained = path.arrays["trained"]
    has_id_embedding = row < len(is_trained) and is_trained[row]
    id_rows = np.array([row if has_id_embedding else UNKNOWN], np.int32)
    (shares,) = path.source_weights(features.take(slice(1)), id_rows)

    # The first share is the ID's. An attribute may be encoded as several fields.
    names = [None, *(field.name for field in vocabulary.fields)]
    if version.text_vectors is not None:  # A text's vector counts for the title.
        title = version.text_vectors.model.columns[0]
        names = [title if name == TEXT_VECTORS else name for name in names]
    totals: dict[str | None, float] = {}
    for name, share in zip(names, shares.tolist(), strict=False):
        totals[name] = totals.get(name, 0) + share
    weights = [AttributeWeight(attribute=name, share=share) for name, share in totals.items()]
    return sorted(weights, key=lambda weight: -weight.share)


def _attributes_without_vectors(catalogue: Catalogue, row: int) -> AttributeTable:
    """Return one item's attributes, except those that are vectors.

    A vector's share does not depend on its value, which after a rollback may not fit the model.
    """
    table = catalogue.to_table(np.array([row]))
    columns = {name: table.columns[name] for name, kind in table.kinds.items() if kind != "vector"}
    return AttributeTable(table.ids, columns)
