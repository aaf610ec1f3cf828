"""The vectors that a text model has made of items' titles and descriptions.

A vector is kept under the hash of its text, and not under an item. An unchanged text is therefore
never embedded again, and an edited one never keeps its old vector. The vectors are no attribute of
the catalogue: they join a table only just before the models encode it.
"""

import html
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from nextpick.data.arrays import Array, Bools, Ints, JsonModel, load_array, save_arrays
from nextpick.data.attributes import AttributeKind, AttributeTable, VectorColumn
from nextpick.data.ids import stable_hash
from nextpick.data.values import find_title_attribute

TEXT_VECTORS = "$text"
"""The name of the column, and of the vocabulary's field, in which the models read the vectors."""

TEXT_MODEL_FILE = "model.json"
MAX_ATTRIBUTE_LENGTH = 8000
"""Only this many characters of each attribute are read. No model gets as far."""

HTML_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
LETTER_OR_DIGIT = re.compile(r"[^\W_]")


class TextModel(JsonModel, frozen=True):
    """Which text model a version was trained with, and which attributes that model reads."""

    source: str
    """The name on the hub, or the folder, as the user gave it."""
    checksum: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    """Identifies the model's files, whatever the source holds by now."""
    dimensions: int
    columns: tuple[str, ...]

    def read_texts(self, items: AttributeTable) -> list[str]:
        """Return each item's text attributes as one plain text, which is empty if it has none."""
        texts = []
        for values in zip(*map(items.values, self.columns), strict=True):
            parts = [_to_plain_text(value) for value in values if isinstance(value, str)]
            texts.append(". ".join(filter(LETTER_OR_DIGIT.search, parts)))
        return texts


@dataclass(frozen=True)
class TextVectors:
    """One text model's vectors of some texts. Each method returns a new object."""

    model: TextModel
    hashes: Ints  # [texts], sorted
    vectors: Array  # [texts, dimensions] of float16: NaN for a text that the model cannot read

    @classmethod
    def empty(cls, model: TextModel) -> Self:
        return cls(model, np.empty(0, np.int64), np.empty((0, model.dimensions), np.float16))

    @classmethod
    def from_texts(cls, model: TextModel, texts: Sequence[str], vectors: Array) -> Self:
        hashes, positions = np.unique(hash_texts(texts), return_index=True)
        return cls(model, hashes, vectors[positions])

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Load the vectors in a folder, or return None if it has none."""
        if not (folder / TEXT_MODEL_FILE).exists():
            return None
        model = TextModel.load(folder / TEXT_MODEL_FILE)
        return cls(model, load_array(folder, "hashes"), load_array(folder, "vectors"))

    def save(self, folder: Path) -> None:
        """Replace a folder's content. The file that `load` looks for is written last."""
        (folder / TEXT_MODEL_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        save_arrays(folder, hashes=self.hashes, vectors=self.vectors)
        self.model.save(folder / TEXT_MODEL_FILE)

    def has(self, hashes: Ints) -> Bools:
        """Say which of these texts have been embedded."""
        return np.isin(hashes, self.hashes)

    def select(self, hashes: Ints) -> Self:
        """Keep only the vectors of these texts."""
        is_kept = np.isin(self.hashes, hashes)
        if is_kept.all():
            return self
        return replace(self, hashes=self.hashes[is_kept], vectors=self.vectors[is_kept])

    def merge(self, other: "TextVectors | None") -> Self:
        """Add the vectors of other texts, unless another model has made them."""
        if other is None or other.model.checksum != self.model.checksum:
            return self
        all_hashes = np.concatenate((self.hashes, other.hashes))
        hashes, positions = np.unique(all_hashes, return_index=True)
        vectors = np.concatenate((self.vectors, other.vectors))[positions]
        return replace(self, hashes=hashes, vectors=vectors)

    def add_to(self, items: AttributeTable) -> AttributeTable:
        """Return the table with the column TEXT_VECTORS. A text that is not embedded has none."""
        hashes = hash_texts(self.model.read_texts(items))
        is_embedded = self.has(hashes)
        vectors: Array = np.full((len(items), self.model.dimensions), np.nan, np.float16)
        vectors[is_embedded] = self.vectors[self.hashes.searchsorted(hashes[is_embedded])]
        return AttributeTable(items.ids, items.columns | {TEXT_VECTORS: VectorColumn(vectors)})


def hash_texts(texts: Sequence[str]) -> Ints:
    return np.fromiter(map(stable_hash, texts), np.int64, len(texts))


def choose_text_columns(kinds: Mapping[str, AttributeKind]) -> tuple[str, ...]:
    """Return the text attributes. The title comes first, because a long text loses its end."""
    text_kinds = {name: kind for name, kind in kinds.items() if kind == "text"}
    title = find_title_attribute(text_kinds)
    return tuple(sorted(text_kinds, key=lambda name: (name != title, name)))


def _to_plain_text(value: str) -> str:
    """Remove the HTML and the extra white space that shops' descriptions often have."""
    without_tags = HTML_TAG.sub(" ", value[:MAX_ATTRIBUTE_LENGTH])
    return " ".join(html.unescape(without_tags).split())
