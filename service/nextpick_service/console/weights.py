"""What an item's EGES vector is made of."""

import numpy as np
from pydantic import BaseModel

from nextpick.answering.view import View
from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.attributes import Table
from nextpick.data.ids import UNKNOWN
from nextpick.paths.eges import Eges


class Weight(BaseModel):
    attribute: str | None
    """None stands for the item's own ID."""
    share: float


def eges_weights(view: View, item: str) -> list[Weight]:
    """The largest first. An indexed item's vector knows nothing of edits made since."""
    version, row = view.version, view.catalogue.ids.row(item)
    if not isinstance(path := version.paths.get("eges"), Eges):
        return []
    vocabulary, trained = version.vocabularies[path.reads_all_labels], path.arrays["trained"]
    catalogue = Catalogue.of(version.data.listing) if row < path.indexed else view.catalogue
    table = catalogue.table(np.array([row]))
    # A vector attribute counts whatever its value, which after a rollback may not even fit.
    kept = [name for name, kind in table.kinds.items() if kind != "vector"]
    features = vocabulary.encode(Table(table.ids, {name: table.columns[name] for name in kept}))
    learned = np.array([row if row < len(trained) and trained[row] else UNKNOWN], np.int32)
    (shares,) = path.source_weights(features.take(slice(1)), learned)
    sums: dict[str | None, float] = {}
    names = [None, *(field.name for field in vocabulary.fields)]
    for name, share in zip(names, shares.tolist(), strict=False):
        sums[name] = sums.get(name, 0) + share
    weights = [Weight(attribute=name, share=share) for name, share in sums.items()]
    return sorted(weights, key=lambda each: -each.share)
