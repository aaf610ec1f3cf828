"""Keeping a worker's window of recent votes in step with the store.

The window starts from the version's own events. The votes that the store has taken since are then
read in the order of writing, so every worker comes to hold the same ones.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.events import HOUR, SECOND
from nextpick.live_stats.log_votes import MAX_STARTING_VOTES, fill_from_snapshot
from nextpick.live_stats.window import MAX_KEPT_PER_USER, MAX_VOTE_AGE, VoteColumns
from nextpick.recommender.state import ServingState
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote, VoteStore
from nextpick.users.identity import IdentityLog
from nextpick.users.identity_table import IdentityChange

CLOCK_TOLERANCE = 300 * SECOND
"""A vote or a count that is dated further ahead than this comes from a wrong clock."""

OVERLAP = HOUR
"""Reading starts this long before training read the store, in case the two clocks differ."""


class WindowSync:
    """Fills one version's `VoteWindow`, and applies the store's new votes, merges and erasures."""

    def __init__(self, state: ServingState, identity_log: IdentityLog, now: int) -> None:
        """`identity_log` has the changes that have been read so far, and grows as more are."""
        version = state.version
        self.window = version.new_vote_window()
        self._segments = version.segments
        self._watermark = version.watermark
        self._identity_log = identity_log
        self._position: int | None = None
        self._start_time = now
        until = now + CLOCK_TOLERANCE
        products = state.catalogue.products
        rows = None if products is None else products.representatives
        fill_from_snapshot(self.window, version.data, state.meanings, version.segments, until, rows)
        self.apply_identity_changes(identity_log.changes_after(self._watermark.position))

    def is_ahead_of(self, now: int) -> bool:
        """Say whether the window was filled while the clock was ahead. It must then be rebuilt."""
        return max(self.window.latest_time, self._start_time) > now + 2 * CLOCK_TOLERANCE

    def read_new_votes(self, store: VoteStore) -> tuple[list[Vote], int]:
        """Return the votes that have not been applied, and the position to pass to `apply`."""
        position = self._position
        if position is None:
            trained_until = min(self._watermark.time, store.now()) - OVERLAP
            position = max(trained_until, store.latest_position())
            return _read_starting_votes(store, after=trained_until, until=position), position
        votes: list[Vote] = []
        while True:
            page = store.read_page(position)
            votes += page.votes
            position = page.position
            if len(page.votes) < VOTE_BATCH_SIZE or len(votes) >= MAX_STARTING_VOTES:
                return votes, position

    def apply(self, votes: Sequence[Vote], position: int, catalogue: Catalogue, now: int) -> None:
        """Add the result of `read_new_votes`, once the catalogue has the items that it names."""
        self.add(votes, catalogue, now)
        self._position = position

    def add(self, votes: Sequence[Vote], catalogue: Catalogue, now: int) -> None:
        """Apply live votes and retractions. Those dated ahead come again once they are redated."""
        current = [
            vote
            for vote in self._with_current_users(votes)
            if now - MAX_VOTE_AGE < vote.time <= now + CLOCK_TOLERANCE
        ]
        if not current:
            return
        users, item_ids, times, retractions, contexts = zip(*current, strict=True)
        distinct_ids = list(set(item_ids))
        rows = catalogue.representatives(catalogue.ids.rows(distinct_ids))
        row_of = dict(zip(distinct_ids, rows.tolist(), strict=True))
        bits_of = {context: self._segments.bits(context) for context in set(contexts)}
        columns = VoteColumns(
            users=np.array(users, np.int64),
            items=np.array([row_of[item] for item in item_ids], np.int32),
            times=np.array(times, np.int64),
            is_live=np.ones(len(current), bool),
            segments=np.array([bits_of[context] for context in contexts], np.int64),
        )
        order = np.argsort(columns.times, kind="stable")
        order = order[columns.items[order] >= 0]
        is_retraction = np.array(retractions)[order]
        self.window.add(columns.take(order[~is_retraction]))
        if any(retractions):
            self.window.retract(columns.take(order[is_retraction]))

    def apply_identity_changes(self, changes: Iterable[IdentityChange]) -> None:
        """Move or erase the votes of users who were merged or erased after training."""
        for change in changes:
            if change.position > self._watermark.position:
                self.window.transfer(change.user_hash, change.merge_target, change.covers_until)

    def _with_current_users(self, votes: Sequence[Vote]) -> Iterable[Vote]:
        """A vote can be read just before the store moves it, and applied after the change is."""
        identity_log = self._identity_log
        if not identity_log.last_position:
            yield from votes
            return
        are_changed = identity_log.are_changed(np.array([vote.user for vote in votes], np.int64))
        for vote, is_changed in zip(votes, are_changed.tolist(), strict=True):
            if not is_changed:
                yield vote
                continue
            user = identity_log.resolve_voter(vote.user, vote.time)
            if user is not None:
                yield vote._replace(user=user)


def _read_starting_votes(store: VoteStore, after: int, until: int) -> list[Vote]:
    """Return the latest votes between two positions that a window has room for, oldest first.

    If there are too many, each user's earliest go first, as they do in a window that is full.
    """
    latest_first = _read_backwards(store, after, until)
    votes = list(islice(latest_first, MAX_STARTING_VOTES + 1))
    if len(votes) > MAX_STARTING_VOTES:
        kept = _within_user_limit(chain(votes, latest_first))
        votes = list(islice(kept, MAX_STARTING_VOTES))
    return votes[::-1]


def _read_backwards(store: VoteStore, after: int, until: int) -> Iterator[Vote]:
    while until > after:
        page = store.read_last_page(after, until)
        yield from reversed(page.votes)
        until = page.position


def _within_user_limit(votes: Iterable[Vote]) -> Iterator[Vote]:
    counts = Counter[int]()
    for vote in votes:
        counts[vote.user] += 1
        if counts[vote.user] <= MAX_KEPT_PER_USER:
            yield vote
