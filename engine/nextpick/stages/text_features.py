"""How the models read a draft's text vectors: as one more field of each item vocabulary."""

import numpy as np

from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.encoders import fit_text_vector_encoders
from nextpick.data.features import Vocabulary, VocabularyScope
from nextpick.data.text_vectors import TEXT_VECTORS, TextVectors
from nextpick.registry.layout import VersionLayout

MAX_TEXT_COMPONENTS = {VocabularyScope.LEARNED: 128, VocabularyScope.ALL: 64}
"""The networks pay for a component once, when items are indexed. `content` pays in each request."""

TEXT_VECTOR_LENGTHS = {VocabularyScope.LEARNED: 1.0, VocabularyScope.ALL: 0.6}
"""`content` also reads the text's words, and a rare word in common says more than a topic does."""


def with_text_vectors(draft: VersionLayout, items: AttributeTable) -> AttributeTable:
    """Return the items with the draft's text vectors as a column, if it has a text model."""
    vectors = TextVectors.load(draft.text)
    return items if vectors is None else vectors.add_to(items)


def add_text_fields(draft: VersionLayout, data: Dataset) -> None:
    """Add a field for the text vectors to the draft's saved vocabularies, if it has any vectors."""
    vectors = TextVectors.load(draft.text)
    if vectors is None:
        return
    items = vectors.add_to(data.items)
    row_counts = {VocabularyScope.LEARNED: data.active_item_count, VocabularyScope.ALL: len(items)}
    for scope, row_count in row_counts.items():
        file = draft.item_vocabulary(scope)
        fields = [field for field in Vocabulary.load(file).fields if field.name != TEXT_VECTORS]
        fields += fit_text_vector_encoders(
            items, np.arange(row_count), MAX_TEXT_COMPONENTS[scope], TEXT_VECTOR_LENGTHS[scope]
        )
        Vocabulary(fields=tuple(fields)).save(file)
