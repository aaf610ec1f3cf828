"""Finding the catalogue to go back to after a bad items file has become the catalogue."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from nextpick.catalogue.losses import append_size, count_listed_items, describe_losses, find_losses
from nextpick.data.dataset import ItemSnapshot
from nextpick.errors import InputError
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.pointer import Pointer


class CatalogueSource(Protocol):
    """The part of a registry that holds catalogues."""

    backend: RegistryBackend

    def load_catalogue(self, name: str | None = None) -> ItemSnapshot: ...


@dataclass(frozen=True)
class CatalogueRestoration:
    """An earlier catalogue that replaces the current one."""

    source: str
    """The name of the catalogue, or of the version that holds it."""
    item_snapshot: ItemSnapshot
    losses: list[str]
    """What the current catalogue has lost, compared with this one."""

    def describe(self) -> str:
        """Tell the user in one sentence what is restored, and why."""
        reason = ""
        if self.losses:
            reason = f", because a later items file lost {describe_losses(self.losses)}"
        return f"The catalogue of {self.source} is restored{reason}."


def read_catalogue_sizes(registry: CatalogueSource, pointer: Pointer) -> tuple[int, ...]:
    """Return the numbers of items that the catalogue has had, oldest first.

    If the pointer records none, they are counted from the versions that are still kept.
    """
    if pointer.catalogue_sizes:
        return pointer.catalogue_sizes
    current_names = [name for name in (pointer.live, pointer.catalogue) if name]
    sizes: tuple[int, ...] = ()
    for name in sorted({*pointer.earlier, *current_names}):
        with suppress(InputError):
            size = count_listed_items(registry.load_catalogue(name))
            sizes = append_size(sizes, size)
    return sizes


def find_last_intact_catalogue(
    registry: CatalogueSource, pointer: Pointer
) -> CatalogueRestoration | None:
    """Find the newest catalogue of which the current one has lost columns or most rows."""
    names = {
        *pointer.sound_catalogues,
        *pointer.earlier,
        *registry.backend.list_folders("catalogue"),
    }
    older = [name for name in names if name < (pointer.catalogue or "")]
    return _find_more_complete(registry, pointer, sorted(older, reverse=True))


def find_catalogue_for_rollback(
    registry: CatalogueSource, pointer: Pointer, target: str
) -> CatalogueRestoration | None:
    """Find the catalogue that a rollback to the version `target` should restore.

    There is none, unless a bad items file has become the catalogue since that version.
    """
    replaced_since = [name for name in pointer.sound_catalogues if name >= target]
    restoration = _find_more_complete(registry, pointer, replaced_since)
    if restoration is not None:
        return restoration
    # The pointer may not name the intact catalogue. Comparing the two versions then shows the loss.
    if pointer.live is not None and pointer.live > target:
        with suppress(InputError):
            target_items = registry.load_catalogue(target)
            live_items = registry.load_catalogue(pointer.live)
            if find_losses(target_items, live_items, read_catalogue_sizes(registry, pointer)):
                return _find_more_complete(registry, pointer, [target])
    return None


def _find_more_complete(
    registry: CatalogueSource, pointer: Pointer, names: list[str]
) -> CatalogueRestoration | None:
    """Find the first named catalogue that is readable and has what the current one has lost."""
    for name in names:
        try:
            candidate = registry.load_catalogue(name)
            current = registry.load_catalogue(pointer.catalogue)
        except InputError:
            continue
        losses = find_losses(candidate, current, read_catalogue_sizes(registry, pointer))
        if losses:
            return CatalogueRestoration(name, candidate, losses)
    return None
