"""After a run: old versions and erased users go, and the store gives up what all versions hold."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from nextpick.config.settings import Settings
from nextpick.errors import NextpickError
from nextpick.registry.archive import EventArchive
from nextpick.registry.layout import Watermark
from nextpick.registry.local import POINTER_LOCK
from nextpick.registry.registry import Registry
from nextpick.stages.scrubbing import Scrubber
from nextpick.stages.workspace import open_workspace
from nextpick.storage.base import Store
from nextpick.users.identity import IdentityLog
from nextpick.util.console import note, warn


def clean_up_after_run(registry: Registry, store: Store, settings: Settings) -> dict[str, int]:
    """Clean up under the training lock. A step that fails does not keep erased users in place."""
    pruned: list[str] = []
    origins: list[Watermark] = []
    trimmed = 0
    try:
        with _step("Pruning"):
            # Workers may still serve the version that was live a moment ago, even if it goes now.
            earlier = [
                name for name in registry.pointer().earlier[-1:] if name in registry.version_names()
            ]
            served = [registry.watermark(name) for name in earlier]
            pruned = registry.prune(settings.keep_versions, settings.experiment_versions)
            origins = [*served, *map(registry.watermark, registry.version_names())]
    finally:
        _remove_erased(registry, store)
    if origins:
        with _step("Trimming the store"):
            trimmed = _trim(store, EventArchive(registry.backend), origins)
    if pruned or trimmed:
        note(f"Pruned {len(pruned):,} old versions, and {trimmed:,} archived events from the store")
    return {"pruned": len(pruned), "trimmed": trimmed}


def _remove_erased(registry: Registry, store: Store) -> None:
    archive = EventArchive(registry.backend)
    with _step("Removing what killed runs left"):
        _remove_leftovers(registry)
    with _step("Removing an unfinished part of the archive"):
        archive.remove_pending()
    identity_log = IdentityLog(store.read_feed())
    try:
        with _step("Removing erased users from the archive"):
            if identity_log.erasures_after(0):
                archive.apply_identity_changes(identity_log, {}, list(identity_log.changes_by_user))
    finally:
        with _step("Removing erased users from versions"):
            Scrubber(registry, identity_log, store.all_users).run()


def _remove_leftovers(registry: Registry) -> None:
    with open_workspace(registry.drafts):
        pass  # Opening a workspace removes the abandoned ones.
    with registry.backend.lock(POINTER_LOCK):
        for pending in registry.backend.local_root.glob("*.pending"):
            if pending.is_dir():
                shutil.rmtree(pending)
        registry.backend.clean_up(has_training_lock=True)


def _trim(store: Store, archive: EventArchive, origins: list[Watermark]) -> int:
    """Remove from the store the archived events that all of these versions hold."""
    held = min(watermark.archive_part for watermark in origins)
    trimmed = 0
    for events in archive.find_archived(chain.from_iterable(store.all_events()), held):
        store.remove_events(events)
        trimmed += len(events)
    return trimmed


@contextmanager
def _step(doing: str) -> Iterator[None]:
    try:
        yield
    except (NextpickError, OSError) as error:
        warn(f"{doing} must wait for the next run: {error}")
