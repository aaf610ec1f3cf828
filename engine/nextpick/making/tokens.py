"""A draft's two item vocabularies, by `RecallPath.reads_all_labels`."""

import numpy as np

from nextpick.data.attributes import Table
from nextpick.data.dataset import Dataset
from nextpick.data.features import Features, Vocabulary
from nextpick.data.fields import Field
from nextpick.versions.layout import Layout

ROOM_FOR_WORDS = 16
"""Two rare words with one hash make their items look alike. Where no table is learned, more
hashes cost little."""


def fit_vocabularies(draft: Layout, data: Dataset) -> None:
    learned = whole = Vocabulary.fit(data.items, np.arange(data.active_items))
    if data.active_items < len(data.items):
        whole = Vocabulary.fit(data.items, np.arange(len(data.items)))
    learned.save(draft.item_vocabulary(False))
    Vocabulary(fields=tuple(map(_roomy, whole.fields))).save(draft.item_vocabulary(True))


def _roomy(field: Field) -> Field:
    if field.encoding != "words":
        return field
    return field.model_copy(update={"size": ROOM_FOR_WORDS * field.size})


def item_features(draft: Layout, items: Table) -> dict[bool, Features]:
    learned, whole = (Vocabulary.load(draft.item_vocabulary(each)) for each in (False, True))
    features = learned.encode(items)
    alike = learned.model_dump() == whole.model_dump()
    return {False: features, True: features if alike else whole.encode(items)}
