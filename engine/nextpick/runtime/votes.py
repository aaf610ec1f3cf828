"""Turning live events into votes, for `trending` and for confirming unknown items.

A vote is one user's latest positive event on one item. An item that only live events name is
unconfirmed, and is not recommended to others, until enough users have voted for it.
"""

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from cachetools import TTLCache

from nextpick.data.events import SECOND
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.recall.context import TREND_HALF_LIVES
from nextpick.recommender.state import ServingState
from nextpick.storage.base import Event, Store
from nextpick.storage.votes import Vote
from nextpick.users.identity import IdentityChange
from nextpick.util.instrumentation import record_count

WAIT_PER_VOTE = SECOND // 500
MAX_VOTE_WAIT = 3 * SECOND // 10
"""A larger batch waits longer, up to this. With two polls, all workers have it within a second."""

MAX_RECENT_VOTERS = 200_000
RECENT_VOTER_SECONDS = 15
"""Within this time of writing a vote, a worker has heard of any merge or erasure before it."""

log = logging.getLogger("nextpick")


class VoteWriter:
    """Collects a worker's votes and writes them to the store in batches.

    A crash loses the votes that are pending, but no event.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending_lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._pending: dict[tuple[int, str], int] = {}
        """The time of each unwritten vote, by user hash and item."""
        self._pending_since = 0
        self._recent_voters = TTLCache[int, None](MAX_RECENT_VOTERS, RECENT_VOTER_SECONDS)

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
                self._recent_voters[vote.user] = None
                key = vote.user, vote.item
                if is_confirmed:
                    self._pending[key] = max(vote.time, self._pending.get(key, vote.time))
                else:
                    urgent.append(vote)
        record_count("unknown_items", "event", len(urgent))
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
                votes = [Vote(user, item, time) for (user, item), time in self._pending.items()]
                self._pending.clear()
            self._write(votes)

    def apply_identity_changes(self, changes: Iterable[IdentityChange]) -> None:
        """Repeat merges and erasures for the votes that were pending here at the time."""
        for change in changes:
            with self._pending_lock:
                if change.user_hash not in self._recent_voters:
                    continue
                if change.merge_target is not None:
                    self._recent_voters[change.merge_target] = None
            self.flush()
            self._store.votes.transfer(change.user_hash, change.merge_target, until=change.time)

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
    """Yield each positive event's vote, and whether the catalogue has confirmed its item."""
    rules = state.meanings.rule_indices(event.type for event in events)
    values = np.array([event.value for event in events], np.float64)
    weights = state.meanings.weigh(np.arange(len(events)), rules, values).weights
    item_rows = state.catalogue.ids.rows(event.item for event in events)
    confirmed = state.catalogue.are_confirmed(item_rows)
    faded_before = now - TREND_HALF_LIVES * state.trend_half_life
    for event, weight, is_confirmed in zip(
        events, weights.tolist(), confirmed.tolist(), strict=True
    ):
        # An old vote adds nothing to `trending`, but it still helps to confirm an item.
        if weight and (event.time > faded_before or not is_confirmed):
            # A time in the future counts as now, or its item would trend until then.
            time = min(event.time, now)
            yield Vote(stable_hash(event.user), event.item, time), is_confirmed
