"""Builds a run's `TrainingInput` from its base data and from what the service has stored.

The store adds live events, item edits, users' attributes, and merges and erasures of users.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.catalogue import MIN_USERS_TO_CONFIRM
from nextpick.catalogue.edits import parse_edits
from nextpick.catalogue.merge import merge_items
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset, ItemSnapshot
from nextpick.data.events import MATCHED, NO_KEY, EventLog, now_micros
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.data.segments import ContextNumbering, without_rare_values
from nextpick.errors import InputError
from nextpick.registry.archive import ArchivedContexts, EventArchive
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.registry import Registry
from nextpick.stages.inputs import TrainingInput
from nextpick.storage.base import Attributes, FeedEntry, Store
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import IdentityLog, parse_identity_changes
from nextpick.users.ratings import with_rating_scale
from nextpick.util.console import note
from nextpick_training.pipeline.join import JoinedEvents, join_events
from nextpick_training.pipeline.sources import BaseData

STORE_READ_ATTEMPTS = 3


class _StoreContents(NamedTuple):
    """The store's feed of changes, and its users as they were at the end of that feed."""

    feed: list[FeedEntry]
    identity_log: IdentityLog
    users: dict[str, Attributes | None]


def load_training_input(base_data: BaseData, store: Store, registry: Registry) -> TrainingInput:
    """Join base data with the store and the archive. New live events are archived first."""
    now = now_micros()
    feed, identity_log, store_users = _read_store(store)
    feed_position = _last_position(feed)
    user_id_by_hash = {stable_hash(user_id): user_id for user_id in store_users}
    user_id_by_hash |= _recover_lost_accounts(
        identity_log, user_id_by_hash, base_data, store, registry
    )
    archive = _update_archive(store, registry, identity_log, user_id_by_hash, feed_position)

    catalogue = registry.load_catalogue()
    edits = parse_edits(feed)
    user_attributes = {
        user_id: attributes for user_id, attributes in store_users.items() if attributes is not None
    }
    data = base_data.data
    matched_count = 0
    has_live_data = feed or archive.last_part or user_attributes or len(catalogue.items)
    if has_live_data or base_data.watermark:
        meanings = EventMeanings.from_rules(base_data.rules)
        joined = _join_archive(base_data, archive, identity_log, user_id_by_hash, meanings, now)
        matched_count = joined.matched_count
        item_snapshot = merge_items(catalogue, joined.item_ids, base_data.item_file, edits)
        data = Dataset(
            users=_build_user_table(data.users, joined.user_ids, user_attributes, identity_log),
            items=item_snapshot.items,
            events=joined.events,
            listed_items=item_snapshot.listed,
            outdated_edits=item_snapshot.outdated,
            unconfirmed_items=_find_unconfirmed_items(joined, item_snapshot, meanings),
        )

    events = data.events
    if base_data.watermark is not None:
        events = _restore_contexts(data, archive.read_contexts(base_data.watermark.archive_part))
    data = replace(data, events=without_rare_values(events))

    watermark = Watermark(
        position=feed_position,
        archive_part=archive.last_part,
        time=now,
        stand_in=base_data.guest_prefix,
    )
    value_column = base_data.metadata.columns.get("value")
    rules = with_rating_scale(base_data.rules, data.events, value_column)
    return TrainingInput(
        data, rules, watermark, edits, user_attributes, identity_log, matched_count
    )


def _read_store(store: Store) -> _StoreContents:
    """Read the feed and the users. If a user was merged between the two reads, try again."""
    feed: list[FeedEntry] = []
    for _ in range(STORE_READ_ATTEMPTS):
        new_entries = store.read_feed(_last_position(feed))
        latest_by_key = {entry.key: entry for entry in chain(feed, new_entries)}
        feed = sorted(latest_by_key.values())
        store.finish_identity_changes()
        identity_log = IdentityLog(feed)
        users = store.all_users()
        known_hashes = {stable_hash(user_id) for user_id in users}
        if _find_merge_targets(identity_log) <= known_hashes:
            break
    return _StoreContents(feed, identity_log, users)


def _last_position(feed: list[FeedEntry]) -> int:
    return feed[-1].position if feed else 0


def _find_merge_targets(identity_log: IdentityLog) -> set[int]:
    """Return the hashes of the users who now have the events of someone who was merged."""
    targets = set()
    for change in chain.from_iterable(identity_log.changes_by_user.values()):
        just_before = change.position - 1
        target, _ = identity_log.resolve_user(change.user_hash, just_before)
        if target is not None:
            targets.add(target)
    return targets


def _recover_lost_accounts(
    identity_log: IdentityLog,
    user_id_by_hash: Mapping[int, str],
    base_data: BaseData,
    store: Store,
    registry: Registry,
) -> dict[int, str]:
    """Find the IDs of accounts that visitors were merged into, but that the store has lost.

    The feed holds only their hashes. They are looked up in the base data and in the live
    version, noted in the store again, and returned by hash.
    """
    lost_hashes = {
        user_hash
        for user_hash in _find_merge_targets(identity_log)
        if user_hash not in user_id_by_hash
    }
    if not lost_hashes:
        return {}

    id_maps = [base_data.data.users.ids]
    live_version = registry.live_version()
    if live_version is not None:
        with suppress(InputError):
            layout = VersionLayout(registry.verified_folder(live_version))
            id_maps.append(Dataset.load(layout.data).users.ids)

    recovered = {}
    for id_map in id_maps:
        for user_hash in lost_hashes:
            row = id_map.row_of_hash(user_hash)
            if row != UNKNOWN:
                recovered[user_hash] = id_map.id(row)
    store.set_attributes(dict.fromkeys(recovered.values()))
    return recovered


def _update_archive(
    store: Store,
    registry: Registry,
    identity_log: IdentityLog,
    user_id_by_hash: Mapping[int, str],
    feed_position: int,
) -> EventArchive:
    """Apply merges and erasures to the archive, and add the store's events that it lacks."""
    archive = EventArchive(registry.backend)
    changed_users = list(identity_log.changes_by_user)
    archive.apply_identity_changes(identity_log, user_id_by_hash, changed_users)
    events = chain.from_iterable(store.all_events())
    added_count = archive.add(events, feed_position, _users_changed_since(store, feed_position))
    if added_count:
        note(f"Archived {added_count:,} new live events")
    return archive


def _users_changed_since(store: Store, feed_position: int) -> Iterator[int]:
    """Yield the hashes of the users in merges and erasures after a position in the feed.

    Their events may have been read twice, or under the wrong ID, while the store was scanned. This
    is a generator so that the feed is read only after that scan.
    """
    for change in parse_identity_changes(store.read_feed(feed_position)):
        yield change.user_hash
        if change.merge_target is not None:
            yield change.merge_target


def _join_archive(
    base_data: BaseData,
    archive: EventArchive,
    identity_log: IdentityLog,
    user_id_by_hash: Mapping[int, str],
    meanings: EventMeanings,
    now: int,
) -> JoinedEvents:
    """Join the base data's events with the parts of the archive after its watermark."""
    feed_position = None
    last_joined_part = 0
    if base_data.watermark is not None:
        feed_position = base_data.watermark.position
        last_joined_part = base_data.watermark.archive_part
    archived = archive.iter_events_by_user(after=last_joined_part)
    joined = join_events(
        base_data.data,
        feed_position,
        identity_log,
        user_id_by_hash,
        archived,
        meanings,
        now,
        visitor_prefix=base_data.guest_prefix if base_data.metadata.has_visitor_guests else None,
    )
    if joined.matched_count:
        note(
            f"Matched {joined.matched_count:,} live events with exported rows, so each counts once"
        )
    return joined


def _restore_contexts(data: Dataset, archived: ArchivedContexts) -> EventLog:
    """Give a snapshot's live events the context values that its version left out as too rare.

    Otherwise a value that gains only a few users between two runs would never have enough.
    """
    log = data.events
    if not archived.contexts:
        return log
    keys = data.users.ids.hashes()[log.users] ^ log.extra_column("prints")
    places = archived.keys.searchsorted(keys).clip(max=len(archived.keys) - 1)
    is_archived = archived.keys[places] == keys
    choices = archived.codes[places[is_archived]]

    numbering = ContextNumbering(log.contexts)
    codes = log.extra_column("contexts").copy()
    codes[is_archived] = numbering.fill_in_column(codes[is_archived], archived.contexts, choices)
    return replace(log, extras=log.extras | {"contexts": codes}, contexts=tuple(numbering.contexts))


def _find_unconfirmed_items(
    joined: JoinedEvents, item_snapshot: ItemSnapshot, meanings: EventMeanings
) -> list[str]:
    """Return the IDs of the items that no file names, and that too few users' live events do."""
    log = joined.events
    active_count = item_snapshot.active
    has_no_live_event = log.extra_column("prints") == NO_KEY
    is_matched = (log.extra_column("flags") & MATCHED) != 0
    is_exported = has_no_live_event | is_matched  # [events]

    is_unconfirmed = ~item_snapshot.listed[:active_count]  # [items with events]
    is_unconfirmed[log.items[is_exported]] = False
    # An item that an earlier items file named keeps its attributes.
    for column in item_snapshot.items.columns.values():
        is_unconfirmed &= ~column.present[:active_count]

    is_positive = meanings.are_positive(meanings.log_rule_indices(log), log.extra_column("values"))
    is_evidence = is_unconfirmed[log.items] & is_positive  # [events]
    item_user_pairs = np.column_stack((log.items[is_evidence], log.users[is_evidence]))
    distinct_pairs = np.unique(item_user_pairs, axis=0)
    user_counts = np.bincount(distinct_pairs[:, 0], minlength=active_count)
    is_unconfirmed &= user_counts < MIN_USERS_TO_CONFIRM
    return item_snapshot.items.ids.ids(np.flatnonzero(is_unconfirmed))


def _build_user_table(
    file_attributes: AttributeTable,
    users_with_events: list[str],
    live_attributes: Mapping[str, Attributes],
    identity_log: IdentityLog,
) -> AttributeTable:
    """Make a table of all users, starting with those who have events.

    A user who was merged or erased loses the attributes that files gave them.
    """
    kept_ids = []
    if file_attributes.columns:
        kept_ids = [
            user_id
            for user_id in file_attributes.ids
            if stable_hash(user_id) not in identity_log.changes_by_user
        ]
    kept_attributes = file_attributes.reindex(IdMap.from_ids(kept_ids))
    all_ids = dict.fromkeys([*users_with_events, *kept_attributes.ids, *live_attributes])
    return kept_attributes.reindex(IdMap.from_ids(all_ids))
