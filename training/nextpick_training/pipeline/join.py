"""Joining a source's events with the store and the archive, so that each event is there once."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from nextpick.catalogue.catalogue import MIN_USERS_TO_CONFIRM
from nextpick.catalogue.edits import parse_edits
from nextpick.catalogue.merge import merge_items
from nextpick.data.arrays import Array
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import Dataset, ItemSnapshot
from nextpick.data.events import (
    MATCHED,
    MISSING_VALUES,
    NO_KEY,
    NO_TIME,
    NO_TYPE,
    NO_ZONE,
    EventLog,
    max_plausible_time,
    now_micros,
)
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.errors import InputError
from nextpick.registry.archive import EventArchive
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.registry import Registry
from nextpick.stages.inputs import TrainingInput
from nextpick.storage.base import Attributes, Event, FeedEntry, Store
from nextpick.users.dedup import find_merge_duplicates, match_live_events, user_event_indices
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import IdentityLog, parse_identity_changes
from nextpick.users.ratings import with_rating_scale
from nextpick.util.console import note
from nextpick_training.pipeline.local_times import (
    MAX_ZONE_OFFSET,
    LocalTimeMatcher,
    UnmatchedEvent,
)
from nextpick_training.pipeline.sources import TrainingSource

STORE_READ_ATTEMPTS = 3


@dataclass(frozen=True)
class JoinedEvents:
    """Only users and items with events have an ID here."""

    user_ids: list[str]
    item_ids: list[str]
    events: EventLog
    matched_count: int
    """How many of the archived events were found among the exported rows."""


class IdNumbering(dict[str, int]):
    """Gives a new name the next number."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__((name, number) for number, name in enumerate(names))

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]


def join_events(
    data: Dataset,
    position: int | None,
    identity_log: IdentityLog,
    names: Mapping[int, str],
    archived: Iterable[tuple[str, Sequence[Event]]],
    meanings: EventMeanings,
    now: int,
) -> JoinedEvents:
    """A snapshot reflects the moves up to its `position`. A file has none: its rows go by time."""
    users, items = IdNumbering(data.users.ids), IdNumbering(data.items.ids)
    owners = _owners(data, position, identity_log, names, users)
    kept, types = owners != UNKNOWN, IdNumbering(data.events.type_names)
    extras = {name: data.events.extra_column(name, kept) for name in MISSING_VALUES}
    log = EventLog.from_rows(
        owners[kept], data.events.items[kept], data.events.times[kept], extras, tuple(types)
    )
    columns: dict[str, Array] = {"users": log.users, "items": log.items, "times": log.times}
    columns |= log.extras
    added: dict[str, array[Any]] = {name: array(each.dtype.char) for name, each in columns.items()}
    matched = 0
    local_times = LocalTimeMatcher(log, meanings)
    for user, events in archived:
        rows = [items[event.item] for event in events]
        own_places = user_event_indices(log, [users[user]])
        places = match_live_events(log, own_places, events, rows, meanings)
        unmatched = []
        for event, row, place in zip(events, rows, places, strict=True):
            if place is None:
                unmatched.append(UnmatchedEvent(event, row, number=len(added["users"])))
                for name, value in _row(event, users, items, types, now).items():
                    added[name].append(value)
            elif log.extras["prints"][place] == NO_KEY:
                _note_match(log, place, _row(event, users, items, types, now))
                matched += 1
        local_times.add_user(own_places, unmatched)

    is_new = np.ones(len(added["users"]), bool)
    for late_match, place in local_times.matches():
        _note_match(log, place, _row(late_match.event, users, items, types, now))
        is_new[late_match.number] = False
        matched += 1
    whole = {
        name: np.concatenate((column, np.asarray(added[name])[is_new]))
        for name, column in columns.items()
    }
    return _compacted(whole, list(users), list(items), tuple(types), matched)


def _owners(
    data: Dataset,
    position: int | None,
    identity_log: IdentityLog,
    names: Mapping[int, str],
    users: IdNumbering,
) -> Array:
    """Each event's user now, or UNKNOWN if it has been erased or a merge has doubled it."""
    log, owners = data.events, data.events.users.copy()
    inherited: defaultdict[int, list[int]] = defaultdict(list)
    for user in identity_log.changes_by_user:
        span = log.user_slice(data.users.ids.row_of_hash(user))
        rows = zip(log.times[span].tolist(), log.extra_column("flags", span).tolist(), strict=True)
        for at, (time, flags) in enumerate(rows, span.start):
            if position is None:
                heir = _owner_of_row(identity_log, user, time, flags)
            else:
                heir = identity_log.resolve_user(user, position)[0]
            if heir != user:
                owners[at] = users[names[heir]] if heir is not None and heir in names else UNKNOWN
                inherited[int(owners[at])].append(at)
    for row, gained in inherited.items():
        own = user_event_indices(log, [row])
        places = np.append(own[owners[own] == row], gained)
        owners[places[find_merge_duplicates(log, places)]] = UNKNOWN
    return owners


def _owner_of_row(identity_log: IdentityLog, user: int, time: int, flags: int) -> int | None:
    """A time without a zone may be local, so the row is erased if it is in any zone."""
    if flags & NO_ZONE and identity_log.resolve_exported_user(user, time - MAX_ZONE_OFFSET) is None:
        return None
    return identity_log.resolve_exported_user(user, time)


def _note_match(log: EventLog, place: int, live: Mapping[str, float]) -> None:
    """Make an exported row stand for a live event. A bare row takes the event's details."""
    extras = log.extras
    extras["keys"][place] = extras["keys"][place] or live["keys"]
    extras["prints"][place] = live["prints"]
    extras["flags"][place] |= MATCHED
    if extras["types"][place] == NO_TYPE and np.isnan(extras["values"][place]):
        extras["types"][place] = live["types"]
        extras["values"][place] = live["values"]
    if np.isnan(extras["dwells"][place]):
        extras["dwells"][place] = live["dwells"]


def _row(
    event: Event, users: IdNumbering, items: IdNumbering, types: IdNumbering, now: int
) -> dict[str, float]:
    """An event that a wrong clock has dated far ahead counts as having no time."""
    return {
        "users": users[event.user],
        "items": items[event.item],
        "times": event.time if event.time <= max_plausible_time(now) else NO_TIME,
        "types": NO_TYPE if event.type is None else types[event.type],
        "keys": stable_hash(event.id),
        "values": np.nan if event.value is None else event.value,
        "dwells": np.nan if event.dwell is None else event.dwell,
        "prints": event.fingerprint,
        "flags": 0,
    }


def _compacted(
    columns: dict[str, Array],
    user_ids: list[str],
    item_ids: list[str],
    types: tuple[str, ...],
    matched: int,
) -> JoinedEvents:
    used_users, users = np.unique(columns["users"], return_inverse=True)
    used_items, items = np.unique(columns["items"], return_inverse=True)
    extras = {
        name: columns[name]
        for name, blank in MISSING_VALUES.items()
        if not np.array_equal(columns[name], np.broadcast_to(blank, len(users)), equal_nan=True)
    }
    return JoinedEvents(
        [user_ids[row] for row in used_users.tolist()],
        [item_ids[row] for row in used_items.tolist()],
        EventLog.from_rows(users, items, columns["times"], extras, types),
        matched,
    )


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
