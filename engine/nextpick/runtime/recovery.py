"""Noticing that the store has lost data, and restoring its edits, merges and erasures."""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain

from nextpick.data.events import NO_TIME
from nextpick.data.ids import stable_hash
from nextpick.errors import BucketUnavailableError, InputError
from nextpick.registry.feed_copy import read_feed_copy
from nextpick.registry.registry import Registry
from nextpick.storage.base import ITEM_KEY_PREFIX, STORE_BATCH_SIZE, FeedEntry, Store, StoreStamp
from nextpick.storage.checkpoint import Checkpoint
from nextpick.users.identity import IdentityLog, parse_identity_changes

log = logging.getLogger("nextpick")


def recover_store(
    store: Store, checkpoint: Checkpoint, registry: Registry, known_position: int = 0
) -> StoreStamp:
    """Give the store the edits, merges and erasures that it lacks, and log what was lost.

    The store's feed is known to have reached `known_position`. The result is the stamp of the
    store that was checked.
    """
    store.check()
    # The copies are read first, so that they cannot be ahead of a store that has lost nothing.
    known_identity = checkpoint.store_identity()
    copies = list(checkpoint.read_all())
    stamp = store.stamp()
    feed = list(store.read_feed())
    is_new_here = stamp.identity != known_identity
    is_behind = _end(feed) < known_position
    if is_new_here or is_behind or _missing_from(feed, copies):
        copies += _registry_copy(registry)
        feed = list(store.read_feed())

    missing = _missing_from(feed, copies)
    for start in range(0, len(missing), STORE_BATCH_SIZE):
        store.restore_feed_entries(missing[start : start + STORE_BATCH_SIZE])
    if missing:
        _repeat_moves(store, missing)
        stamp = store.stamp()._replace(identity=stamp.identity)
    if missing or (is_new_here and (known_identity is not None or is_behind)):
        store.breaker.recoveries += 1
        log.error("%s", _describe_loss(missing, is_whole=_end([*feed, *missing]) >= known_position))
    if is_new_here or missing:
        checkpoint.add([*feed, *missing], stamp.identity)
    return stamp


def _end(changes: Iterable[FeedEntry]) -> int:
    return max((change.position for change in changes), default=0)


def _registry_copy(registry: Registry) -> list[FeedEntry]:
    """A registry in trouble must not keep the service from starting on a sound store."""
    try:
        return read_feed_copy(registry.backend)
    except (BucketUnavailableError, InputError) as error:
        log.warning("The store cannot be checked against the registry's copy. %s", error)
        return []


def _missing_from(feed: Sequence[FeedEntry], copies: Sequence[FeedEntry]) -> list[FeedEntry]:
    """Give each key's latest entry among the copies, where the feed has none as late."""
    held = {change.key: change.position for change in feed}
    later = sorted(change for change in copies if change.position > held.get(change.key, 0))
    return sorted({change.key: change for change in later}.values())


def _repeat_moves(store: Store, restored: Sequence[FeedEntry]) -> None:
    """A store that has gone back to an earlier state holds users who were moved after it."""
    if not any(parse_identity_changes(restored)):
        return
    names = {stable_hash(user): user for user in store.all_users()}
    first_times: dict[int, int] = {}
    for event in chain.from_iterable(store.all_events()):
        user = stable_hash(event.user)
        names[user] = event.user
        first_times[user] = min(event.time, first_times.get(user, event.time))
    identity_log = IdentityLog(restored)
    for user, name in names.items():
        # Someone whose events all came after the move has begun a new history.
        owner = identity_log.resolve_exported_user(user, first_times.get(user, NO_TIME))
        if owner != user:
            # If the account's ID was lost too, the visitor's events must not stay the visitor's.
            store.move_user(name, None if owner is None else names.get(owner))


def _describe_loss(restored: Sequence[FeedEntry], is_whole: bool) -> str:
    moves = list(parse_identity_changes(restored))
    erasures = sum(move.merge_target is None for move in moves)
    edits = sum(change.key.startswith(ITEM_KEY_PREFIX) for change in restored)
    text = (
        "The store has lost data, or is not the one that this home used before. "
        f"{erasures:,} erasures, {len(moves) - erasures:,} merges and the edits of {edits:,} items "
        "were restored from the checkpoint and the registry. Live events that no training had "
        "archived, attributes sent by PUT /users and trending counts cannot be restored."
    )
    if not is_whole:
        text += " Some erasures, merges or edits are in neither copy. Send them again."
    return text
