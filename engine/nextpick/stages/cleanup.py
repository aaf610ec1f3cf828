"""The clean-up after a run: prunes versions, removes erased and expired data, trims the store."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from nextpick.config.settings import Settings
from nextpick.data.events import NO_TIME
from nextpick.errors import NextpickError
from nextpick.registry.archive import EventArchive
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.registry.layout import Watermark
from nextpick.registry.local import POINTER_LOCK
from nextpick.registry.registry import Registry
from nextpick.registry.text_models import prune_text_models
from nextpick.stages.retention import expire_stored_events, find_expiry_time
from nextpick.stages.scrubbing import Scrubber
from nextpick.stages.workspace import open_workspace
from nextpick.storage.base import Store
from nextpick.util.console import note, warn


def clean_up_after_run(
    registry: Registry, store: Store, settings: Settings, feed: FeedSnapshot | None = None
) -> dict[str, int]:
    """Clean up, and return how many versions were "pruned" and how many events "trimmed".

    The caller holds the training lock. Erased users and expired events are removed even if
    another step fails. `feed` is an earlier snapshot of the store's feed, which spares reading it.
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
        feed = (feed or FeedSnapshot()).caught_up(store)
        _remove_private_data(registry, store, feed, find_expiry_time(settings, store))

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


def _remove_private_data(
    registry: Registry, store: Store, feed: FeedSnapshot, expiry_time: int
) -> None:
    """Remove erased users and expired events from everything that may hold them."""
    archive = EventArchive(registry.backend)
    with postpone_on_error("Removing what killed runs left"):
        _remove_leftovers(registry)
    with postpone_on_error("Removing an unfinished part of the archive"):
        archive.remove_pending()

    identity_log = feed.identity_log()
    try:
        with postpone_on_error("Removing erased users from the archive"):
            archive.apply_new_erasures(identity_log, feed.stamp, store.all_users)
        if expiry_time != NO_TIME:
            with postpone_on_error("Removing expired events from the store"):
                expire_stored_events(store, expiry_time)
            with postpone_on_error("Removing expired events from the archive"):
                if count := archive.remove_before(expiry_time):
                    note(f"Deleted {count:,} archived events that had expired")
    finally:
        with postpone_on_error("Removing erased users from versions"):
            Scrubber(registry, identity_log, store.all_users, expiry_time).run()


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
