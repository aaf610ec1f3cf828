"""Letting a version's recall paths find the items that were added after it was indexed."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.data.attributes import AttributeTable
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.data.text_vectors import TEXT_VECTORS, TextVectors
from nextpick.data.values import AttributeShape
from nextpick.recall.base import NewItemOverlay
from nextpick.registry.version import Version
from nextpick.runtime.new_texts import NewItemTexts

log = logging.getLogger("nextpick")


class NewItemEmbedder:
    """Embeds new items from their attributes, into an overlay that each recall path searches.

    An item is new if its catalogue row comes after the version's own items. If there are more than
    `limit` of them, the most recently edited ones are kept.
    """

    def __init__(self, version: Version, catalogue: Catalogue, limit: int) -> None:
        self._version = version
        self._limit = limit
        self._has_warned = False
        self._embedded_rows = NO_ROWS
        """The rows of the items in the overlays, the most recently edited last."""
        self._tie_breakers = version.tie_breakers
        indexed_texts = version.text_vectors
        self.texts = None if indexed_texts is None else NewItemTexts(indexed_texts.model)
        """The new items' texts, if the version has a text model."""
        self._overlays = self._embed(catalogue, NO_ROWS)

    def extend_version(self, catalogue: Catalogue, changed: Rows) -> Version:
        """Return the version extended to the whole catalogue, in which these rows have changed."""
        version = self._version
        indexed_count = len(version.tie_breakers)
        if len(catalogue) == indexed_count:
            return version
        changed_new_rows = changed[changed >= indexed_count]
        if len(changed_new_rows):
            self._update_overlays(catalogue, changed_new_rows)
        if len(self._tie_breakers) != len(catalogue):
            self._tie_breakers = np.concatenate((version.tie_breakers, catalogue.ids.added_hashes))
        paths = {
            name: path.with_overlay(self._overlays[name], self._tie_breakers)
            for name, path in version.paths.items()
        }
        return replace(version, tie_breakers=self._tie_breakers, paths=paths)

    def add_text_vectors(self, catalogue: Catalogue, vectors: TextVectors | None) -> Version:
        """Give these vectors to the items that wait for them, and return the extended version."""
        if self.texts is not None:
            rows = self.texts.add_vectors(vectors)
            if len(rows):
                self._merge_into_overlays(catalogue, rows)
        return self.extend_version(catalogue, NO_ROWS)

    def _update_overlays(self, catalogue: Catalogue, changed: Rows) -> None:
        """Embed the changed items again, and drop deleted items and those beyond the limit."""
        present = changed[catalogue.are_present(changed)]
        unchanged = self._embedded_rows[~np.isin(self._embedded_rows, changed)]
        rows = np.concatenate((unchanged, present))
        if len(rows) > self._limit and not self._has_warned:
            self._has_warned = True
            log.warning(
                "Over %d items are newer than the model, so the oldest of them are found only by "
                "`trending` and `popular`. Run `nextpick index`.",
                self._limit,
            )
        self._embedded_rows = rows[-self._limit :]
        self._merge_into_overlays(catalogue, present[-self._limit :])
        if self.texts is not None:
            self.texts.keep_only(self._embedded_rows)

    def _merge_into_overlays(self, catalogue: Catalogue, rows: Rows) -> None:
        """Embed these items, and keep in the overlays only them and the other embedded rows."""
        updates = self._embed(catalogue, np.sort(rows))
        kept_rows = np.sort(self._embedded_rows)
        self._overlays = {
            name: overlay.merge(updates[name], kept_rows)
            for name, overlay in self._overlays.items()
        }

    def _embed(self, catalogue: Catalogue, rows: Rows) -> dict[str, NewItemOverlay]:
        """Return an overlay of these items for each recall path."""
        table = catalogue.to_table(rows)
        shapes = catalogue.shapes
        if self.texts is not None:
            table = self.texts.update(table, rows)
            shapes = shapes | {TEXT_VECTORS: ("vector", self.texts.vectors.model.dimensions)}
        features = {
            scope: _encode(vocabulary, table, shapes)
            for scope, vocabulary in self._version.vocabularies.items()
        }
        overlays = {}
        for name, path in self._version.paths.items():
            arrays = path.overlay_arrays(features[path.vocabulary_scope])
            overlays[name] = NewItemOverlay(rows, arrays)
        return overlays


def _encode(
    vocabulary: Vocabulary, table: AttributeTable, shapes: Mapping[str, AttributeShape]
) -> TokenFeatures:
    """Encode items' attributes, leaving out vector columns of a shape that the version cannot use.

    After a rollback, the catalogue's vectors may come from another model than the version's.
    """
    unusable = set()
    for field in vocabulary.fields:
        if field.projection:
            expected_shape = ("vector", len(field.projection.centre))
            if shapes.get(field.name) != expected_shape:
                unusable.add(field.name)
    columns = {name: column for name, column in table.columns.items() if name not in unusable}
    return vocabulary.encode(AttributeTable(table.ids, columns))
