"""Finding the catalogue to go back to after a bad items file has become the catalogue."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nextpick.catalogue.losses import in_words, losses, size_of, with_size
from nextpick.data.listing import Listing
from nextpick.errors import InputError

if TYPE_CHECKING:
    from nextpick.versions.registry import Registry, State


@dataclass(frozen=True)
class Restoration:
    """An earlier catalogue that takes the place of the present one."""

    source: str
    """The name of the catalogue, or of the version that holds it."""
    listing: Listing
    lost: list[str]
    """What the present catalogue has lost against it."""

    def describe(self) -> str:
        reason = f", because a later items file lost {in_words(self.lost)}" if self.lost else ""
        return f"The catalogue of {self.source} is restored{reason}."


def catalogue_sizes(registry: "Registry", state: "State") -> tuple[int, ...]:
    """The sizes that the catalogue has had. A pointer without them gets those of kept versions."""
    sizes = state.catalogue_sizes
    if not sizes:
        for name in sorted({*state.earlier, *filter(None, (state.live, state.catalogue))}):
            with suppress(InputError):
                sizes = with_size(sizes, size_of(registry.catalogue(name)))
    return sizes


def last_sound(registry: "Registry", state: "State") -> Restoration | None:
    """The newest catalogue against which the present one has lost columns or most rows."""
    names = {*state.sound_catalogues, *state.earlier, *registry.place.folders("catalogue")}
    older = [name for name in names if name < (state.catalogue or "")]
    return next(_fuller(registry, state, sorted(older, reverse=True)), None)


def for_rollback(registry: "Registry", state: "State", target: str) -> Restoration | None:
    """What a rollback to `target` restores: nothing, unless a bad file has come since then."""
    displaced = [name for name in state.sound_catalogues if name >= target]
    if found := next(_fuller(registry, state, displaced), None):
        return found
    # A pointer may not name the sound catalogue. The two versions then show the loss.
    with suppress(InputError):
        if state.live is not None and state.live > target:
            earlier, leaving = registry.catalogue(target), registry.catalogue(state.live)
            if losses(earlier, leaving, catalogue_sizes(registry, state)):
                return next(_fuller(registry, state, [target]), None)
    return None


def _fuller(registry: "Registry", state: "State", names: list[str]) -> Iterator[Restoration]:
    """Those of the named catalogues that can be read, and have what the present one has lost."""
    for name in names:
        try:
            listing, present = registry.catalogue(name), registry.catalogue(state.catalogue)
        except InputError:
            continue
        if lost := losses(listing, present, catalogue_sizes(registry, state)):
            yield Restoration(name, listing, lost)
