"""A source joined with all that the store and the archive hold."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

import numpy as np

from nextpick.catalogue.catalogue import USERS_TO_CONFIRM
from nextpick.catalogue.edits import edits_in
from nextpick.catalogue.renewal import renewed
from nextpick.data.attributes import Table
from nextpick.data.dataset import Dataset
from nextpick.data.events import MATCHED, NO_KEY, now_micros
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.data.listing import Listing
from nextpick.errors import InputError
from nextpick.making.material import Material
from nextpick.stores.base import Attributes, Change, Store
from nextpick.terminal import note
from nextpick.users.ledger import Ledger, moves_in
from nextpick.users.meaning import Meaning
from nextpick.users.ratings import with_rating_scale
from nextpick.versions.archive import Archive
from nextpick.versions.layout import Layout
from nextpick.versions.origin import Origin
from nextpick.versions.registry import Registry
from nextpick_training.gathering.joining import Joined, join
from nextpick_training.gathering.sources import Source

READING_TRIES = 3


def gather(source: Source, store: Store, registry: Registry) -> Material:
    """Archives the store's new events on the way."""
    began = now_micros()
    feed, ledger, users = _read_store(store)
    position = _end(feed)
    names = {stable_hash(user): user for user in users}
    names |= _find_lost_accounts(ledger, names, source, store, registry)
    archive = Archive(registry.place)
    archive.settle(ledger, names, list(ledger.moves))
    events = chain.from_iterable(store.all_events())
    if added := archive.add(events, position, _moved_since(store, position)):
        note(f"Archived {added:,} new live events")

    data, last, edits = source.data, registry.catalogue(), edits_in(feed)
    attributes = {user: each for user, each in users.items() if each is not None}
    matched = 0
    if feed or archive.last_part or attributes or len(last.items) or source.origin:
        since, part = (
            (None, 0)
            if source.origin is None
            else (source.origin.position, source.origin.archive_part)
        )
        joined = join(
            data, since, ledger, names, archive.by_user(after=part), Meaning.of(source.rules), began
        )
        matched = joined.matched
        if matched:
            note(f"Matched {matched:,} live events with exported rows, so each counts once")
        listing = renewed(last, joined.item_ids, source.item_file, edits)
        table = _users(data.users, joined.user_ids, attributes, ledger)
        data = Dataset(
            table,
            listing.items,
            joined.events,
            listing.listed,
            listing.outdated,
            _unconfirmed(joined, listing, Meaning.of(source.rules)),
        )
    origin = Origin(
        position=position, archive_part=archive.last_part, time=began, stand_in=source.stand_in
    )
    rules = with_rating_scale(
        source.rules, data.events, source.facts.get("columns", {}).get("value")
    )
    return Material(data, rules, origin, edits, attributes, ledger, matched)


def _read_store(store: Store) -> tuple[list[Change], Ledger, dict[str, Attributes | None]]:
    """The feed, and the users as they were at its end: again if someone moved in between."""
    feed: list[Change] = []
    for _ in range(READING_TRIES):
        feed = list({each.key: each for each in (*feed, *store.feed(_end(feed)))}.values())
        feed.sort()
        store.finish_moves()
        ledger, users = Ledger(feed), store.all_users()
        known = {None, *map(stable_hash, users)}
        if all(ledger.trace(user, at - 1)[0] in known for at, user, *_ in moves_in(feed)):
            break
    return feed, ledger, users


def _find_lost_accounts(
    ledger: Ledger, names: Mapping[int, str], source: Source, store: Store, registry: Registry
) -> dict[int, str]:
    """Name the accounts that visitors were merged into, if a store that lost data has forgotten."""
    moves = chain.from_iterable(ledger.moves.values())
    owners = {ledger.trace(move.user, move.position - 1)[0] for move in moves}
    lost = {owner for owner in owners if owner is not None and owner not in names}
    if not lost:
        return {}
    id_maps = [source.data.users.ids]
    if (live := registry.live()) is not None:
        with suppress(InputError):
            id_maps.append(Dataset.load(Layout(registry.verified(live)).data).users.ids)
    found = {
        owner: ids.id(row)
        for ids in id_maps
        for owner in lost
        if (row := ids.row_of_hash(owner)) != UNKNOWN
    }
    store.set_attributes(dict.fromkeys(found.values()))
    return found


def _unconfirmed(joined: Joined, listing: Listing, meaning: Meaning) -> list[str]:
    """Give the items that no file names, and that too few users' live events do."""
    log = joined.events
    is_exported = (log.extra("prints") == NO_KEY) | (log.extra("flags") & MATCHED != 0)
    unproven = ~listing.listed[: listing.active]
    unproven[log.items[is_exported]] = False
    # An item that an earlier items file named keeps its attributes.
    for column in listing.items.columns.values():
        unproven &= ~column.present[: listing.active]
    positive = meaning.are_positive(meaning.rules_in(log), log.extra("values"))
    events = unproven[log.items] & positive
    pairs = np.unique(np.column_stack((log.items[events], log.users[events])), axis=0)
    unproven &= np.bincount(pairs[:, 0], minlength=listing.active) < USERS_TO_CONFIRM
    return listing.items.ids.ids(np.flatnonzero(unproven))


def _end(feed: list[Change]) -> int:
    return feed[-1].position if feed else 0


def _moved_since(store: Store, position: int) -> Iterator[int]:
    """Their events may have been met twice, or under the wrong name, while the store was read."""
    for _, user, into, *_ in moves_in(store.feed(position)):
        yield from (user,) if into is None else (user, into)


def _users(
    filed: Table, with_events: list[str], live: Mapping[str, Attributes], ledger: Ledger
) -> Table:
    """Whoever was merged or erased leaves their attributes from files behind."""
    described = [user for user in filed.ids if stable_hash(user) not in ledger.moves]
    filed = filed.aligned_to(IdMap.of(described if filed.columns else []))
    return filed.aligned_to(IdMap.of(dict.fromkeys([*with_events, *filed.ids, *live])))
