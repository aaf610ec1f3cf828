"""The clean-up after a run: prunes old versions, removes erased users, and trims the store."""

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
from nextpick.registry.text_models import prune_text_models
from nextpick.stages.scrubbing import Scrubber
from nextpick.stages.workspace import open_workspace
from nextpick.storage.base import Store
from nextpick.users.identity import IdentityLog
from nextpick.util.console import note, warn


def clean_up_after_run(registry: Registry, store: Store, settings: Settings) -> dict[str, int]:
    """Clean up, and return how many versions were "pruned" and how many events "trimmed".

    The caller holds the training lock. Erased users are removed even if another step fails.
    """
    pruned: list[str] = []
    watermarks: list[Watermark] = []
    trimmed = 0
    try:
        with postpone_on_error("Pruning"):
            # Workers may still serve the version that was live a moment ago, even if it goes now.
            previous_watermarks = [
                registry.watermark(name)
                for name in registry.pointer().earlier[-1:]
                if name in registry.version_names()
            ]
            pruned = registry.prune(settings.keep_versions, settings.experiment_versions)
            kept_watermarks = [registry.watermark(name) for name in registry.version_names()]
            watermarks = previous_watermarks + kept_watermarks
            prune_text_models(registry.backend)
    finally:
        _remove_erased_users(registry, store)

    if watermarks:
        with postpone_on_error("Trimming the store"):
            trimmed = _trim_store(store, EventArchive(registry.backend), watermarks)
    if pruned or trimmed:
        note(f"Pruned {len(pruned):,} old versions, and {trimmed:,} archived events from the store")
    return {"pruned": len(pruned), "trimmed": trimmed}


@contextmanager
def postpone_on_error(step: str) -> Iterator[None]:
    """Turn an expected error in a clean-up step into a warning, since the next run tries again."""
    try:
        yield
    except (NextpickError, OSError) as error:
        warn(f"{step} must wait for the next run: {error}")


def _remove_erased_users(registry: Registry, store: Store) -> None:
    """Remove erased users from everything in the registry that may hold their data."""
    archive = EventArchive(registry.backend)
    with postpone_on_error("Removing what killed runs left"):
        _remove_leftovers(registry)
    with postpone_on_error("Removing an unfinished part of the archive"):
        archive.remove_pending()

    identity_log = IdentityLog(store.read_feed())
    try:
        with postpone_on_error("Removing erased users from the archive"):
            if identity_log.erasures_after(position=0):
                changed_users = list(identity_log.changes_by_user)
                archive.apply_identity_changes(identity_log, {}, changed_users)
    finally:
        with postpone_on_error("Removing erased users from versions"):
            Scrubber(registry, identity_log, store.all_users).run()


def _remove_leftovers(registry: Registry) -> None:
    """Remove the workspaces and the half-published folders of runs that were killed."""
    with open_workspace(registry.drafts):
        pass  # Opening a workspace removes the abandoned ones.
    with registry.backend.lock(POINTER_LOCK):
        for pending in registry.backend.local_root.glob("*.pending"):
            if pending.is_dir():
                shutil.rmtree(pending)
        registry.backend.clean_up(has_training_lock=True)


def _trim_store(store: Store, archive: EventArchive, watermarks: list[Watermark]) -> int:
    """Remove from the store the archived events that all these versions hold, and count them."""
    last_shared_part = min(watermark.archive_part for watermark in watermarks)
    stored_events = chain.from_iterable(store.all_events())
    trimmed = 0
    for events in archive.find_archived(stored_events, last_shared_part):
        store.remove_events(events)
        trimmed += len(events)
    return trimmed
