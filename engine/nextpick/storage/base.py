"""What every store does."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from nextpick.data.events import now_micros
from nextpick.data.ids import stable_hash
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.storage.votes import VoteStore

STORE_BATCH_SIZE = 2000
"""How many entries one call of a long job handles, so that requests never wait long for it."""

ITEM_KEY_PREFIX, IDENTITY_KEY_PREFIX = "item:", "ledger:"
GENERATED_ID_PREFIX = "nextpick-"
"""How the ID begins that an event is given if it comes without one."""

Attributes = Mapping[str, Any]


class Event(NamedTuple):
    user: str
    id: str
    """The permanent key. A user's own are distinct, but a merge can bring in an equal one."""
    item: str
    time: int
    type: str | None = None
    value: float | None = None
    dwell: float | None = None
    request_id: str | None = None

    @property
    def fingerprint(self) -> int:
        """Tells a user's events apart, and survives a merge."""
        return stable_hash(f"{self.time} {len(self.id)} {self.id}{self.item}")


class StoredUser(NamedTuple):
    events: Sequence[Event] = ()
    """Oldest first, and equal times in the order of arrival."""
    attributes: Attributes | None = None


class FeedEntry(NamedTuple):
    """The latest body under one key of the feed: an item's edits, or a merge or erasure."""

    position: int
    """The store's time in microseconds, raised if need be so that positions only grow."""
    key: str
    body: str


class StoreStamp(NamedTuple):
    """Tells a store from an empty one in its place, and from itself before a restore."""

    identity: str
    restores: int


ReadCursor = tuple[Any, ...]
"""How far a user has been read. Only the store that gave it knows what it means."""


class UserReadResult(NamedTuple):
    events: Sequence[Event]
    attributes: Attributes | None
    cursor: ReadCursor
    is_incremental: bool = False
    """Whether the events are only those that follow the ones read before."""


class Store(ABC):
    """Safe to use from several threads and processes. Trouble raises StoreUnavailableError."""

    votes: VoteStore

    def __init__(self, timeouts: StoreTimeouts) -> None:
        self.breaker = CircuitBreaker(timeouts)

    @abstractmethod
    def check(self) -> None:
        """Make sure that the store answers, and is of a format that this release reads."""

    @abstractmethod
    def stamp(self) -> StoreStamp: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def add_events(self, events: Sequence[Event]) -> list[Event]:
        """Keep those whose ID is new for their user, and return those very objects."""

    @abstractmethod
    def read_users(
        self, wanted: Sequence[tuple[str, ReadCursor | None]], limit: int | None = None
    ) -> list[UserReadResult]:
        """Each user's newest events and attributes, all in one round trip.

        A reading continues from its mark if the user has only gained later events since. The
        removal of events that every version holds may go unnoticed.
        """

    @abstractmethod
    def set_attributes(self, users: Mapping[str, Attributes | None]) -> None:
        """None only notes a user, as a merge into them does."""

    @abstractmethod
    def move_user(
        self, user: str, into: str | None, with_attributes: bool = True, covers_until: int = 0
    ) -> None:
        """Record a merge in the feed and make it. Moving a user into None erases them.

        An event is left behind if `into` has its ID and item, and so are attributes if it has any.
        The move covers the user's exported rows up to now, or up to a later `covers_until`.
        """

    @abstractmethod
    def finish_moves(self, older_than: float = 0.0) -> None:
        """Complete the merges and erasures that were recorded this many seconds ago or more."""

    @abstractmethod
    def purge_erased(self) -> None:
        """Remove from the store's files in the home what erasures have left there."""

    @abstractmethod
    def all_events(self) -> Iterator[list[Event]]:
        """In batches. A user's events of one time come in the order of their arrival."""

    @abstractmethod
    def all_users(self) -> dict[str, Attributes | None]:
        """Those who have attributes, or were merged into."""

    @abstractmethod
    def remove_events(self, events: Sequence[Event]) -> None: ...

    @abstractmethod
    def read_feed_page(self, after: int) -> list[FeedEntry]:
        """The next PAGE entries of the feed."""

    @abstractmethod
    def read_feed_entries(self, keys: Sequence[str]) -> dict[str, FeedEntry]: ...

    @abstractmethod
    def write_feed_entries(self, changes: Sequence[FeedEntry]) -> bool:
        """Write all, or none if a key has moved from the position given (0 for a new key)."""

    @abstractmethod
    def restore_events(self, events: Sequence[Event]) -> None:
        """Take another store's, even those to which a merge has given one user and ID."""

    @abstractmethod
    def restore_feed_entries(self, changes: Sequence[FeedEntry]) -> None:
        """Take entries at their own positions, which versions and the archive refer to.

        An entry is passed over if the store has one as late under its key. Taking any changes the
        stamp, since workers may have read past those positions.
        """

    def read_user(self, user: str, limit: int | None = None) -> StoredUser:
        (reading,) = self.read_users([(user, None)], limit)
        return StoredUser(reading.events, reading.attributes)

    def read_feed(self, after: int = 0) -> Iterator[FeedEntry]:
        while page := self.read_feed_page(after):
            yield from page
            after = page[-1].position


def move_votes(votes: VoteStore, user: str, into: str | None) -> None:
    votes.move(stable_hash(user), None if into is None else stable_hash(into))


def encode_identity_change(user: str, into: str | None, covers_until: int = 0) -> tuple[str, str]:
    """A key and a body. They hold hashes only, so that an erased ID is nowhere in the feed."""
    now = now_micros()
    heir = None if into is None else stable_hash(into)
    body = [stable_hash(user), heir, now, max(now, covers_until)]
    return IDENTITY_KEY_PREFIX + secrets.token_hex(8), orjson.dumps(body).decode()
