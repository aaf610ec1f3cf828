"""A source joined with all that the store and the archive hold."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

import numpy as np

from nextpick.catalogue.catalogue import MIN_USERS_TO_CONFIRM
from nextpick.catalogue.edits import parse_edits
from nextpick.catalogue.renewal import merge_items
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.data.events import MATCHED, NO_KEY, now_micros
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.data.listing import ItemSnapshot
from nextpick.errors import InputError
from nextpick.making.material import TrainingInput
from nextpick.stores.base import Attributes, FeedEntry, Store
from nextpick.terminal import note
from nextpick.users.ledger import IdentityLog, parse_identity_changes
from nextpick.users.meaning import EventMeanings
from nextpick.users.ratings import with_rating_scale
from nextpick.versions.archive import EventArchive
from nextpick.versions.layout import VersionLayout
from nextpick.versions.origin import Watermark
from nextpick.versions.registry import Registry
from nextpick_training.gathering.joining import JoinedEvents, join_events
from nextpick_training.gathering.sources import TrainingSource

STORE_READ_ATTEMPTS = 3


def load_training_input(source: TrainingSource, store: Store, registry: Registry) -> TrainingInput:
    """Archives the store's new events on the way."""
    began = now_micros()
    feed, identity_log, users = _read_store(store)
    position = _end(feed)
    names = {stable_hash(user): user for user in users}
    names |= _find_lost_accounts(identity_log, names, source, store, registry)
    archive = EventArchive(registry.backend)
    archive.apply_identity_changes(identity_log, names, list(identity_log.changes_by_user))
    events = chain.from_iterable(store.all_events())
    if added := archive.add(events, position, _moved_since(store, position)):
        note(f"Archived {added:,} new live events")

    data, last, edits = source.data, registry.load_catalogue(), parse_edits(feed)
    attributes = {user: each for user, each in users.items() if each is not None}
    matched = 0
    if feed or archive.last_part or attributes or len(last.items) or source.watermark:
        since, part = (
            (None, 0)
            if source.watermark is None
            else (source.watermark.position, source.watermark.archive_part)
        )
        joined = join_events(
            data,
            since,
            identity_log,
            names,
            archive.iter_events_by_user(after=part),
            EventMeanings.from_rules(source.rules),
            began,
        )
        matched = joined.matched_count
        if matched:
            note(f"Matched {matched:,} live events with exported rows, so each counts once")
        item_snapshot = merge_items(last, joined.item_ids, source.item_file, edits)
        table = _users(data.users, joined.user_ids, attributes, identity_log)
        data = Dataset(
            table,
            item_snapshot.items,
            joined.events,
            item_snapshot.listed,
            item_snapshot.outdated,
            _unconfirmed(joined, item_snapshot, EventMeanings.from_rules(source.rules)),
        )
    watermark = Watermark(
        position=position, archive_part=archive.last_part, time=began, stand_in=source.guest_prefix
    )
    rules = with_rating_scale(
        source.rules, data.events, source.metadata.get("columns", {}).get("value")
    )
    return TrainingInput(data, rules, watermark, edits, attributes, identity_log, matched)


def _read_store(store: Store) -> tuple[list[FeedEntry], IdentityLog, dict[str, Attributes | None]]:
    """The feed, and the users as they were at its end: again if someone moved in between."""
    feed: list[FeedEntry] = []
    for _ in range(STORE_READ_ATTEMPTS):
        feed = list({each.key: each for each in (*feed, *store.read_feed(_end(feed)))}.values())
        feed.sort()
        store.finish_moves()
        identity_log, users = IdentityLog(feed), store.all_users()
        known = {None, *map(stable_hash, users)}
        if all(
            identity_log.resolve_user(user, at - 1)[0] in known
            for at, user, *_ in parse_identity_changes(feed)
        ):
            break
    return feed, identity_log, users


def _find_lost_accounts(
    identity_log: IdentityLog,
    names: Mapping[int, str],
    source: TrainingSource,
    store: Store,
    registry: Registry,
) -> dict[int, str]:
    """Name the accounts that visitors were merged into, if a store that lost data has forgotten."""
    moves = chain.from_iterable(identity_log.changes_by_user.values())
    owners = {identity_log.resolve_user(move.user_hash, move.position - 1)[0] for move in moves}
    lost = {owner for owner in owners if owner is not None and owner not in names}
    if not lost:
        return {}
    id_maps = [source.data.users.ids]
    if (live := registry.live_version()) is not None:
        with suppress(InputError):
            id_maps.append(
                Dataset.load(VersionLayout(registry.verified_folder(live)).data).users.ids
            )
    found = {
        owner: ids.id(row)
        for ids in id_maps
        for owner in lost
        if (row := ids.row_of_hash(owner)) != UNKNOWN
    }
    store.set_attributes(dict.fromkeys(found.values()))
    return found


def _unconfirmed(
    joined: JoinedEvents, item_snapshot: ItemSnapshot, meanings: EventMeanings
) -> list[str]:
    """Give the items that no file names, and that too few users' live events do."""
    log = joined.events
    is_exported = (log.extra_column("prints") == NO_KEY) | (
        log.extra_column("flags") & MATCHED != 0
    )
    unproven = ~item_snapshot.listed[: item_snapshot.active]
    unproven[log.items[is_exported]] = False
    # An item that an earlier items file named keeps its attributes.
    for column in item_snapshot.items.columns.values():
        unproven &= ~column.present[: item_snapshot.active]
    positive = meanings.are_positive(meanings.log_rule_indices(log), log.extra_column("values"))
    events = unproven[log.items] & positive
    pairs = np.unique(np.column_stack((log.items[events], log.users[events])), axis=0)
    unproven &= np.bincount(pairs[:, 0], minlength=item_snapshot.active) < MIN_USERS_TO_CONFIRM
    return item_snapshot.items.ids.ids(np.flatnonzero(unproven))


def _end(feed: list[FeedEntry]) -> int:
    return feed[-1].position if feed else 0


def _moved_since(store: Store, position: int) -> Iterator[int]:
    """Their events may have been met twice, or under the wrong name, while the store was read."""
    for _, user, into, *_ in parse_identity_changes(store.read_feed(position)):
        yield from (user,) if into is None else (user, into)


def _users(
    filed: AttributeTable,
    with_events: list[str],
    live: Mapping[str, Attributes],
    identity_log: IdentityLog,
) -> AttributeTable:
    """Whoever was merged or erased leaves their attributes from files behind."""
    described = [
        user for user in filed.ids if stable_hash(user) not in identity_log.changes_by_user
    ]
    filed = filed.reindex(IdMap.from_ids(described if filed.columns else []))
    return filed.reindex(IdMap.from_ids(dict.fromkeys([*with_events, *filed.ids, *live])))
