"""Publishing and restoring the registry's catalogue, which changes apart from the versions."""

import shutil
from contextlib import suppress
from typing import Any, Protocol

from nextpick.catalogue.losses import append_size, count_listed_items, find_losses
from nextpick.data.dataset import ItemSnapshot
from nextpick.errors import InputError
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.pointer import Pointer, read_pointer
from nextpick.registry.publishing import locked_pointer, next_name, seal_and_put, update_pointer
from nextpick.registry.restoring import (
    CatalogueRestoration,
    CatalogueSource,
    find_last_intact_catalogue,
    read_catalogue_sizes,
)

MAX_INTACT_CATALOGUES = 3


class VersionSource(CatalogueSource, Protocol):
    """The part of a registry that holds catalogues, and the versions that they may come from."""

    def require_live_version(self) -> str: ...

    def load_version_items(self, name: str) -> ItemSnapshot: ...


class CataloguePublisher:
    """Replaces a registry's catalogue, and keeps the last intact ones to go back to.

    A method that takes the `pointer` is part of a promotion or a rollback, which holds its lock.
    """

    def __init__(self, registry: VersionSource) -> None:
        self._registry = registry
        self._backend = registry.backend

    def publish(self, item_snapshot: ItemSnapshot, replacing: str | None) -> str | None:
        """Replace the catalogue but not the live version, and return the new catalogue's name.

        If `replacing` is no longer the catalogue, do nothing and return None.
        """
        with locked_pointer(self._backend) as pointer:
            if pointer.catalogue != replacing:
                return None
            name = next_name(self._backend)
            self.replace(pointer, item_snapshot, name, changes={})
        return name

    def restore(self, version: str | None = None) -> CatalogueRestoration:
        """Bring back the last intact catalogue, or that of `version`. The live version stays."""
        self._registry.require_live_version()
        with locked_pointer(self._backend) as pointer:
            if version is None:
                restoration = find_last_intact_catalogue(self._registry, pointer)
            else:
                item_snapshot = self._registry.load_version_items(version)
                restoration = CatalogueRestoration(version, item_snapshot, losses=[])
            if restoration is None:
                raise InputError(
                    "The catalogue has lost no column, nor most of its rows, against any that is "
                    "kept. To restore a version's catalogue, name one from `nextpick models list`."
                )
            self.apply_restoration(pointer, restoration, changes={})
        return restoration

    def record_items_file_outcome(self, refused: bool) -> None:
        """Remember whether `train` refused its items file, for the next run."""
        if read_pointer(self._backend, fresh=True).items_refused != refused:
            with locked_pointer(self._backend) as pointer:
                update_pointer(self._backend, pointer, items_refused=refused)

    def apply_restoration(
        self, pointer: Pointer, restoration: CatalogueRestoration, changes: dict[str, Any]
    ) -> None:
        """Make a copy of an earlier catalogue the current one.

        The copy gets a new name, because workers serve only a catalogue newer than their version.
        """
        older = tuple(name for name in pointer.sound_catalogues if name < restoration.source)
        changes = changes | {"sound_catalogues": older}
        self.replace(pointer, restoration.item_snapshot, next_name(self._backend), changes)

    def replace(
        self, pointer: Pointer, item_snapshot: ItemSnapshot, name: str, changes: dict[str, Any]
    ) -> None:
        """Store a new catalogue, and point to it in the same write as the other `changes`."""
        sizes = read_catalogue_sizes(self._registry, pointer)
        intact = pointer.sound_catalogues
        if pointer.catalogue:
            with suppress(InputError):  # A damaged catalogue must not block its replacement.
                current = self._registry.load_catalogue(pointer.catalogue)
                if find_losses(current, item_snapshot, sizes):
                    intact = (*intact, pointer.catalogue)[-MAX_INTACT_CATALOGUES:]
        self._store(item_snapshot, name)
        changes = {
            "catalogue": name,
            "sound_catalogues": intact,
            "catalogue_sizes": append_size(sizes, count_listed_items(item_snapshot)),
            **changes,
        }
        update_pointer(self._backend, pointer, **changes)
        kept = {name, pointer.catalogue, *changes["sound_catalogues"]}
        for unused in set(self._backend.list_folders("catalogue")) - kept:
            self._backend.discard(f"catalogue/{unused}")

    def _store(self, item_snapshot: ItemSnapshot, name: str) -> None:
        pending = self._backend.local_root / "catalogue.pending"
        for leftover in (pending, self._backend.local_root / "catalogue" / name):
            shutil.rmtree(leftover, ignore_errors=True)
        item_snapshot.save(pending)
        seal_and_put(self._backend, pending, "catalogue", name, RunMetadata())
