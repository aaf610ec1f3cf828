"""The part of a store that counts how many people have had each item.

A vote is one user's latest positive event on one item. An item's count is the sum of its votes,
each halved for every half-life that has passed since.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

VOTE_BATCH_SIZE = 1000
"""How many votes or counts one call to the store handles, so that no request waits long for it."""


class Vote(NamedTuple):
    user: int
    """The `stable_hash` of their ID."""
    item: str
    time: int


class VoteCount(NamedTuple):
    position: int
    """It grows with each change to any count."""
    item: str
    total: float
    """The sum of the item's votes, faded to `time`."""
    time: int
    voters: int


class VoteStore(ABC):
    """Keeps each vote, and each item's count in step with them. Any write is safe to repeat."""

    @abstractmethod
    def now(self) -> int:
        """Give the time by the store's own clock."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Say whether the store's events have been counted. Format 1 kept events without votes."""

    @abstractmethod
    def mark_complete(self) -> None: ...

    @abstractmethod
    def drop_empty_counts(self) -> None:
        """Forget the items that have no voters left."""

    @abstractmethod
    def get_by_user(self, user: int) -> list[Vote]: ...

    @abstractmethod
    def iter_batches(self) -> Iterator[list[Vote]]:
        """Give all votes. The caller may add and remove votes meanwhile."""

    @abstractmethod
    def _count_batch(self, after: int) -> list[VoteCount]: ...

    @abstractmethod
    def _add_batch(self, votes: Sequence[Vote]) -> None: ...

    @abstractmethod
    def _remove_batch(self, votes: Sequence[Vote]) -> None: ...

    def counts(self, after: int = 0) -> list[VoteCount]:
        """Give the counts that have changed since a position, the latest change last."""
        counts = batch = self._count_batch(after)
        while len(batch) == VOTE_BATCH_SIZE:
            batch = self._count_batch(batch[-1].position)
            counts = counts + batch
        return counts

    def add(self, votes: Sequence[Vote]) -> None:
        """Keep each vote, unless its user has a later one on that item."""
        for start in range(0, len(votes), VOTE_BATCH_SIZE):
            self._add_batch(votes[start : start + VOTE_BATCH_SIZE])

    def remove(self, votes: Sequence[Vote]) -> None:
        """Remove each vote, unless a later one has replaced it."""
        for start in range(0, len(votes), VOTE_BATCH_SIZE):
            self._remove_batch(votes[start : start + VOTE_BATCH_SIZE])

    def move(self, user: int, into: int | None, until: float = float("inf")) -> None:
        """Give a user's votes up to a time to another user, or erase them if that is None."""
        votes = [vote for vote in self.get_by_user(user) if vote.time <= until]
        if into is not None:
            self.add([vote._replace(user=into) for vote in votes])
        self.remove(votes)

    def clamp_future_votes(self, items: Collection[str], now: int) -> None:
        """Count these items afresh, with any votes that are dated after `now` dated `now`.

        A vote from the future has faded all the item's others to nothing, so no sum can mend it.
        """
        votes = [vote for batch in self.iter_batches() for vote in batch if vote.item in items]
        self.remove(votes)
        self.add([vote._replace(time=min(vote.time, now)) for vote in votes])
