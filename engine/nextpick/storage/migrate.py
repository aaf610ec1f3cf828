"""Copying one store to another of any kind."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from nextpick.errors import InputError, NextpickError, StoreUnavailableError
from nextpick.storage.base import STORE_BATCH_SIZE, Attributes, FeedEntry, Store

Entry = TypeVar("Entry")
RETRY_HINT = "The copy is incomplete: keep using the old store, and copy again into an empty one."


class StoreContents(NamedTuple):
    changes: list[FeedEntry]
    users: dict[str, Attributes | None]
    event_count: int
    digest: int
    """Of the events, in whatever order."""

    @classmethod
    def from_store(cls, store: Store) -> "StoreContents":
        events = digest = 0
        for event in chain.from_iterable(store.all_events()):
            events, digest = events + 1, digest + hash(event)
        return cls(list(store.read_feed()), store.all_users(), events, digest)


def migrate_store(source: Store, target: Store) -> StoreContents:
    if not _is_empty(target):
        raise InputError("The store that --to names is in use. Give it an empty one.")
    if _is_empty(source):
        raise InputError("There is nothing to copy. Check that --home or --store is the old one.")
    source.finish_moves()
    try:
        _fill(target, source)
        copied, original = StoreContents.from_store(target), StoreContents.from_store(source)
    except StoreUnavailableError as error:
        raise StoreUnavailableError(f"{error} Check --to as well. {RETRY_HINT}") from error
    if copied != original:
        raise NextpickError(
            f"A store changed meanwhile. Stop all that writes to either. {RETRY_HINT}"
        )
    return copied


def _is_empty(store: Store) -> bool:
    return not (
        store.read_feed_page(0)
        or store.votes.counts()
        or any(store.all_events())
        or store.all_users()
    )


def _fill(target: Store, source: Store) -> None:
    for changes in _pages(list(source.read_feed())):
        target.restore_feed_entries(changes)
    for users in _pages(list(source.all_users().items())):
        target.set_attributes(dict(users))
    for events in chain.from_iterable(map(_pages, source.all_events())):
        target.restore_events(events)
    for votes in source.votes.iter_batches():
        target.votes.add(votes)


def _pages(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    return (
        entries[start : start + STORE_BATCH_SIZE]
        for start in range(0, len(entries), STORE_BATCH_SIZE)
    )
