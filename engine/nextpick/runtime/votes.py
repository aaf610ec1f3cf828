"""Turning live events into votes, for `trending` and for confirming unknown items.

A vote is one user's latest positive event on one item. An item that only live events name is
unconfirmed, and is not recommended to others, until enough users have voted for it.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import Rows
from nextpick.data.events import SECOND
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.recall.context import TREND_HALF_LIVES
from nextpick.recommender.state import ServingState
from nextpick.storage.base import Event, Store
from nextpick.storage.votes import Vote
from nextpick.users.identity_table import IdentityChange
from nextpick.util.instrumentation import record_count

WAIT_PER_VOTE = SECOND // 500
MAX_VOTE_WAIT = 3 * SECOND // 10
"""A larger batch waits longer, up to this. With two polls, all workers have it within a second."""

MAX_RECENT_VOTES = 100_000
RECENT_VOTE_SECONDS = 15
"""Within this time of writing a vote, a worker has heard of any merge or erasure before it."""

log = logging.getLogger("nextpick")


class RecentVotes:
    """The items on which each user has lately voted through this worker.

    They are kept in two generations, and the older is forgotten whole when the newer is full or
    old. That costs much less for each vote than giving each an expiry.
    """

    def __init__(self) -> None:
        self._older: dict[int, list[str]] = {}
        self._newer = defaultdict[int, list[str]](list)
        self._newer_count = 0
        self._newer_since = time.monotonic()

    def add(self, votes: Sequence[Vote]) -> None:
        now = time.monotonic()
        if self._newer_count >= MAX_RECENT_VOTES or now - self._newer_since > RECENT_VOTE_SECONDS:
            self._older = self._newer
            self._newer = defaultdict(list)
            self._newer_count = 0
            self._newer_since = now
        self._newer_count += len(votes)
        for vote in votes:
            self._newer[vote.user].append(vote.item)

    def transfer(self, user: int, into: int | None) -> set[str]:
        """Return a user's items, and note them for the user whom they were merged into."""
        items = {*self._older.get(user, ()), *self._newer.get(user, ())}
        if items and into is not None:
            self._newer[into] += items
        return items


class VoteWriter:
    """Collects a worker's votes and writes them to the store in batches.

    A crash loses the votes that are pending, but no event.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending_lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._pending: list[Vote] = []
        self._pending_since = 0
        self._recent_votes = RecentVotes()
        self._changes_to_repeat: list[tuple[IdentityChange, set[str]]] = []

    def add(self, state: ServingState, events: Sequence[Event], now: int) -> list[Vote]:
        """Queue the events' votes, and return them. One for an unconfirmed item is written now."""
        self.flush_if_due(now)
        votes = []
        urgent = []
        with self._pending_lock:
            if not self._pending:
                self._pending_since = now
            for vote, is_confirmed in _votes_in(state, events, now):
                votes.append(vote)
                if is_confirmed:
                    self._pending.append(vote)
                else:
                    urgent.append(vote)
            self._recent_votes.add(votes)
        record_count("unknown_items", "event", sum(not vote.is_retraction for vote in urgent))
        self._write(urgent)
        return votes

    def flush_if_due(self, now: int) -> None:
        """Write the pending votes if they have waited long enough."""
        waited = abs(now - self._pending_since)  # The clock may have been set back.
        wait_limit = min(WAIT_PER_VOTE * len(self._pending), MAX_VOTE_WAIT)
        if waited >= wait_limit:
            self.flush()

    def flush(self) -> None:
        """Write all pending votes now."""
        with self._flush_lock:
            with self._pending_lock:
                votes = self._pending
                self._pending = []
            self._write(votes)

    def apply_identity_changes(self, changes: Iterable[IdentityChange]) -> None:
        """Repeat merges and erasures for the votes that were pending here at the time.

        The user's other votes are left alone, since a later merge may have brought them. If the
        store fails, the next call goes on with what is left.
        """
        for change in changes:
            with self._pending_lock:
                items = self._recent_votes.transfer(change.user_hash, change.merge_target)
            if items:
                self._changes_to_repeat.append((change, items))
        while self._changes_to_repeat:
            change, items = self._changes_to_repeat[0]
            self.flush()
            stored = self._store.votes.get_by_user(change.user_hash)
            late = [vote for vote in stored if vote.item in items and vote.time <= change.time]
            self._store.votes.transfer(late, change.merge_target)
            del self._changes_to_repeat[0]

    def _write(self, votes: Sequence[Vote]) -> None:
        try:
            self._store.votes.add(votes)
        except StoreUnavailableError as error:
            log.warning("Events were stored, but not counted for other workers. %s", error)


def backfill_votes(store: Store, state: ServingState, now: int) -> None:
    """Add the votes of all stored events, if the store has none yet, as in store format 1."""
    if store.votes.is_complete():
        return
    for events in store.all_events():
        store.votes.add([vote for vote, _ in _votes_in(state, events, now)])
    store.votes.mark_complete()


def _votes_in(
    state: ServingState, events: Sequence[Event], now: int
) -> Iterator[tuple[Vote, bool]]:
    """Yield the events' votes and retractions, each with whether its item is confirmed."""
    rules = state.meanings.rule_indices(event.type for event in events)
    values = np.array([event.value for event in events], np.float64)
    weights = state.meanings.weigh(np.arange(len(events)), rules, values).weights
    retractions = state.meanings.are_retractions(rules, values)
    item_rows = state.catalogue.ids.rows(event.item for event in events)
    confirmed = state.catalogue.are_confirmed(item_rows)
    faded_before = now - TREND_HALF_LIVES * state.trend_half_life
    items = _voted_items(state.catalogue, events, item_rows)
    for event, item, weight, is_retraction, is_confirmed in zip(
        events, items, weights.tolist(), retractions.tolist(), confirmed.tolist(), strict=True
    ):
        # An old vote adds nothing to `trending`, but it still helps to confirm an item.
        if is_retraction or (weight and (event.time > faded_before or not is_confirmed)):
            # A time in the future counts as now, or its item would trend until then.
            vote_time = min(event.time, now)
            user = stable_hash(event.user)
            yield Vote(user, item, vote_time, is_retraction, event.context), is_confirmed


def _voted_items(catalogue: Catalogue, events: Sequence[Event], rows: Rows) -> list[str]:
    """Return the ID for which each event votes. For a product variant it is the representative's.

    A visitor who looks at every size then still has one vote. An unconfirmed item keeps its own
    votes and gets no others, because they confirm it.
    """
    items = [event.item for event in events]
    if catalogue.products is not None:
        representatives = catalogue.representatives(rows)
        is_moved = catalogue.are_confirmed(rows) & catalogue.are_confirmed(representatives)
        for index in np.flatnonzero(is_moved).tolist():
            items[index] = catalogue.ids.id(int(representatives[index]))
    return items
