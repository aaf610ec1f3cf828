"""What an item's EGES vector is made of."""

import numpy as np
from pydantic import BaseModel

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.attributes import AttributeTable
from nextpick.data.ids import UNKNOWN
from nextpick.recall.paths.eges import Eges
from nextpick.recommender.state import ServingState


class AttributeWeight(BaseModel):
    attribute: str | None
    """None stands for the item's own ID."""
    share: float


def eges_weights(state: ServingState, item: str) -> list[AttributeWeight]:
    """The largest first. An indexed item's vector knows nothing of edits made since."""
    version, row = state.version, state.catalogue.ids.row(item)
    if not isinstance(path := version.paths.get("eges"), Eges):
        return []
    vocabulary, trained = version.vocabularies[path.reads_all_labels], path.arrays["trained"]
    catalogue = (
        Catalogue.from_snapshot(version.data.item_snapshot)
        if row < path.indexed_item_count
        else state.catalogue
    )
    table = catalogue.to_table(np.array([row]))
    # A vector attribute counts whatever its value, which after a rollback may not even fit.
    kept = [name for name, kind in table.kinds.items() if kind != "vector"]
    features = vocabulary.encode(
        AttributeTable(table.ids, {name: table.columns[name] for name in kept})
    )
    learned = np.array([row if row < len(trained) and trained[row] else UNKNOWN], np.int32)
    (shares,) = path.source_weights(features.take(slice(1)), learned)
    sums: dict[str | None, float] = {}
    names = [None, *(field.name for field in vocabulary.fields)]
    for name, share in zip(names, shares.tolist(), strict=False):
        sums[name] = sums.get(name, 0) + share
    weights = [AttributeWeight(attribute=name, share=share) for name, share in sums.items()]
    return sorted(weights, key=lambda each: -each.share)
