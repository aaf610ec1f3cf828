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
from nextpick.config.settings import Settings
from nextpick.data.arrays import Ints
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset, ItemSnapshot
from nextpick.data.events import MATCHED, NO_KEY, NO_TIME, EventLog, now_micros, to_iso
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.data.segments import ContextNumbering, without_rare_values
from nextpick.errors import InputError
from nextpick.registry.archive import ArchivedContexts, EventArchive
from nextpick.registry.archive_rows import Selection
from nextpick.registry.earlier_events import EarlierEvents
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.registry import Registry
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.retention import find_expiry_time
from nextpick.storage.base import Attributes, Store
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import IdentityLog, parse_identity_changes
from nextpick.users.ratings import with_rating_scale
from nextpick.users.untyped_sales import has_untyped_sales
from nextpick.util.console import note
from nextpick_training.pipeline.event_window import EarlierEventsBuilder, find_window_start
from nextpick_training.pipeline.join import JoinedEvents, join_events
from nextpick_training.pipeline.sources import BaseData

STORE_READ_ATTEMPTS = 3


class _StoreContents(NamedTuple):
    """The store's feed of changes, and its users as they were at the end of that feed."""

    feed: FeedSnapshot
    users: dict[str, Attributes | None]
    user_id_by_hash: dict[int, str]
    lost_accounts: set[int]
    """The hashes of the users whom others were merged into, but whom the store does not have."""


def load_training_input(
    base_data: BaseData,
    store: Store,
    registry: Registry,
    settings: Settings,
    known_feed: FeedSnapshot | None = None,
) -> TrainingInput:
    """Join base data with the store and the archive. New live events are archived first.

    `known_feed` is an earlier snapshot of the store's feed, which spares reading all of that.
    """
    now = now_micros()
    feed, store_users, user_id_by_hash, lost_accounts = _read_store(store, known_feed)
    identity_log = feed.identity_log()
    user_id_by_hash |= _recover_lost_accounts(lost_accounts, base_data, store, registry)

    archive = EventArchive(registry.backend)
    window_start = find_window_start(archive, settings, now)
    archive.apply_identity_changes(identity_log, user_id_by_hash, since=window_start)
    _archive_new_events(archive, store, feed.position)
    # The start must not move back, since only the parts from it on reflect all merges.
    expiry_time = find_expiry_time(settings, store)
    window_start = max(window_start, find_window_start(archive, settings, now), expiry_time)
    if window_start != NO_TIME:
        note(f"Learning from the live events since {to_iso(window_start)[:10]}")
    data, lapsed_users = base_data.data.without_live_events_before(window_start)
    base_data = replace(base_data, data=data)

    catalogue = registry.load_catalogue()
    edits = parse_edits(feed.edits())
    user_attributes = {
        user_id: attributes for user_id, attributes in store_users.items() if attributes is not None
    }
    matched_count = 0
    has_live_data = feed.position or archive.last_part or user_attributes or len(catalogue.items)
    if has_live_data or base_data.watermark:
        joined = _join_archive(base_data, archive, identity_log, user_id_by_hash, window_start, now)
        matched_count = joined.matched_count
        item_snapshot = merge_items(catalogue, joined.item_ids, base_data.item_file, edits)
        file_attributes = _keep_file_attributes(data.users, lapsed_users, identity_log)
        user_ids = dict.fromkeys([*joined.user_ids, *file_attributes.ids, *user_attributes])
        meanings = EventMeanings.from_rules(base_data.rules)
        data = Dataset(
            users=file_attributes.reindex(IdMap.from_ids(user_ids)),
            items=item_snapshot.items,
            events=joined.events,
            listed_items=item_snapshot.listed,
            outdated_edits=item_snapshot.outdated,
            unconfirmed_items=_find_unconfirmed_items(joined, item_snapshot, meanings),
        )

    events = data.events
    if base_data.watermark is not None:
        contexts = archive.read_contexts(base_data.watermark.archive_part, since=window_start)
        events = _restore_contexts(data, contexts)
    data = replace(data, events=without_rare_values(events))

    watermark = Watermark(
        position=feed.position,
        archive_part=archive.last_part,
        time=now,
        stand_in=base_data.guest_prefix,
        window_start=window_start,
    )
    value_column = base_data.metadata.columns.get("value")
    rules = with_rating_scale(base_data.rules, data.events, value_column)
    earlier = None
    if window_start != NO_TIME:
        meanings = EventMeanings.from_rules(rules)
        builder = EarlierEventsBuilder(
            registry,
            identity_log,
            user_id_by_hash,
            meanings,
            untyped_are_sales=has_untyped_sales(data.events, meanings),
            window_length=now - window_start,
        )
        earlier = builder.build(since=expiry_time, until=window_start)
    return TrainingInput(
        data,
        rules,
        watermark,
        edits,
        user_attributes,
        identity_log,
        matched_count,
        feed=feed,
        earlier=earlier,
    )


def _read_store(store: Store, known_feed: FeedSnapshot | None) -> _StoreContents:
    """Read the feed and the users. If a user was merged between the two reads, try again."""
    feed = known_feed or FeedSnapshot()
    for _ in range(STORE_READ_ATTEMPTS):
        feed = feed.caught_up(store)
        store.finish_identity_changes()
        users = store.all_users()
        user_id_by_hash = {stable_hash(user_id): user_id for user_id in users}
        lost_accounts = feed.identity_log().find_accounts_not_among(user_id_by_hash)
        if not lost_accounts:
            break
    return _StoreContents(feed, users, user_id_by_hash, lost_accounts)


def _recover_lost_accounts(
    lost_hashes: set[int], base_data: BaseData, store: Store, registry: Registry
) -> dict[int, str]:
    """Find the IDs of accounts that visitors were merged into, but that the store has lost.

    The feed holds only their hashes. They are looked up in the base data and in the live
    version, noted in the store again, and returned by hash.
    """
    if not lost_hashes:
        return {}

    id_maps = [base_data.data.users.ids]
    live_version = registry.live_version()
    if live_version is not None:
        with suppress(InputError):
            layout = VersionLayout(registry.verified_folder(live_version))
            id_maps.append(Dataset.load(layout.data).users.ids)
            id_maps.append(EarlierEvents.load(layout.earlier_events).users)

    recovered = {}
    for id_map in id_maps:
        for user_hash in lost_hashes:
            row = id_map.row_of_hash(user_hash)
            if row != UNKNOWN:
                recovered[user_hash] = id_map.id(row)
    store.set_attributes(dict.fromkeys(recovered.values()))
    return recovered


def _archive_new_events(archive: EventArchive, store: Store, feed_position: int) -> None:
    """Add the store's events that the archive lacks."""
    events = chain.from_iterable(store.all_events())
    added_count = archive.add(events, feed_position, _users_changed_since(store, feed_position))
    if added_count:
        note(f"Archived {added_count:,} new live events")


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
    window_start: int,
    now: int,
) -> JoinedEvents:
    """Join the base data's events with the window's archived events that it lacks."""
    feed_position = None
    selection = Selection(since=window_start)
    if base_data.watermark is not None:
        feed_position = base_data.watermark.position
        selection = selection._replace(
            held_part=base_data.watermark.archive_part, held_since=base_data.watermark.window_start
        )
    archived = archive.iter_events_by_user(selection)
    joined = join_events(
        base_data.data,
        feed_position,
        identity_log,
        user_id_by_hash,
        archived,
        EventMeanings.from_rules(base_data.rules),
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


def _keep_file_attributes(
    file_attributes: AttributeTable, lapsed_users: Ints, identity_log: IdentityLog
) -> AttributeTable:
    """Return the users' attributes from files, without the users who were merged or erased.

    `lapsed_users` go too. They are the rows of those who had only events that have left the window.
    """
    ids = file_attributes.ids
    if not file_attributes.columns:
        return file_attributes.reindex(IdMap.from_ids(()))
    is_kept = ~identity_log.are_changed(ids.hashes())
    is_kept[lapsed_users] = False
    return file_attributes.reindex(ids.take(np.flatnonzero(is_kept)))
