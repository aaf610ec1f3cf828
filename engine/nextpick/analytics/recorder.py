"""Logging lists and crediting events, off the request path."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from typing import Generic, TypeVar

from nextpick.analytics.attribution import (
    attribute_events,
    find_user_hashes,
    select_positive_events,
)
from nextpick.analytics.counters import CounterWriter, PurchaseKey, logging_counters_name
from nextpick.config.experiments import hash_to_unit_interval
from nextpick.data.events import DAY, HOUR, SECOND
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.recall.paths import PATHS
from nextpick.recommender.cursor import decode_cursor
from nextpick.runtime.router import ExperimentRouter
from nextpick.schemas.requests import ListQuery, PagedQuery
from nextpick.schemas.responses import Recommendation
from nextpick.storage.base import STORE_BATCH_SIZE, Event
from nextpick.storage.factory import open_impression_store
from nextpick.storage.impressions import Impression, ImpressionStore, with_user_shard
from nextpick.util.periodic import run_periodically

WRITE_INTERVAL_SECONDS, EXPIRY_INTERVAL_SECONDS = 1.0, 60.0
ATTRIBUTION_DELAY = 3 * SECOND
"""By then every worker has written the lists that came before an event."""

MAX_QUEUED_ITEMS, MAX_QUEUED_EVENTS = 300_000, 100_000
ITEM_SOURCES = (*PATHS, "listed")

Entry = TypeVar("Entry")


@lru_cache(4096)
def _sources(*paths: str) -> int:
    return sum(1 << ITEM_SOURCES.index(path) for path in paths)


class BoundedQueue(Generic[Entry]):
    """Entries wait with their times, up to a total size."""

    def __init__(self, room: int) -> None:
        self._entries, self._room = deque[tuple[Entry, int, int]](), room
        self._lock = threading.Lock()

    def add(self, entry: Entry, time: int, size: int = 1) -> bool:
        with self._lock:
            if fits := size <= self._room:
                self._entries.append((entry, time, size))
                self._room -= size
        return fits

    def take(self, until: float) -> list[tuple[Entry, int]]:
        taken: list[tuple[Entry, int]] = []
        with self._lock:
            while self._entries and self._entries[0][1] <= until and len(taken) < STORE_BATCH_SIZE:
                entry, time, size = self._entries.popleft()
                taken.append((entry, time))
                self._room += size
        return taken


class ImpressionRecorder:
    """What cannot be written is dropped and counted: no list and no event is held up for it."""

    def __init__(self, router: ExperimentRouter, impression_store: ImpressionStore) -> None:
        self.impression_store, self._live, self._trials = (
            impression_store,
            router.runtime,
            router.assignments,
        )
        self._settings = self._live.settings.impressions
        self._lists = BoundedQueue[Impression](MAX_QUEUED_ITEMS)
        self._events = BoundedQueue[Event](MAX_QUEUED_EVENTS)
        self.outcome_counts = Counter[str]()
        """`logged` and `dropped` lists, and `uncredited` events, which were dropped too."""
        self._booked, self._counting = Counter[str](), threading.Lock()
        # A worker may have died between an erasure's two steps.
        long_ago = self._live.clock() - HOUR
        settled = takewhile(
            lambda move: move.time < long_ago, self._live.identity_log.erasures_after(0)
        )
        self._erased_until = max((move.position for move in settled), default=0)

    def record_list(self, query: ListQuery, answer: Recommendation) -> None:
        """It may change the end of the answer's `request_id`."""
        previews = isinstance(query, PagedQuery) and query.variant is not None
        if previews or not (query.track and self._settings.sample and answer.items):
            return
        owner = None if query.user is None else stable_hash(query.user)
        if not self._is_sampled(stable_hash(answer.request_id) if owner is None else owner):
            return
        if owner is not None:
            answer.request_id = with_user_shard(answer.request_id, owner)
        shown = self._impression(query, answer, owner)
        if not self._lists.add(shown, self._live.clock(), len(shown.items) + 5):
            self._count("dropped", 1)

    def record_events(self, events: Sequence[Event], now: int) -> None:
        if self._settings.sample:
            self._count("uncredited", sum(not self._events.add(each, now) for each in events))

    def flush(self, delay: int = ATTRIBUTION_DELAY) -> None:
        """One thread at a time. Erasures come after lists, and so cover those that were waiting."""
        now = self._live.clock()
        while lists := [each for each, _ in self._lists.take(now)]:
            self._write_lists(lists)
        self._write_outcomes()
        self._repeat_erasures()
        while events := self._events.take(now - delay):
            try:
                self._credit(events)
            except StoreUnavailableError:
                self._count("uncredited", len(events))
                raise

    def erase_user(self, user: str) -> None:
        self.impression_store.erase(
            self._live.identity_log.merged_hashes_for_id(user), self._live.clock()
        )

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        with (
            run_periodically(self.flush, seconds=WRITE_INTERVAL_SECONDS),
            run_periodically(self.impression_store.remove_expired, seconds=EXPIRY_INTERVAL_SECONDS),
        ):
            yield
        with suppress(StoreUnavailableError):
            self.flush(delay=0)

    def _is_sampled(self, owner: int) -> bool:
        return (
            self._settings.sample == 1
            or hash_to_unit_interval(owner, "sample") < self._settings.sample
        )

    def _impression(
        self, query: ListQuery, answer: Recommendation, owner: int | None
    ) -> Impression:
        scenario, start, arm = query.route, 0, None
        if isinstance(query, PagedQuery):
            scenario, start = query.scenario or scenario, len(decode_cursor(query.cursor))
            if answer.experiment and answer.variant:
                arm = self._trials[answer.experiment].key, answer.variant
        sources = [_sources(*each.paths) for each in answer.items]
        about = answer.request_id, owner, scenario, answer.model, arm, start
        return Impression(*about, ITEM_SOURCES, sources, [each.id for each in answer.items])

    def _booking(self) -> CounterWriter:
        return CounterWriter(self.impression_store, self._trials.values(), self._live.clock())

    def _write_lists(self, lists: list[Impression]) -> None:
        sheet, written = logging_counters_name(self._live.clock() // DAY), 0
        try:
            so_far = self.impression_store.read_counts([sheet])[sheet].get("logged", 0)
            so_far += self.outcome_counts["logged"] - self._booked["logged"]
            if kept := lists[: max(self._settings.max_per_day - int(so_far), 0)]:
                (booking := self._booking()).add_impressions(kept)
                booking.commit()
                written = len(kept)
        finally:
            self._count("logged", written)
            self._count("dropped", len(lists) - written)

    def _write_outcomes(self) -> None:
        with self._counting:
            outcomes = self.outcome_counts.copy()
        if new := outcomes - self._booked:
            self.impression_store.add_counts(
                {logging_counters_name(self._live.clock() // DAY): new}
            )
            self._booked = outcomes

    def _repeat_erasures(self) -> None:
        """Another worker took the request, and knew nothing of the lists that waited here."""
        identity_log = self._live.identity_log
        for move in identity_log.erasures_after(self._erased_until):
            self.impression_store.erase(identity_log.merged_hashes(move.user_hash), move.time)
            self._erased_until = move.position

    def _credit(self, events: Sequence[tuple[Event, int]]) -> None:
        identity_log, booking = self._live.identity_log, self._booking()
        responses = select_positive_events(events, self._live.state.meanings, self._settings)
        window = int(self._settings.window_hours * HOUR)
        if credits := attribute_events(responses, identity_log, self.impression_store, window):
            booking.add_attributions(credits)
        values = defaultdict[PurchaseKey, float](float)
        for each in responses:
            if each.value:
                values[
                    PurchaseKey(tuple(find_user_hashes(each, identity_log)), each.cutoff_time)
                ] += each.value
        booking.add_purchase_values(values)
        booking.commit()

    def _count(self, outcome: str, times: int) -> None:
        with self._counting:
            self.outcome_counts[outcome] += times


@contextmanager
def open_recorder(router: ExperimentRouter) -> Iterator[ImpressionRecorder]:
    with closing(open_impression_store(router.runtime.settings)) as impression_store:
        yield ImpressionRecorder(router, impression_store)
