"""A draft's two item vocabularies, by `RecallPath.reads_all_labels`."""

import numpy as np

from nextpick.data.arrays import load_arrays, save_arrays
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.data.fields import FieldEncoder
from nextpick.making.workspace import Workspace
from nextpick.versions.layout import VersionLayout

WORD_HASH_SIZE_FACTOR = 16
"""Two rare words with one hash make their items look alike. Where no table is learned, more
hashes cost little."""


def fit_vocabularies(draft: VersionLayout, data: Dataset) -> None:
    learned = whole = Vocabulary.fit(data.items, np.arange(data.active_item_count))
    if data.active_item_count < len(data.items):
        whole = Vocabulary.fit(data.items, np.arange(len(data.items)))
    learned.save(draft.item_vocabulary(False))
    Vocabulary(fields=tuple(map(_roomy, whole.fields))).save(draft.item_vocabulary(True))


def _roomy(field: FieldEncoder) -> FieldEncoder:
    if field.encoding != "words":
        return field
    return field.model_copy(update={"size": WORD_HASH_SIZE_FACTOR * field.size})


def encode_item_features(workspace: Workspace, items: AttributeTable) -> dict[bool, TokenFeatures]:
    """They are made once in a run, and kept for its later stages."""
    words = {each: Vocabulary.load(workspace.draft.item_vocabulary(each)) for each in (False, True)}
    features = {}
    for each, vocabulary in words.items():
        alike = vocabulary.model_dump() == words[False].model_dump()
        if not (folder := workspace.root / f"features-{'learned' if alike else 'all'}").exists():
            made = vocabulary.encode(items)
            save_arrays(folder, **vars(made) | {"size": np.array([made.token_count])})
        arrays = load_arrays(folder)
        features[each] = TokenFeatures(token_count=int(arrays.pop("size")[0]), **arrays)
    return features
