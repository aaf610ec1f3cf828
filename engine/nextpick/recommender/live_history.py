"""Reading a user's live events from the store while a request is answered."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from cachetools import LRUCache

from nextpick.data.arrays import Array, Bools
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.recommender.state import ServingState
from nextpick.storage.base import Attributes, Event, ReadCursor, Store, UserReadResult
from nextpick.users.dedup import match_live_events, user_event_indices
from nextpick.util.batching import StoreRead
from nextpick.util.instrumentation import record_time

MIN_EVENTS_TO_CACHE = 4
"""A user's live history is cached if it has at least this many events."""

MAX_CACHED_EVENTS = 1_000_000
"""The size of the cache, over all users."""

CACHE_ENTRY_OVERHEAD = 50
"""The memory that an entry takes apart from its events, counted in events."""

ITEMS = 0
TIMES = 1
"""The positions of the items and the times in `LiveHistory.columns`."""

log = logging.getLogger("nextpick")


class LiveHistory(NamedTuple):
    """A user's events and attributes from the store, with items turned into catalogue rows."""

    columns: Sequence[Array] = ()
    """The events' items, times, rule indices and values, oldest first. Empty without events."""
    is_new: Bools = np.empty(0, bool)
    """Marks the events that are not also in the version's snapshot."""
    attributes: Attributes | None = None
    is_unweighted: bool = True
    """Whether every event is known to be a positive of weight 1."""

    @classmethod
    def from_events(
        cls,
        state: ServingState,
        user: str,
        events: Sequence[Event],
        attributes: Attributes | None = None,
    ) -> Self:
        """Turn a user's stored events into columns, and find those that the snapshot has too."""
        if not events:
            return cls(attributes=attributes)
        snapshot = state.version.data.events
        meanings = state.meanings
        row_of = cache(state.catalogue.ids.row)
        rows = [row_of(event.item) for event in events]
        snapshot_indices = user_event_indices(snapshot, state.user_rows.rows(user))
        matches = match_live_events(snapshot, snapshot_indices, events, rows, meanings)
        rule_indices = meanings.rule_indices(event.type for event in events)
        columns: list[Array] = [
            np.array(rows, np.int32),
            np.array([event.time for event in events]),
            meanings.mark_public(rule_indices, np.array([event.is_public for event in events])),
            np.array([event.value for event in events], np.float64),
        ]
        is_new = np.array([match is None for match in matches])
        has_details = any(event.type is not None or event.value is not None for event in events)
        return cls(columns, is_new, attributes, meanings.is_unweighted(has_details))

    def concatenate(self, later: "LiveHistory", limit: int) -> "LiveHistory":
        """Append later events and keep the newest `limit`. The attributes are the later ones."""
        if not later.columns:
            return self._replace(attributes=later.attributes)
        column_pairs = zip(self.columns, later.columns, strict=True)
        columns = [np.concatenate(pair)[-limit:] for pair in column_pairs]
        is_new = np.concatenate((self.is_new, later.is_new))[-limit:]
        is_unweighted = self.is_unweighted and later.is_unweighted
        return LiveHistory(columns, is_new, later.attributes, is_unweighted)


EMPTY_LIVE_HISTORY = LiveHistory()


class CachedLiveHistory(NamedTuple):
    """A user's live history, where reading stopped, and what its rows depended on."""

    live_history: LiveHistory
    cursor: ReadCursor
    user_rows: tuple[int, ...]
    item_count: int
    """The size of the catalogue when the entry was made."""

    def is_valid_for(self, state: ServingState, user_rows: tuple[int, ...]) -> bool:
        """Say whether the user has the same rows, and this state gives the items the same rows."""
        added_items = len(state.catalogue) - self.item_count
        if added_items < 0:
            # An older state may lack some of the rows.
            return False
        if added_items > 0 and self.live_history.columns[ITEMS].min() < 0:
            # A newer state may have a row for an item that was unknown.
            return False
        return self.user_rows == user_rows


class ReadStart(NamedTuple):
    """What was known of a user just before the store was asked."""

    entry: CachedLiveHistory | None
    user_rows: tuple[int, ...]
    eviction_count: int


class LiveHistoryReader(StoreRead):
    """The batched call that reads users' live histories from the store, for one model version.

    Every request asks the store, but for a cached user it asks only for the events since the last
    read. After the store fails, it is not asked until it is back, so that requests do not each
    wait for it.

    Several threads may read the same user at once. An entry never changes and has its own cursor,
    so whichever is cached last, the next read continues from the right place.
    """

    def __init__(self, store: Store, limit: int) -> None:
        """Make a reader that keeps each user's newest `limit` events."""
        self._store = store
        self._limit = limit
        self._lock = threading.Lock()
        self._eviction_count = 0
        self._cache = LRUCache[int, CachedLiveHistory](
            maxsize=max(MAX_CACHED_EVENTS, 2 * limit), getsizeof=_cache_entry_size
        )

    def __call__(
        self, requests: Sequence[tuple[ServingState, str | None]]
    ) -> list[LiveHistory | None]:
        """Read the live history of each request's user, in one round trip.

        A request with a user gets None if the store is unavailable.
        """
        started = time.perf_counter()
        starts = {(state, user): self._start_read(state, user) for state, user in requests if user}
        cursors = [
            (user, start.entry.cursor if start.entry else None)
            for (_, user), start in starts.items()
        ]
        histories: dict[tuple[ServingState, str | None], LiveHistory] = {}
        try:
            results = self._read_store(cursors)
            for ((state, user), start), result in zip(starts.items(), results, strict=True):
                histories[state, user] = self._build_and_cache(state, user, start, result)
        except StoreUnavailableError:
            return [None if user else EMPTY_LIVE_HISTORY for _, user in requests]
        finally:
            record_time("store", started)
        return [histories.get(request, EMPTY_LIVE_HISTORY) for request in requests]

    def needs_store(self, requests: Sequence[tuple[ServingState, str | None]]) -> bool:
        return any(user for _, user in requests) and not self._store.breaker.reads_paused

    def evict(self, users: Iterable[int]) -> None:
        """Drop users from the cache. They are given by their hashes, as in the identity log."""
        with self._lock:
            for user in users:
                self._cache.pop(user, None)
                self._eviction_count += 1

    def retry_store(self) -> None:
        """Try a store that has failed, and resume reads if it answers.

        This is called off the request path. Without it, a request tries the store after a pause.
        """
        breaker = self._store.breaker
        unread_users = breaker.unread_users
        if not unread_users:
            return
        breaker.pause_reads(unread_users)
        with suppress(StoreUnavailableError):
            self._store.read_users([(user, None) for user in unread_users], 1)
            breaker.resume_reads()
            log.info("The store answers again")

    def _read_store(self, cursors: Sequence[tuple[str, ReadCursor | None]]) -> list[UserReadResult]:
        """Read each user's events after their cursor, or from the start if it is None."""
        if self._store.breaker.reads_paused:
            raise StoreUnavailableError("The store failed a moment ago.")
        if not cursors:
            return []
        try:
            return self._store.read_users(cursors, self._limit)
        except StoreUnavailableError as error:
            log.warning("%s", error)
            self._store.breaker.pause_reads([user for user, _ in cursors])
            raise

    def _start_read(self, state: ServingState, user: str) -> ReadStart:
        """Look up a user's rows, and their entry in the cache if it is still valid."""
        with self._lock:
            entry = self._cache.get(stable_hash(user))
            eviction_count = self._eviction_count
        user_rows = state.user_rows.rows(user)
        if entry is not None and not entry.is_valid_for(state, user_rows):
            entry = None
        return ReadStart(entry, user_rows, eviction_count)

    def _build_and_cache(
        self, state: ServingState, user: str, start: ReadStart, result: UserReadResult
    ) -> LiveHistory:
        """Join what was read to the cached entry, and cache the history if it is long enough."""
        history = EMPTY_LIVE_HISTORY
        if result.events or result.is_incremental or result.attributes is not None:
            history = LiveHistory.from_events(state, user, result.events, result.attributes)
        if start.entry is not None and result.is_incremental:
            if not history.is_new.all():
                # An event matched one in the snapshot, which a cached event may have matched
                # already. Only matching all the events afresh can tell.
                (full_result,) = self._read_store([(user, None)])
                return self._build_and_cache(state, user, start._replace(entry=None), full_result)
            history = start.entry.live_history.concatenate(history, self._limit)

        if len(history.is_new) >= MIN_EVENTS_TO_CACHE:
            entry = CachedLiveHistory(history, result.cursor, start.user_rows, len(state.catalogue))
            with self._lock:
                # A user who was erased during the read must not come back into the cache.
                if self._eviction_count == start.eviction_count:
                    self._cache[stable_hash(user)] = entry
        elif start.entry is not None:
            with self._lock:
                self._cache.pop(stable_hash(user), None)
        return history


def _cache_entry_size(entry: CachedLiveHistory) -> int:
    return len(entry.live_history.is_new) + CACHE_ENTRY_OVERHEAD
