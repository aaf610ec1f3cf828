"""After a run: old versions and erased users go, and the store gives up what all versions hold."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from nextpick.config import Settings
from nextpick.errors import NextpickError
from nextpick.making.scrubbing import Scrubber
from nextpick.making.workspace import open_workspace
from nextpick.stores.base import Store
from nextpick.terminal import note, warn
from nextpick.users.ledger import Ledger
from nextpick.versions.archive import Archive
from nextpick.versions.origin import Origin
from nextpick.versions.places import POINTER_LOCK
from nextpick.versions.registry import Registry


def tidy(registry: Registry, store: Store, settings: Settings) -> dict[str, int]:
    """Clean up under the training lock. A step that fails does not keep erased users in place."""
    pruned: list[str] = []
    origins: list[Origin] = []
    trimmed = 0
    try:
        with _step("Pruning"):
            # Workers may still serve the version that was live a moment ago, even if it goes now.
            earlier = [name for name in registry.state().earlier[-1:] if name in registry.names()]
            served = [registry.origin(name) for name in earlier]
            pruned = registry.prune(settings.keep_versions, settings.versions_on_trial)
            origins = [*served, *map(registry.origin, registry.names())]
    finally:
        _remove_erased(registry, store)
    if origins:
        with _step("Trimming the store"):
            trimmed = _trim(store, Archive(registry.place), origins)
    if pruned or trimmed:
        note(f"Pruned {len(pruned):,} old versions, and {trimmed:,} archived events from the store")
    return {"pruned": len(pruned), "trimmed": trimmed}


def _remove_erased(registry: Registry, store: Store) -> None:
    archive = Archive(registry.place)
    with _step("Removing what killed runs left"):
        _remove_leftovers(registry)
    with _step("Removing an unfinished part of the archive"):
        archive.remove_pending()
    ledger = Ledger(store.feed())
    try:
        with _step("Removing erased users from the archive"):
            if ledger.erased_after(0):
                archive.settle(ledger, {}, list(ledger.moves))
    finally:
        with _step("Removing erased users from versions"):
            Scrubber(registry, ledger, store.all_users).run()


def _remove_leftovers(registry: Registry) -> None:
    with open_workspace(registry.drafts):
        pass  # Opening a workspace removes the abandoned ones.
    with registry.place.lock(POINTER_LOCK):
        for pending in registry.place.local.glob("*.pending"):
            if pending.is_dir():
                shutil.rmtree(pending)
        registry.place.sweep(alone=True)


def _trim(store: Store, archive: Archive, origins: list[Origin]) -> int:
    """Remove from the store the archived events that all of these versions hold."""
    held = min(origin.archive_part for origin in origins)
    trimmed = 0
    for events in archive.among(chain.from_iterable(store.all_events()), held):
        store.remove_events(events)
        trimmed += len(events)
    return trimmed


@contextmanager
def _step(doing: str) -> Iterator[None]:
    try:
        yield
    except (NextpickError, OSError) as error:
        warn(f"{doing} must wait for the next run: {error}")
