"""A draft's two item vocabularies, by `RecallPath.reads_all_labels`."""

import numpy as np

from nextpick.data.attributes import Table
from nextpick.data.dataset import Dataset
from nextpick.data.features import Features, Vocabulary
from nextpick.versions.layout import Layout


def fit_vocabularies(draft: Layout, data: Dataset) -> None:
    for all_labels, rows in ((False, data.active_items), (True, len(data.items))):
        Vocabulary.fit(data.items, np.arange(rows)).save(draft.item_vocabulary(all_labels))


def item_features(draft: Layout, items: Table) -> dict[bool, Features]:
    learned, whole = (Vocabulary.load(draft.item_vocabulary(each)) for each in (False, True))
    features = learned.encode(items)
    alike = learned.model_dump() == whole.model_dump()
    return {False: features, True: features if alike else whole.encode(items)}
