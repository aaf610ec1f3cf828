"""Extending a version's paths to items that it has not indexed."""

import logging
from dataclasses import replace

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.data.attributes import AttributeTable
from nextpick.data.features import TokenFeatures, Vocabulary
from nextpick.recall.base import NewItemOverlay
from nextpick.registry.version import Version

log = logging.getLogger("nextpick")


class NewItemEmbedder:
    """Of more than `limit` such items, those that were edited last are kept."""

    def __init__(self, version: Version, catalogue: Catalogue, limit: int) -> None:
        self._version, self._limit, self._warned = version, limit, False
        self._queue, self._ties = NO_ROWS, version.tie_breakers
        self._overlays = self._embed(catalogue, NO_ROWS)

    def extend_version(self, catalogue: Catalogue, changed: Rows) -> Version:
        """The version with paths for the whole catalogue, in which these items have changed."""
        version = self._version
        if len(catalogue) == len(version.tie_breakers):
            return version
        if len(changed := changed[changed >= len(version.tie_breakers)]):
            self._take_in(catalogue, changed)
        if len(ties := self._ties) != len(catalogue):
            ties = self._ties = np.concatenate((version.tie_breakers, catalogue.ids.added_hashes))
        paths = {n: path.with_overlay(self._overlays[n], ties) for n, path in version.paths.items()}
        return replace(version, tie_breakers=ties, paths=paths)

    def _take_in(self, catalogue: Catalogue, changed: Rows) -> None:
        wanted = changed[catalogue.are_present(changed)]
        queue = np.concatenate((self._queue[~np.isin(self._queue, changed)], wanted))
        if len(queue) > self._limit and not self._warned:
            self._warned = True
            log.warning(
                "Over %d items are newer than the model, so the oldest of them are found only by "
                "`trending` and `popular`. Run `nextpick index`.",
                self._limit,
            )
        self._queue = queue[-self._limit :]
        newer, kept = self._embed(catalogue, np.sort(wanted[-self._limit :])), np.sort(self._queue)
        self._overlays = {
            name: each.merge(newer[name], kept) for name, each in self._overlays.items()
        }

    def _embed(self, catalogue: Catalogue, rows: Rows) -> dict[str, NewItemOverlay]:
        table, version = catalogue.to_table(rows), self._version
        features = {
            key: _encode(words, table, catalogue) for key, words in version.vocabularies.items()
        }
        return {
            name: NewItemOverlay(rows, path.overlay_arrays(features[path.reads_all_labels]))
            for name, path in version.paths.items()
        }


def _encode(vocabulary: Vocabulary, table: AttributeTable, catalogue: Catalogue) -> TokenFeatures:
    """After a rollback, the catalogue's vectors may come from another model than the version's."""
    unusable = {
        field.name
        for field in vocabulary.fields
        if field.projection
        and catalogue.shapes.get(field.name) != ("vector", len(field.projection.centre))
    }
    columns = {name: column for name, column in table.columns.items() if name not in unusable}
    return vocabulary.encode(AttributeTable(table.ids, columns))
