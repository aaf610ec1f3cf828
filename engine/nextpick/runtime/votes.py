"""Turning live events into votes, for `trending` and for confirming unknown items."""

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
MAX_VOTE_WAIT = 5 * SECOND
"""Each count that is written is then read by every worker, so many votes wait longer than a few."""

MAX_RECENT_VOTERS = 200_000
RECENT_VOTER_SECONDS = 15
"""Within this time of writing a vote, a worker has heard of any merge or erasure before it."""

log = logging.getLogger("nextpick")


class VoteWriter:
    """Collects a worker's votes and writes them in batches. A crash loses those, but no event."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._waiting: dict[tuple[int, str], int] = {}
        self._waiting_since = 0
        self._recent_voters = TTLCache[int, None](MAX_RECENT_VOTERS, RECENT_VOTER_SECONDS)

    def add(self, state: ServingState, events: Sequence[Event], now: int) -> None:
        """Take the events' votes. One for an unconfirmed item is written at once."""
        self.flush_if_due(now)
        urgent = []
        with self._lock:
            if not self._waiting:
                self._waiting_since = now
            for vote, is_confirmed in _votes_in(state, events, now):
                self._recent_voters[vote.user] = None
                key = vote.user, vote.item
                if is_confirmed:
                    self._waiting[key] = max(vote.time, self._waiting.get(key, vote.time))
                else:
                    urgent.append(vote)
        record_count("unknown_items", "event", len(urgent))
        self._write(urgent)

    def flush_if_due(self, now: int) -> None:
        if abs(now - self._waiting_since) >= min(WAIT_PER_VOTE * len(self._waiting), MAX_VOTE_WAIT):
            self.flush()

    def flush(self) -> None:
        with self._writing:
            with self._lock:
                votes = [Vote(user, item, time) for (user, item), time in self._waiting.items()]
                self._waiting.clear()
            self._write(votes)

    def apply_identity_changes(self, moves: Iterable[IdentityChange]) -> None:
        """Repeat merges and erasures for the votes that were waiting here when they were made."""
        for move in moves:
            with self._lock:
                if move.user_hash not in self._recent_voters:
                    continue
                if move.merge_target is not None:
                    self._recent_voters[move.merge_target] = None
            self.flush()
            self._store.votes.move(move.user_hash, move.merge_target, until=move.time)

    def _write(self, votes: Sequence[Vote]) -> None:
        try:
            self._store.votes.add(votes)
        except StoreUnavailableError as error:
            log.warning("Events were stored, but not counted for `trending`. %s", error)


def backfill_votes(store: Store, state: ServingState, now: int) -> None:
    """Give the events of a store that has none of their votes, such as one of format 1, theirs."""
    if store.votes.is_complete():
        return
    for events in store.all_events():
        store.votes.add([vote for vote, _ in _votes_in(state, events, now)])
    store.votes.mark_complete()


def _votes_in(
    state: ServingState, events: Sequence[Event], now: int
) -> Iterator[tuple[Vote, bool]]:
    """Give each positive event's vote, and whether the catalogue has confirmed its item."""
    rules = state.meanings.rule_indices(event.type for event in events)
    values = np.array([event.value for event in events], np.float64)
    weights = state.meanings.weigh(np.arange(len(events)), rules, values).weights
    confirmed = state.catalogue.are_confirmed(state.catalogue.ids.rows(e.item for e in events))
    faded_before = now - TREND_HALF_LIVES * state.half_life
    for event, weight, is_confirmed in zip(
        events, weights.tolist(), confirmed.tolist(), strict=True
    ):
        if weight and (event.time > faded_before or not is_confirmed):
            # A time in the future counts as now, or its item would trend until then.
            yield Vote(stable_hash(event.user), event.item, min(event.time, now)), is_confirmed
