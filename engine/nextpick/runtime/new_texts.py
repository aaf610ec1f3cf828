"""The text vectors of the items that came after a version was indexed.

An edit only notes that its item's text is waiting. A background step embeds it later, so neither
that write nor any list waits for the text model.
"""

import logging
import time
from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np

from nextpick.data.arrays import Rows
from nextpick.data.attributes import AttributeTable
from nextpick.data.text_vectors import TextModel, TextVectors, hash_texts
from nextpick.errors import NextpickError
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.text_models import load_text_model
from nextpick.text.encoder import SentenceEncoder

TEXTS_PER_CHUNK = 8
LOAD_RETRY_SECONDS = 30.0

log = logging.getLogger("nextpick")

_encoders_by_checksum = WeakValueDictionary[str, SentenceEncoder]()
"""Lets the versions of an experiment share one loaded model."""


class NewItemTexts:
    """Keeps the vectors of new items' texts, and knows which texts still wait for one.

    Any thread may read `vectors` and `waiting`, which are replaced and never changed.
    """

    def __init__(self, model: TextModel) -> None:
        self.vectors = TextVectors.empty(model)
        self.waiting: dict[int, str] = {}
        """The text of each item that has no vector yet, by row, the longest waiting first."""
        self._hash_by_row: dict[int, int] = {}

    def update(self, items: AttributeTable, rows: Rows) -> AttributeTable:
        """Note the texts of the items in these rows, and return them with any known vectors."""
        texts = self.vectors.model.read_texts(items)
        hashes = hash_texts(texts)
        self._hash_by_row.update(zip(rows.tolist(), hashes.tolist(), strict=True))
        waiting = dict(self.waiting)
        for row, text, is_known in zip(rows.tolist(), texts, self.vectors.has(hashes), strict=True):
            if text and not is_known:
                waiting[row] = text
            else:
                waiting.pop(row, None)
        self.waiting = waiting
        return self.vectors.add_to(items)

    def keep_only(self, rows: Rows) -> None:
        """Forget the texts of all other items. Their vectors go when the next ones are added."""
        self._hash_by_row = {row: self._hash_by_row[row] for row in rows.tolist()}
        self.waiting = {row: text for row, text in self.waiting.items() if row in self._hash_by_row}

    def add_vectors(self, vectors: TextVectors | None) -> Rows:
        """Take the vectors that new items need, and return the waiting rows that now have one."""
        if vectors is not None:
            needed = np.fromiter(self._hash_by_row.values(), np.int64)
            self.vectors = self.vectors.select(needed).merge(vectors.select(needed))
        rows = np.fromiter(self.waiting, np.int32)
        hashes = np.array([self._hash_by_row[row] for row in self.waiting], np.int64)
        return rows[self.vectors.has(hashes)]


class TextEmbedder:
    """Embeds texts with a version's text model, which it loads from the registry when needed.

    If the model cannot be loaded, it says so once, embeds nothing, and tries again now and then.
    """

    def __init__(self, backend: RegistryBackend) -> None:
        self._backend = backend
        self._encoder: SentenceEncoder | None = None
        self._failure = ("", "")
        """The checksum of the model that last failed to load, and why it did."""
        self._next_attempt = 0.0

    def load(self, model: TextModel) -> SentenceEncoder | None:
        """Return the model's encoder, or None if that cannot be had now."""
        self._encoder = _encoders_by_checksum.get(model.checksum)
        failed_checksum, _ = self._failure
        must_wait = failed_checksum == model.checksum and time.monotonic() < self._next_attempt
        if self._encoder is None and not must_wait:
            try:
                self._encoder = load_text_model(self._backend, model)
                _encoders_by_checksum[model.checksum] = self._encoder
            except (NextpickError, OSError) as error:
                self._report_failure(model, error)
        return self._encoder

    def embed(self, model: TextModel, texts: Sequence[str], seconds: float) -> TextVectors | None:
        """Embed as many of the texts as fit in about this time, and at least the first few."""
        encoder = self.load(model)
        if encoder is None:
            return None
        deadline = time.monotonic() + seconds
        chunks = []
        for start in range(0, len(texts), TEXTS_PER_CHUNK):
            chunks.append(encoder.embed(texts[start : start + TEXTS_PER_CHUNK]))
            if time.monotonic() > deadline:
                break
        vectors = np.concatenate(chunks)
        return TextVectors.from_texts(model, texts[: len(vectors)], vectors)

    def _report_failure(self, model: TextModel, error: Exception) -> None:
        failure = (model.checksum, str(error))
        if failure != self._failure:
            log.warning(
                "Without the text model %s, items that are newer than the version are found by "
                "their words and other attributes alone. %s",
                model.source,
                error,
            )
        self._failure = failure
        self._next_attempt = time.monotonic() + LOAD_RETRY_SECONDS
