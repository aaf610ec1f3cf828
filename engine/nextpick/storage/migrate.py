"""Copying one store to another of any kind."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from nextpick.errors import InputError, NextpickError, StoreUnavailableError
from nextpick.storage.base import STORE_BATCH_SIZE, Attributes, FeedEntry, Store

Entry = TypeVar("Entry")
RETRY_HINT = "The copy is incomplete: keep using the old store, and copy again into an empty one."


class StoreContents(NamedTuple):
    """A summary of what a store contains, by which a copy is compared with its original."""

    feed_entries: list[FeedEntry]
    users: dict[str, Attributes | None]
    event_count: int
    digest: int
    """The sum of the events' hashes, which does not depend on their order."""

    @classmethod
    def from_store(cls, store: Store) -> "StoreContents":
        event_count = 0
        digest = 0
        for event in chain.from_iterable(store.all_events()):
            event_count += 1
            digest += hash(event)
        return cls(list(store.read_feed()), store.all_users(), event_count, digest)


def migrate_store(source: Store, target: Store) -> StoreContents:
    """Copy a store into an empty one, verify the copy, and return a summary of it.

    Nothing may write to either store meanwhile. Impressions are not copied.
    """
    if not _is_empty(target):
        raise InputError("The store that --to names is in use. Give it an empty one.")
    if _is_empty(source):
        raise InputError("There is nothing to copy. Check that --home or --store is the old one.")
    source.finish_identity_changes()
    try:
        _copy_contents(source, target)
        copied = StoreContents.from_store(target)
        original = StoreContents.from_store(source)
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


def _copy_contents(source: Store, target: Store) -> None:
    for entries in _batches(list(source.read_feed())):
        target.restore_feed_entries(entries)
    for users in _batches(list(source.all_users().items())):
        target.set_attributes(dict(users))
    for source_batch in source.all_events():
        for events in _batches(source_batch):
            target.restore_events(events)
    # Workers start from the votes that were written last, so the order of writing is kept.
    page = source.votes.read_page(after=0)
    while page.votes:
        target.votes.add(page.votes)
        page = source.votes.read_page(page.position)


def _batches(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    for start in range(0, len(entries), STORE_BATCH_SIZE):
        yield entries[start : start + STORE_BATCH_SIZE]
