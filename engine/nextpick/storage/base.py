"""The interface that every store implements, and the records that pass through it.

A store holds the live data that arrives between training runs:

- each user's events and attributes;
- the feed, an ordered log of item edits and identity changes that every worker follows. An
  identity change is a merge of one user into another, or the erasure of a user;
- the votes from which trending items are counted (see `nextpick.storage.votes`).
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from nextpick.data.events import ContextPairs, now_micros
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.storage.votes import VoteStore

STORE_BATCH_SIZE = 2000
"""How many entries one call of a long job handles, so that requests never wait long for it."""

ITEM_KEY_PREFIX = "item:"
"""Starts the key of a feed entry that holds one item's edits."""

IDENTITY_KEY_PREFIX = "ledger:"
"""Starts the key of a feed entry that holds one identity change (a merge or an erasure).

`ledger` is the stored word for what the code calls the identity log.
"""

GENERATED_ID_PREFIX = "nextpick-"
"""Starts the ID that an event is given if it arrives without one."""

PUBLIC_ID_PREFIX = "nextpick-public:"
"""Starts the ID of an event that a web page sent with the public key."""

Attributes = Mapping[str, Any]

ReadCursor = tuple[Any, ...]
"""How far a user's events have been read. Only the store that returned it can interpret it."""


class Event(NamedTuple):
    """One live interaction of a user with an item."""

    user: str
    id: str
    """The permanent key. A user's IDs are distinct, except that a merge can bring in a repeat."""
    item: str
    time: int
    """In microseconds since the epoch."""
    type: str | None = None
    value: float | None = None
    dwell: float | None = None
    request_id: str | None = None
    context: ContextPairs = ()
    """As `context_pairs` spells it. It is no part of the fingerprint."""

    @property
    def is_public(self) -> bool:
        """Whether it came with the public key, so that anyone may have made it up."""
        return self.id.startswith(PUBLIC_ID_PREFIX)

    @property
    def fingerprint(self) -> int:
        """A hash that tells a user's events apart. It omits the user, so it survives a merge."""
        return stable_hash(f"{self.time} {len(self.id)} {self.id}{self.item}")


CONTEXT_INDEX = Event._fields.index("context")
"""The context is an event's last field. Format 1 stored only the fields before it."""


class StoredUser(NamedTuple):
    """The events and attributes that the store has for one user."""

    events: Sequence[Event] = ()
    """Oldest first. Events with equal times are in the order of their arrival."""
    attributes: Attributes | None = None


class UserReadResult(NamedTuple):
    """One user's events and attributes, with the cursor from which the next read can continue."""

    events: Sequence[Event]
    attributes: Attributes | None
    cursor: ReadCursor
    is_incremental: bool = False
    """Whether `events` has only those that follow the ones read before."""


class FeedEntry(NamedTuple):
    """The latest body under one key of the feed: an item's edits, or a merge or erasure."""

    position: int
    """The store's time in microseconds, raised where necessary so that positions only grow."""
    key: str
    body: str


class StoreStamp(NamedTuple):
    """Identifies a store, so that a worker notices when it has been replaced or restored."""

    identity: str
    """Random, so an empty store at the same address has a different one."""
    restores: int
    """Grows whenever feed entries are restored."""


class PartialWriteError(StoreUnavailableError):
    """The events of some users cannot be acknowledged, while those of any others can."""

    def __init__(
        self, added: list[Event], errors_by_user: Mapping[str, StoreUnavailableError]
    ) -> None:
        super().__init__(*next(iter(errors_by_user.values())).args)
        self.added = added
        """The new events that the store has now, whether or not they can be acknowledged."""
        self.errors_by_user = errors_by_user


class Store(ABC):
    """The storage of live events, user attributes, the feed and votes.

    It is safe to use from several threads and processes. Any failure to reach it raises
    StoreUnavailableError.
    """

    votes: VoteStore
    concurrent_reads = 8
    """How many threads may usefully read for requests at the same time."""

    def __init__(self, timeouts: StoreTimeouts) -> None:
        self.breaker = CircuitBreaker(timeouts)

    @abstractmethod
    def check(self) -> None:
        """Make sure that the store answers, and is of a format that this release reads."""

    @abstractmethod
    def stamp(self) -> StoreStamp:
        """Return the store's identity and its count of restores."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def add_events(self, events: Sequence[Event]) -> list[Event]:
        """Store the events whose ID is new for their user, and return those same objects.

        It raises PartialWriteError if the store answers, but not for all of the users.
        """

    @abstractmethod
    def read_users(
        self, users_and_cursors: Sequence[tuple[str, ReadCursor | None]], limit: int | None = None
    ) -> list[UserReadResult]:
        """Read the attributes and the newest `limit` events of several users in one round trip.

        Each user comes with the cursor of an earlier read, or None. The read continues from that
        cursor if the user has only gained later events since. Such a read may not notice the
        removal of events that every model version contains.
        """

    @abstractmethod
    def set_attributes(self, users: Mapping[str, Attributes | None]) -> None:
        """Replace users' attributes. None only registers the user, as a merge into them does."""

    @abstractmethod
    def merge_or_erase_user(
        self, user: str, into: str | None, with_attributes: bool = True, covers_until: int = 0
    ) -> None:
        """Merge a user into another, or erase them if `into` is None, and record it in the feed.

        A merge drops an event if `into` has one with the same ID and item, and drops the
        attributes if `into` has any. The change also applies to the user's rows in exported logs
        that are dated up to now, or up to `covers_until` if that is later.
        """

    @abstractmethod
    def finish_identity_changes(self, older_than: float = 0.0) -> None:
        """Complete interrupted merges and erasures, if one is at least `older_than` seconds old."""

    @abstractmethod
    def purge_erased(self) -> None:
        """Remove any traces of erased users from the store's files in the home."""

    @abstractmethod
    def all_events(self) -> Iterator[list[Event]]:
        """Yield all events in batches. A user's events with equal times are in arrival order."""

    @abstractmethod
    def all_users(self) -> dict[str, Attributes | None]:
        """Return the users who have attributes or were the target of a merge."""

    @abstractmethod
    def remove_events(self, events: Sequence[Event]) -> None:
        """Delete the stored events that have the same user, ID, item and time as these."""

    @abstractmethod
    def read_feed_page(self, after: int) -> list[FeedEntry]:
        """Return up to STORE_BATCH_SIZE feed entries that follow a position, in order."""

    @abstractmethod
    def read_feed_entries(self, keys: Sequence[str]) -> dict[str, FeedEntry]:
        """Return the feed's entries under these keys. Keys that have none are left out."""

    @abstractmethod
    def write_feed_entries(self, entries: Sequence[FeedEntry]) -> bool:
        """Write entries at the end of the feed with compare-and-set, and return whether it worked.

        Each entry carries the position at which its key is expected to be, or 0 for a new key. If
        any key is at another position, nothing is written.
        """

    @abstractmethod
    def restore_events(self, events: Sequence[Event]) -> None:
        """Store events from another store, even those that share a user and an ID after a merge."""

    @abstractmethod
    def restore_feed_entries(self, entries: Sequence[FeedEntry]) -> None:
        """Store entries at their original positions, which versions and the archive refer to.

        An entry is skipped if the store has one at least as recent under its key. Storing any
        entry changes the stamp, since workers may already have read past its position.
        """

    def count_missing_replicas(self) -> int:
        """Return how many of the store's servers have had a replica, and now have none."""
        return 0

    def read_user(self, user: str, limit: int | None = None) -> StoredUser:
        """Read one user's attributes and newest `limit` events."""
        (result,) = self.read_users([(user, None)], limit)
        return StoredUser(result.events, result.attributes)

    def read_feed(self, after: int = 0) -> Iterator[FeedEntry]:
        """Yield every feed entry that follows a position, in order."""
        while page := self.read_feed_page(after):
            yield from page
            after = page[-1].position


def transfer_votes(votes: VoteStore, user: str, into: str | None) -> None:
    """Give a user's votes to the target of a merge, or erase them if `into` is None."""
    target_hash = None if into is None else stable_hash(into)
    votes.transfer(votes.get_by_user(stable_hash(user)), target_hash)


def encode_identity_change(user: str, into: str | None, covers_until: int = 0) -> tuple[str, str]:
    """Return the key and the body of the feed entry for a merge or an erasure.

    Users appear only as hashes, so that an erased ID is nowhere in the feed.
    `nextpick.users.identity.parse_identity_changes` reads the entry back.
    """
    now = now_micros()
    target_hash = None if into is None else stable_hash(into)
    body = [stable_hash(user), target_hash, now, max(now, covers_until)]
    key = IDENTITY_KEY_PREFIX + secrets.token_hex(8)
    return key, orjson.dumps(body).decode()
