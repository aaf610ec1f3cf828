"""Keeping a worker's window of recent votes in step with the store.

The window starts from the version's own events. The votes that the store has taken since are then
read in the order of writing, so every worker comes to hold the same ones.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.events import HOUR, SECOND
from nextpick.live_stats.log_votes import MAX_STARTING_VOTES, recent_snapshot_votes
from nextpick.live_stats.window import MAX_VOTE_AGE, VoteColumns
from nextpick.recommender.state import ServingState
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote, VoteStore
from nextpick.users.identity import IdentityChange, IdentityLog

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
        self._watermark = version.watermark
        self._identity_log = identity_log
        self._position: int | None = None
        self._start_time = now
        until = now + CLOCK_TOLERANCE
        self.window.add(
            recent_snapshot_votes(version.data, state.meanings, version.segments, until)
        )
        changes = [change for own in identity_log.changes_by_user.values() for change in own]
        self.apply_identity_changes(sorted(changes))

    def is_ahead_of(self, now: int) -> bool:
        """Say whether the window was filled while the clock was ahead. It must then be rebuilt."""
        return max(self.window.latest_time, self._start_time) > now + 2 * CLOCK_TOLERANCE

    def read_new_votes(self, store: VoteStore) -> tuple[list[Vote], int]:
        """Return the votes that have not been applied, and the position to pass to `apply`."""
        position = self._position
        if position is None:
            trained_until = min(self._watermark.time, store.now()) - OVERLAP
            position = max(trained_until, store.position_before_latest(MAX_STARTING_VOTES))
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
        """Add live votes. Those that are dated ahead come again once they have been redated."""
        current = [
            vote
            for vote in self._with_current_users(votes)
            if now - MAX_VOTE_AGE < vote.time <= now + CLOCK_TOLERANCE
        ]
        if not current:
            return
        users, item_ids, times = zip(*current, strict=True)
        distinct_ids = list(set(item_ids))
        row_of = dict(zip(distinct_ids, catalogue.ids.rows(distinct_ids).tolist(), strict=True))
        columns = VoteColumns(
            users=np.array(users, np.int64),
            items=np.array([row_of[item] for item in item_ids], np.int32),
            times=np.array(times, np.int64),
            is_live=np.ones(len(current), bool),
            segments=np.zeros(len(current), np.int64),
        )
        order = np.argsort(columns.times, kind="stable")
        self.window.add(columns.take(order[columns.items[order] >= 0]))

    def apply_identity_changes(self, changes: Iterable[IdentityChange]) -> None:
        """Move or erase the votes of users who were merged or erased after training."""
        for change in changes:
            if change.position > self._watermark.position:
                self.window.transfer(change.user_hash, change.merge_target, change.covers_until)

    def _with_current_users(self, votes: Sequence[Vote]) -> Iterable[Vote]:
        """A vote can be read just before the store moves it, and applied after the change is."""
        identity_log = self._identity_log
        for vote in votes:
            if vote.user not in identity_log.changes_by_user:
                yield vote
                continue
            user = identity_log.resolve_user_at_time(vote.user, vote.time)
            if user is not None:
                yield vote._replace(user=user)
