"""A draft's two item vocabularies, by `RecallPath.reads_all_labels`."""

import numpy as np

from nextpick.data.arrays import load_arrays, save_arrays
from nextpick.data.attributes import Table
from nextpick.data.dataset import Dataset
from nextpick.data.features import Features, Vocabulary
from nextpick.data.fields import Field
from nextpick.making.workspace import Workspace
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


def item_features(workspace: Workspace, items: Table) -> dict[bool, Features]:
    """They are made once in a run, and kept for its later stages."""
    words = {each: Vocabulary.load(workspace.draft.item_vocabulary(each)) for each in (False, True)}
    features = {}
    for each, vocabulary in words.items():
        alike = vocabulary.model_dump() == words[False].model_dump()
        if not (folder := workspace.root / f"features-{'learned' if alike else 'all'}").exists():
            made = vocabulary.encode(items)
            save_arrays(folder, **vars(made) | {"size": np.array([made.size])})
        arrays = load_arrays(folder)
        features[each] = Features(size=int(arrays.pop("size")[0]), **arrays)
    return features
