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
from nextpick.util.instrumentation import record_time

MIN_EVENTS_TO_CACHE, MAX_CACHED_EVENTS = 4, 1_000_000
"""Users with this many live events are remembered, up to this many events in all."""

CACHE_ENTRY_OVERHEAD = 50
"""What an entry costs beside its events."""

log = logging.getLogger("nextpick")


class LiveHistory(NamedTuple):
    columns: Sequence[Array] = ()
    """Items, times, rules and values, oldest first."""
    is_new: Bools = np.empty(0, bool)
    """Which of the events the snapshot does not hold."""
    attributes: Attributes | None = None
    is_unweighted: bool = True
    """Whether every event is sure to be a positive of weight 1."""

    @classmethod
    def from_events(
        cls,
        state: ServingState,
        user: str,
        events: Sequence[Event],
        attributes: Attributes | None = None,
    ) -> Self:
        if not events:
            return cls(attributes=attributes)
        log, meanings, row_of = (
            state.version.data.events,
            state.meanings,
            cache(state.catalogue.ids.row),
        )
        rows = [row_of(event.item) for event in events]
        matches = match_live_events(
            log, user_event_indices(log, state.user_rows.rows(user)), events, rows, meanings
        )
        columns: list[Array] = [
            np.array(rows, np.int32),
            np.array([event.time for event in events]),
            meanings.rule_indices(event.type for event in events),
            np.array([event.value for event in events], np.float64),
        ]
        new = np.array([place is None for place in matches])
        has_details = any(event.type is not None or event.value is not None for event in events)
        return cls(columns, new, attributes, meanings.is_unweighted(has_details))

    def concatenate(self, later: "LiveHistory", limit: int) -> "LiveHistory":
        """The newest events of both, with the later attributes."""
        if not later.columns:
            return self._replace(attributes=later.attributes)
        pairs = zip((*self.columns, self.is_new), (*later.columns, later.is_new), strict=True)
        *columns, new = (np.concatenate(pair)[-limit:] for pair in pairs)
        return LiveHistory(
            columns, new, later.attributes, self.is_unweighted and later.is_unweighted
        )


EMPTY_LIVE_HISTORY = LiveHistory()


class CachedLiveHistory(NamedTuple):
    live_history: LiveHistory
    cursor: ReadCursor
    user_rows: tuple[int, ...]
    item_count: int
    """How many the catalogue had."""

    def is_valid_for(self, state: ServingState, user: str) -> bool:
        """An older view may lack an item's row, and a newer one may have an unknown item's."""
        grown = len(state.catalogue) - self.item_count
        same_rows = grown == 0 or (grown > 0 and self.live_history.columns[0].min() >= 0)
        return bool(same_rows) and self.user_rows == state.user_rows.rows(user)


class LiveHistoryReader:
    """For one version. Every request asks the store, but only for what has come since the last.

    A failed store is left alone until it is back, so that requests do not each wait for it.
    """

    def __init__(self, store: Store, limit: int) -> None:
        self._store, self._limit = store, limit
        self._lock = threading.Lock()
        self._known = LRUCache[int, CachedLiveHistory](
            max(MAX_CACHED_EVENTS, 2 * limit),
            lambda each: len(each.live_history.is_new) + CACHE_ENTRY_OVERHEAD,
        )

    def __call__(
        self, requests: Sequence[tuple[ServingState, str | None]]
    ) -> list[LiveHistory | None]:
        """In one round trip. None says that the store is away."""
        began = time.perf_counter()
        wanted = {(state, user): self._recall(state, user) for state, user in requests if user}
        try:
            readings = self._read([(user, old and old.cursor) for (_, user), old in wanted.items()])
            parts: dict[tuple[ServingState, str | None], LiveHistory] = {
                key: self._joined(*key, old, reading)
                for (key, old), reading in zip(wanted.items(), readings, strict=True)
            }
        except StoreUnavailableError:
            return [None if user else EMPTY_LIVE_HISTORY for _, user in requests]
        finally:
            record_time("store", began)
        return [parts.get(each, EMPTY_LIVE_HISTORY) for each in requests]

    def evict(self, users: Iterable[int]) -> None:
        """By their hashes, as the ledger has them."""
        with self._lock:
            for user in users:
                self._known.pop(user, None)

    def retry_store(self) -> None:
        """Try a failed store, off the request path. Without this, a request does after a pause."""
        health = self._store.breaker
        if unread := health.unread_users:
            health.pause_reads(unread)
            with suppress(StoreUnavailableError):
                self._store.read_users([(user, None) for user in unread], 1)
                health.resume_reads()
                log.info("The store answers again")

    def _read(self, wanted: Sequence[tuple[str, ReadCursor | None]]) -> list[UserReadResult]:
        if self._store.breaker.reads_paused:
            raise StoreUnavailableError("The store failed a moment ago.")
        try:
            return self._store.read_users(wanted, self._limit) if wanted else []
        except StoreUnavailableError as error:
            log.warning("%s", error)
            self._store.breaker.pause_reads([user for user, _ in wanted])
            raise

    def _recall(self, state: ServingState, user: str) -> CachedLiveHistory | None:
        with self._lock:
            old = self._known.pop(stable_hash(user), None)
        return old if old and old.is_valid_for(state, user) else None

    def _joined(
        self, state: ServingState, user: str, old: CachedLiveHistory | None, reading: UserReadResult
    ) -> LiveHistory:
        if not (reading.events or reading.is_incremental or reading.attributes is not None):
            return EMPTY_LIVE_HISTORY
        part = LiveHistory.from_events(state, user, reading.events, reading.attributes)
        if old and reading.is_incremental:
            if not part.is_new.all():
                # The row that it matched may stand for an earlier event already.
                return self._joined(state, user, None, *self._read([(user, None)]))
            part = old.live_history.concatenate(part, self._limit)
        if len(part.is_new) >= MIN_EVENTS_TO_CACHE:
            remembered = CachedLiveHistory(
                part, reading.cursor, state.user_rows.rows(user), len(state.catalogue)
            )
            with self._lock:
                self._known[stable_hash(user)] = remembered
        return part
