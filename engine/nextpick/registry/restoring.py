"""Finding the catalogue to go back to after a bad items file has become the catalogue."""

from collections.abc import Iterator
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
    """An earlier catalogue that takes the place of the present one."""

    source: str
    """The name of the catalogue, or of the version that holds it."""
    item_snapshot: ItemSnapshot
    losses: list[str]
    """What the present catalogue has lost against it."""

    def describe(self) -> str:
        reason = (
            f", because a later items file lost {describe_losses(self.losses)}"
            if self.losses
            else ""
        )
        return f"The catalogue of {self.source} is restored{reason}."


def read_catalogue_sizes(registry: CatalogueSource, pointer: Pointer) -> tuple[int, ...]:
    """The sizes that the catalogue has had. A pointer without them gets those of kept versions."""
    sizes = pointer.catalogue_sizes
    if not sizes:
        for name in sorted({*pointer.earlier, *filter(None, (pointer.live, pointer.catalogue))}):
            with suppress(InputError):
                sizes = append_size(sizes, count_listed_items(registry.load_catalogue(name)))
    return sizes


def find_last_intact_catalogue(
    registry: CatalogueSource, pointer: Pointer
) -> CatalogueRestoration | None:
    """The newest catalogue against which the present one has lost columns or most rows."""
    names = {
        *pointer.sound_catalogues,
        *pointer.earlier,
        *registry.backend.list_folders("catalogue"),
    }
    older = [name for name in names if name < (pointer.catalogue or "")]
    return next(_fuller(registry, pointer, sorted(older, reverse=True)), None)


def find_catalogue_for_rollback(
    registry: CatalogueSource, pointer: Pointer, target: str
) -> CatalogueRestoration | None:
    """What a rollback to `target` restores: nothing, unless a bad file has come since then."""
    displaced = [name for name in pointer.sound_catalogues if name >= target]
    if found := next(_fuller(registry, pointer, displaced), None):
        return found
    # A pointer may not name the sound catalogue. The two versions then show the loss.
    with suppress(InputError):
        if pointer.live is not None and pointer.live > target:
            earlier, leaving = (
                registry.load_catalogue(target),
                registry.load_catalogue(pointer.live),
            )
            if find_losses(earlier, leaving, read_catalogue_sizes(registry, pointer)):
                return next(_fuller(registry, pointer, [target]), None)
    return None


def _fuller(
    registry: CatalogueSource, pointer: Pointer, names: list[str]
) -> Iterator[CatalogueRestoration]:
    """Those of the named catalogues that can be read, and have what the present one has lost."""
    for name in names:
        try:
            item_snapshot, present = (
                registry.load_catalogue(name),
                registry.load_catalogue(pointer.catalogue),
            )
        except InputError:
            continue
        if lost := find_losses(item_snapshot, present, read_catalogue_sizes(registry, pointer)):
            yield CatalogueRestoration(name, item_snapshot, lost)
