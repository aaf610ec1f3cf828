"""Turning live events into votes, for `trending` and for confirming unknown items."""

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from cachetools import TTLCache

from nextpick.answering.trend import HALF_LIVES
from nextpick.answering.view import View
from nextpick.data.events import SECOND
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.stores.base import Event, Store
from nextpick.stores.votes import Vote
from nextpick.tally import count
from nextpick.users.ledger import Move

WAIT_PER_VOTE = SECOND // 500
LONGEST_WAIT = 5 * SECOND
"""Each count that is written is then read by every worker, so many votes wait longer than a few."""

MAX_RECENT_VOTERS = 200_000
RECENT_SECONDS = 15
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
        self._recent_voters = TTLCache[int, None](MAX_RECENT_VOTERS, RECENT_SECONDS)

    def add(self, view: View, events: Sequence[Event], now: int) -> None:
        """Take the events' votes. One for an unconfirmed item is written at once."""
        self.write_if_due(now)
        urgent = []
        with self._lock:
            if not self._waiting:
                self._waiting_since = now
            for vote, is_confirmed in _votes_in(view, events, now):
                self._recent_voters[vote.user] = None
                key = vote.user, vote.item
                if is_confirmed:
                    self._waiting[key] = max(vote.time, self._waiting.get(key, vote.time))
                else:
                    urgent.append(vote)
        count("unknown_items", "event", len(urgent))
        self._write(urgent)

    def write_if_due(self, now: int) -> None:
        if abs(now - self._waiting_since) >= min(WAIT_PER_VOTE * len(self._waiting), LONGEST_WAIT):
            self.write()

    def write(self) -> None:
        with self._writing:
            with self._lock:
                votes = [Vote(user, item, time) for (user, item), time in self._waiting.items()]
                self._waiting.clear()
            self._write(votes)

    def follow(self, moves: Iterable[Move]) -> None:
        """Repeat merges and erasures for the votes that were waiting here when they were made."""
        for move in moves:
            with self._lock:
                if move.user not in self._recent_voters:
                    continue
                if move.into is not None:
                    self._recent_voters[move.into] = None
            self.write()
            self._store.votes.move(move.user, move.into, until=move.time)

    def _write(self, votes: Sequence[Vote]) -> None:
        try:
            self._store.votes.add(votes)
        except StoreUnavailableError as error:
            log.warning("Events were stored, but not counted for `trending`. %s", error)


def count_stored_events(store: Store, view: View, now: int) -> None:
    """Give the events of a store that has none of their votes, such as one of format 1, theirs."""
    if store.votes.is_complete():
        return
    for events in store.all_events():
        store.votes.add([vote for vote, _ in _votes_in(view, events, now)])
    store.votes.mark_complete()


def _votes_in(view: View, events: Sequence[Event], now: int) -> Iterator[tuple[Vote, bool]]:
    """Give each positive event's vote, and whether the catalogue has confirmed its item."""
    rules = view.meaning.rules_of(event.type for event in events)
    values = np.array([event.value for event in events], np.float64)
    weights = view.meaning.weigh(np.arange(len(events)), rules, values).weights
    confirmed = view.catalogue.are_confirmed(view.catalogue.ids.rows(e.item for e in events))
    faded_before = now - HALF_LIVES * view.half_life
    for event, weight, is_confirmed in zip(
        events, weights.tolist(), confirmed.tolist(), strict=True
    ):
        if weight and (event.time > faded_before or not is_confirmed):
            # A time in the future counts as now, or its item would trend until then.
            yield Vote(stable_hash(event.user), event.item, min(event.time, now)), is_confirmed
