"""The part of a store that counts each item's recent users, for the trending list.

A vote is one user's latest positive event on one item. An item's count is the sum of its votes,
each halved for every half-life that has passed since. A retraction, which comes from a dislike or
a return, takes the place of the user's vote and counts for nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nextpick.data.events import ContextPairs

VOTE_BATCH_SIZE = 1000
"""How many votes or counts one call to the store handles, so that no request waits long for it."""


class Vote(NamedTuple):
    """One user's latest positive event on one item, or a later event that took it back."""

    user: int
    """The `stable_hash` of the user's ID."""
    item: str
    time: int
    is_retraction: bool = False
    context: ContextPairs = ()

    def replaces(self, other: "Vote") -> bool:
        """Say whether it is later than another of its user and item. A retraction wins a tie."""
        return (self.time, self.is_retraction) > (other.time, other.is_retraction)


class VotePage(NamedTuple):
    """Some votes in the order in which they were written."""

    votes: list[Vote]
    position: int
    """Where to read on from. A position is about the store's time of writing, in microseconds."""


class VoteCount(NamedTuple):
    """The time-decayed sum of one item's votes."""

    position: int
    """Orders the counts by their last change. It grows with each change to any count."""
    item: str
    total: float
    """The sum of the item's votes, decayed to `time`."""
    time: int
    voters: int


class VoteStore(ABC):
    """Stores votes, and keeps each item's count in step with them. Writes are safe to repeat."""

    @abstractmethod
    def now(self) -> int:
        """Return the time by the store's own clock, in microseconds."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Return whether the stored events have been counted. Format 1 kept no votes."""

    @abstractmethod
    def mark_complete(self) -> None:
        """Record that the stored events have been counted."""

    @abstractmethod
    def drop_empty_counts(self) -> None:
        """Forget the items that have no voters left."""

    @abstractmethod
    def get_by_user(self, user: int) -> list[Vote]:
        """Return all the votes of the user with this hash."""

    @abstractmethod
    def iter_batches(self) -> Iterator[list[Vote]]:
        """Yield all votes in batches. The caller may add and remove votes meanwhile."""

    @abstractmethod
    def read_page(self, after: int) -> VotePage:
        """Return up to VOTE_BATCH_SIZE votes that were written after a position."""

    @abstractmethod
    def read_last_page(self, after: int, until: int) -> VotePage:
        """Return the last VOTE_BATCH_SIZE votes between two positions, for reading backwards.

        The page's position is the `until` of the page before it.
        """

    @abstractmethod
    def latest_position(self) -> int:
        """Return the position of the vote that was written last, or else 0."""

    @abstractmethod
    def _read_count_batch(self, after: int) -> list[VoteCount]:
        """Return up to VOTE_BATCH_SIZE counts that follow a position, in order."""

    @abstractmethod
    def _add_batch(self, votes: Sequence[Vote]) -> None:
        """Do the work of `add` for one batch, atomically. No two votes share a user and item."""

    @abstractmethod
    def _remove_batch(self, votes: Sequence[Vote]) -> None:
        """Do the work of `remove` for one batch, atomically."""

    def counts(self, after: int = 0) -> list[VoteCount]:
        """Return the counts that have changed since a position, the latest change last."""
        batch = self._read_count_batch(after)
        counts = list(batch)
        while len(batch) == VOTE_BATCH_SIZE:
            batch = self._read_count_batch(batch[-1].position)
            counts.extend(batch)
        return counts

    def add(self, votes: Sequence[Vote]) -> None:
        """Store each vote, unless its user has a later one on that item."""
        latest = latest_votes(votes)
        for start in range(0, len(latest), VOTE_BATCH_SIZE):
            self._add_batch(latest[start : start + VOTE_BATCH_SIZE])

    def remove(self, votes: Sequence[Vote]) -> None:
        """Remove each vote, unless a later one has replaced it."""
        for start in range(0, len(votes), VOTE_BATCH_SIZE):
            self._remove_batch(votes[start : start + VOTE_BATCH_SIZE])

    def transfer(self, votes: Sequence[Vote], into: int | None) -> None:
        """Give stored votes to another user, or erase them if `into` is None."""
        if into is not None:
            self.add([vote._replace(user=into) for vote in votes])
        self.remove(votes)

    def clamp_future_votes(self, items: Collection[str], now: int) -> None:
        """Recount these items, after changing the time of any vote from the future to `now`.

        Such a vote has decayed the item's other votes to nothing, so the count cannot be corrected
        by a subtraction.
        """
        votes = [vote for batch in self.iter_batches() for vote in batch if vote.item in items]
        self.remove(votes)
        self.add([vote._replace(time=min(vote.time, now)) for vote in votes])


def latest_votes(votes: Iterable[Vote]) -> list[Vote]:
    """Return each user's latest vote on each item, in the order given."""
    latest: dict[tuple[int, str], Vote] = {}
    for vote in votes:
        key = vote.user, vote.item
        if key in latest:
            if not vote.replaces(latest[key]):
                continue
            del latest[key]
        latest[key] = vote
    return list(latest.values())


def parse_votes(rows: Iterable[list[Any]]) -> list[Vote]:
    """Build votes from their fields as JSON gives them back, where no context may be null."""
    return [
        Vote(user, item, time, bool(is_retraction), tuple(map(tuple, context)) if context else ())
        for user, item, time, is_retraction, context in rows
    ]
