"""Noticing that the store has lost data, and restoring its edits, merges and erasures.

These three make up the store's feed, of which there are three copies: this machine's checkpoint,
the one that training leaves in the registry, and the snapshot in a version.
"""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain

from nextpick.data.events import NO_TIME
from nextpick.data.ids import stable_hash
from nextpick.errors import BucketUnavailableError, InputError
from nextpick.registry.feed_copy import read_feed_copy
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.registry.registry import Registry
from nextpick.storage.base import ITEM_KEY_PREFIX, STORE_BATCH_SIZE, FeedEntry, Store, StoreStamp
from nextpick.storage.checkpoint import Checkpoint
from nextpick.users.identity import IdentityLog, parse_identity_changes

log = logging.getLogger("nextpick")


def recover_store(
    store: Store,
    checkpoint: Checkpoint,
    registry: Registry,
    known_position: int = 0,
    snapshot: FeedSnapshot | None = None,
) -> StoreStamp:
    """Give the store the edits, merges and erasures that it lacks, and log what was lost.

    The store's feed is known to have reached `known_position`. If it starts with the `snapshot`,
    only what follows the snapshot's last merge or erasure is compared. The result is the stamp of
    the store that was checked.
    """
    store.check()
    snapshot = snapshot or FeedSnapshot()
    known_identity = checkpoint.store_identity()
    stamp = store.stamp()
    # The copies are read first, so that they cannot be ahead of a store that has lost nothing.
    copies = snapshot.edits()
    if snapshot.is_start_of(store, stamp):
        after = max(snapshot.identity_table.last_position - 1, 0)
        copies = [entry for entry in copies if entry.position > after]
    else:
        after = 0
        copies += snapshot.identity_table.entries()
    copies += checkpoint.read_all(after)
    feed = list(store.read_feed(after))
    is_unfamiliar = stamp.identity != known_identity
    is_behind = _last_position(feed) < known_position
    if is_unfamiliar or is_behind or _missing_from(feed, copies):
        copies += _read_registry_copy(registry, after)
        feed = list(store.read_feed(after))

    missing = _missing_from(feed, copies)
    for start in range(0, len(missing), STORE_BATCH_SIZE):
        store.restore_feed_entries(missing[start : start + STORE_BATCH_SIZE])
    if missing:
        _repeat_identity_changes(store, missing)
        stamp = store.stamp()._replace(identity=stamp.identity)
    # A store that this machine meets for the first time has lost nothing, unless it is behind.
    was_replaced = is_unfamiliar and (known_identity is not None or is_behind)
    if missing or was_replaced:
        store.breaker.recoveries += 1
        is_complete = _last_position([*feed, *missing]) >= known_position
        log.error("%s", _describe_loss(missing, is_complete))
    if is_unfamiliar or missing:
        checkpoint.add([*feed, *missing], stamp.identity)
    return stamp


def _last_position(entries: Iterable[FeedEntry]) -> int:
    return max((entry.position for entry in entries), default=0)


def _read_registry_copy(registry: Registry, after: int) -> list[FeedEntry]:
    """Read the registry's copy of the feed, or nothing if that fails.

    A failing registry must not keep the service from starting on an intact store.
    """
    try:
        return read_feed_copy(registry.backend, after)
    except (BucketUnavailableError, InputError) as error:
        log.warning("The store cannot be checked against the registry's copy. %s", error)
        return []


def _missing_from(feed: Sequence[FeedEntry], copies: Sequence[FeedEntry]) -> list[FeedEntry]:
    """Return each key's latest entry among the copies, where the feed has none as late."""
    positions = {entry.key: entry.position for entry in feed}
    newer = sorted(entry for entry in copies if entry.position > positions.get(entry.key, 0))
    latest_by_key = {entry.key: entry for entry in newer}
    return sorted(latest_by_key.values())


def _repeat_identity_changes(store: Store, restored: Sequence[FeedEntry]) -> None:
    """Apply restored merges and erasures again.

    A store that has gone back to an earlier state still has the users whom they removed.
    """
    if not any(parse_identity_changes(restored)):
        return
    ids_by_hash = {stable_hash(user): user for user in store.all_users()}
    first_event_times: dict[int, int] = {}
    for event in chain.from_iterable(store.all_events()):
        user_hash = stable_hash(event.user)
        ids_by_hash[user_hash] = event.user
        earliest = first_event_times.get(user_hash, event.time)
        first_event_times[user_hash] = min(event.time, earliest)
    identity_log = IdentityLog(restored)
    for user_hash, user in ids_by_hash.items():
        # Someone whose events all came after the merge or erasure has begun a new history.
        first_time = first_event_times.get(user_hash, NO_TIME)
        target_hash = identity_log.resolve_exported_user(user_hash, first_time)
        if target_hash != user_hash:
            # If the account's ID was lost too, the visitor is erased, so as not to keep the events.
            target = None if target_hash is None else ids_by_hash.get(target_hash)
            store.merge_or_erase_user(user, target)


def _describe_loss(restored: Sequence[FeedEntry], is_complete: bool) -> str:
    identity_changes = list(parse_identity_changes(restored))
    erasures = sum(change.merge_target is None for change in identity_changes)
    merges = len(identity_changes) - erasures
    edits = sum(entry.key.startswith(ITEM_KEY_PREFIX) for entry in restored)
    text = (
        "The store has lost data, or is not the one that this home used before. "
        f"{erasures:,} erasures, {merges:,} merges and the edits of {edits:,} items "
        "were restored from the checkpoint and the registry. Live events that no training had "
        "archived, attributes sent by PUT /users and trending counts cannot be restored."
    )
    if not is_complete:
        text += " Some erasures, merges or edits are in neither copy. Send them again."
    return text
