"""Logging served lists and attributing events to them, in the background.

A request only adds to a queue in memory. A background thread writes the queues to the store.
"""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from typing import Generic, TypeVar

from nextpick.analytics.attribution import (
    attribute_events,
    find_user_hashes,
    select_positive_events,
)
from nextpick.analytics.counters import CounterWriter, PurchaseKey, logging_counters_name
from nextpick.analytics.trials import REFRESH_PERIOD, TrialPlanner, count_clicks, count_shown
from nextpick.config.rules import BUILT_IN_SOURCES
from nextpick.data.events import DAY, HOUR, SECOND
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.recall.paths import EXPLORATION_SOURCE, FIXED_LIST_SOURCE, PATHS
from nextpick.recommender.cursor import decode_cursor
from nextpick.recommender.impression_reader import ImpressionReader
from nextpick.runtime.router import ExperimentRouter
from nextpick.schemas.requests import ListQuery, PagedQuery
from nextpick.schemas.responses import Recommendation
from nextpick.storage.base import STORE_BATCH_SIZE, Event
from nextpick.storage.factory import open_impression_store
from nextpick.storage.impressions import Impression, ImpressionStore, with_user_shard
from nextpick.util.periodic import run_periodically

WRITE_INTERVAL_SECONDS = 1.0
EXPIRY_INTERVAL_SECONDS = 60.0
ATTRIBUTION_DELAY = 3 * SECOND
"""An event waits this long, by when every worker has written the lists that came before it."""

MAX_QUEUED_ITEMS = 300_000
LIST_OVERHEAD_ITEMS = 5
"""A queued list's other fields count as this many items towards `MAX_QUEUED_ITEMS`."""
MAX_QUEUED_EVENTS = 100_000
ITEM_SOURCES = tuple(
    dict.fromkeys([*PATHS, FIXED_LIST_SOURCE, EXPLORATION_SOURCE, *BUILT_IN_SOURCES])
)
"""What can put an item in a list, in the order of the bits of `Impression.path_bits`."""

Entry = TypeVar("Entry")


class BoundedQueue(Generic[Entry]):
    """A thread-safe queue of timestamped entries that refuses new ones when it is full."""

    def __init__(self, capacity: int) -> None:
        self._entries = deque[tuple[Entry, int, int]]()
        """Each entry, with its time and its size."""
        self._free_capacity = capacity
        self._lock = threading.Lock()

    def add(self, entry: Entry, time: int, size: int = 1) -> bool:
        """Add an entry if it fits, and say whether it did."""
        with self._lock:
            if size > self._free_capacity:
                return False
            self._entries.append((entry, time, size))
            self._free_capacity -= size
            return True

    def take(self, until: float) -> list[tuple[Entry, int]]:
        """Remove and return one batch of the entries up to a time, each with its time."""
        batch: list[tuple[Entry, int]] = []
        with self._lock:
            while self._entries and len(batch) < STORE_BATCH_SIZE:
                entry, time, size = self._entries[0]
                if time > until:
                    break
                self._entries.popleft()
                batch.append((entry, time))
                self._free_capacity += size
        return batch


class ImpressionRecorder:
    """Queues one worker's served lists and events, then logs the lists and attributes the events.

    Whatever cannot be queued or written is dropped and counted, so no request ever waits for it.
    """

    def __init__(self, router: ExperimentRouter, impression_store: ImpressionStore) -> None:
        self.impression_store = impression_store
        self._router = router
        self._runtime = router.runtime
        self._assignments = router.assignments
        self._settings = self._runtime.settings.impressions
        self._impression_queue = BoundedQueue[Impression](MAX_QUEUED_ITEMS)
        self._seen_queue = BoundedQueue[Impression](MAX_QUEUED_ITEMS)
        self._event_queue = BoundedQueue[Event](MAX_QUEUED_EVENTS)
        self.outcome_counts = Counter[str]()
        """The numbers of `logged` and `dropped` lists, and of dropped events (`uncredited`)."""
        self._written_outcome_counts = Counter[str]()
        self._outcome_lock = threading.Lock()
        self._last_erasure_position = self._last_settled_erasure_position()
        self._trial_planner = TrialPlanner(impression_store)
        self._planned_period: int | None = None

    def record_list(self, query: ListQuery, answer: Recommendation) -> None:
        """Queue a served list for logging, if it is tracked and sampled.

        This may change the end of the answer's `request_id`, so call it before sending the answer.
        """
        impression = self.prepare_impression(query, answer)
        if impression is not None:
            self._enqueue(self._impression_queue, impression)

    def prepare_impression(self, query: ListQuery, answer: Recommendation) -> Impression | None:
        """Return a served list as it would be logged, or None if it is not tracked and sampled.

        Like `record_list`, this may change the end of the answer's `request_id`.
        """
        is_preview = isinstance(query, PagedQuery) and query.variant is not None
        if is_preview or not query.track or not self._settings.sample or not answer.items:
            return None
        user_hash = None if query.user is None else stable_hash(query.user)
        sampling_hash = stable_hash(answer.request_id) if user_hash is None else user_hash
        if not self._settings.is_sampled(sampling_hash):
            return None
        if user_hash is not None:
            answer.request_id = with_user_shard(answer.request_id, user_hash)
        return self._to_impression(query, answer, user_hash)

    def record_seen(self, impression: Impression) -> None:
        """Queue a prepared list that a page has reported as seen. It is logged only once."""
        self._enqueue(self._seen_queue, impression)

    def record_events(self, events: Sequence[Event], now: int) -> None:
        """Queue newly stored events for attribution."""
        if not self._settings.sample:
            return
        dropped = 0
        for event in events:
            if not self._event_queue.add(event, now):
                dropped += 1
        self._count_outcome("uncredited", dropped)

    def flush(self, delay: int = ATTRIBUTION_DELAY) -> None:
        """Write the queued lists, and attribute the events that have waited `delay` microseconds.

        Only one thread at a time may call it. Erasures are applied after the lists are written, so
        that they cover the lists that were queued. Then the items to explore are chosen afresh.
        """
        now = self._runtime.clock()
        while batch := self._impression_queue.take(until=now):
            self._write_impressions([impression for impression, _ in batch])
        while batch := self._seen_queue.take(until=now):
            self._write_impressions([impression for impression, _ in batch], may_repeat=True)
        self._write_outcome_counts()
        self._repeat_erasures()
        while events := self._event_queue.take(until=now - delay):
            try:
                self._attribute(events)
            except StoreUnavailableError:
                self._count_outcome("uncredited", len(events))
                raise
        self._plan_trials(now)

    def erase_user(self, user: str) -> None:
        """Erase the logged lists and totals of a user, and of everyone merged into them."""
        user_hashes = self._runtime.identity_log.merged_hashes_for_id(user)
        self.impression_store.erase(user_hashes, self._runtime.clock())

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Flush and remove expired data periodically during the block, and flush at its end."""
        with (
            run_periodically(self.flush, seconds=WRITE_INTERVAL_SECONDS),
            run_periodically(self.impression_store.remove_expired, seconds=EXPIRY_INTERVAL_SECONDS),
        ):
            yield
        with suppress(StoreUnavailableError):
            self.flush(delay=0)

    def _last_settled_erasure_position(self) -> int:
        """Return the feed position of the last erasure that a starting worker need not repeat.

        Those of the last hour are repeated, because a worker may have died after erasing a user's
        events and before erasing their lists.
        """
        hour_ago = self._runtime.clock() - HOUR
        identity_log = self._runtime.identity_log
        # A position is a time by the store's clock, so far older erasures need not be read.
        start = min(hour_ago, identity_log.last_position) - DAY
        erasures = identity_log.erasures_after(start)
        settled = takewhile(lambda erasure: erasure.time < hour_ago, erasures)
        return max((erasure.position for erasure in settled), default=start)

    def _plan_trials(self, now: int) -> None:
        """Give the router the items to explore, once in each period of the clock.

        Nothing is explored while lists are not logged, because its clicks would go uncounted.
        """
        period = now // REFRESH_PERIOD
        if period == self._planned_period or not self._settings.explore_share:
            return
        is_logging = self._settings.sample and self._remaining_lists_today()
        trials = self._trial_planner.plan(self._runtime.state, now) if is_logging else None
        self._router.trials = trials
        self._planned_period = period

    def _to_impression(
        self, query: ListQuery, answer: Recommendation, user_hash: int | None
    ) -> Impression:
        scenario = query.route
        offset = 0
        arm = None
        if isinstance(query, PagedQuery):
            scenario = query.scenario or query.route
            offset = len(decode_cursor(query.cursor))
            if answer.experiment and answer.variant:
                arm = (self._assignments[answer.experiment].key, answer.variant)
        path_bits = [_encode_path_bits(*item.paths) for item in answer.items]
        item_ids = [item.id for item in answer.items]
        return Impression(
            answer.request_id,
            user_hash,
            scenario,
            answer.model,
            arm,
            offset,
            ITEM_SOURCES,
            path_bits,
            item_ids,
        )

    def _new_counter_writer(self) -> CounterWriter:
        now = self._runtime.clock()
        return CounterWriter(self.impression_store, self._assignments.values(), now)

    def _enqueue(self, queue: BoundedQueue[Impression], impression: Impression) -> None:
        size = len(impression.items) + LIST_OVERHEAD_ITEMS
        if not queue.add(impression, self._runtime.clock(), size):
            self._count_outcome("dropped", 1)

    def _write_impressions(self, impressions: list[Impression], may_repeat: bool = False) -> None:
        """Write as many lists as the day's limit allows, and count the others as dropped."""
        written = 0
        dropped = len(impressions)
        try:
            allowed = impressions[: self._remaining_lists_today()]
            if allowed:
                writer = self._new_counter_writer()
                added = allowed
                if may_repeat:
                    added = writer.add_seen_impressions(allowed)
                else:
                    writer.add_impressions(allowed)
                writer.commit()
                written = len(added)
                dropped -= len(allowed)
                count_shown(self.impression_store, added, self._runtime.clock())
        finally:
            self._count_outcome("logged", written)
            self._count_outcome("dropped", dropped)

    def _remaining_lists_today(self) -> int:
        group = logging_counters_name(self._runtime.clock() // DAY)
        counters = self.impression_store.read_counts([group])[group]
        not_yet_counted = self.outcome_counts["logged"] - self._written_outcome_counts["logged"]
        logged_today = int(counters.get("logged", 0) + not_yet_counted)
        return max(self._settings.max_per_day - logged_today, 0)

    def _write_outcome_counts(self) -> None:
        with self._outcome_lock:
            outcome_counts = self.outcome_counts.copy()
        unwritten = outcome_counts - self._written_outcome_counts
        if unwritten:
            group = logging_counters_name(self._runtime.clock() // DAY)
            self.impression_store.add_counts({group: unwritten})
            self._written_outcome_counts = outcome_counts

    def _repeat_erasures(self) -> None:
        """Repeat new erasures, since the worker that made them missed the lists queued here."""
        identity_log = self._runtime.identity_log
        for erasure in identity_log.erasures_after(self._last_erasure_position):
            self.impression_store.erase(identity_log.merged_hashes(erasure.user_hash), erasure.time)
            self._last_erasure_position = erasure.position

    def _attribute(self, events: Sequence[tuple[Event, int]]) -> None:
        """Count the clicks, conversions and purchases among events, given with arrival times."""
        identity_log = self._runtime.identity_log
        writer = self._new_counter_writer()
        state = self._runtime.state
        positive_events = select_positive_events(events, state.meanings, self._settings)
        window = int(self._settings.window_hours * HOUR)
        attributions = attribute_events(
            positive_events, state.catalogue, identity_log, self.impression_store, window
        )
        if attributions:
            writer.add_attributions(attributions)
        purchase_values = defaultdict[PurchaseKey, float](float)
        for positive in positive_events:
            if positive.value:
                user_hashes = tuple(find_user_hashes(positive, identity_log))
                purchase_values[PurchaseKey(user_hashes, positive.cutoff_time)] += positive.value
        writer.add_purchase_values(purchase_values)
        writer.commit()
        clicks = [(each.impression, each.item_index) for each in attributions]
        count_clicks(self.impression_store, clicks, self._runtime.clock())

    def _count_outcome(self, outcome: str, count: int) -> None:
        with self._outcome_lock:
            self.outcome_counts[outcome] += count


@contextmanager
def open_recorder(router: ExperimentRouter) -> Iterator[ImpressionRecorder]:
    """Open the impression store, and yield a recorder that writes to it.

    If a scenario rotates, the router gets a reader too. That has a connection of its own, so that
    no request waits behind the recorder.
    """
    settings = router.runtime.settings
    with ExitStack() as stack:
        impression_store = stack.enter_context(closing(open_impression_store(settings)))
        if any(scenario.rotate_after for scenario in settings.all_scenarios.values()):
            reader_store = stack.enter_context(closing(open_impression_store(settings)))
            router.impression_reader = ImpressionReader(reader_store)
        yield ImpressionRecorder(router, impression_store)


@lru_cache(maxsize=4096)
def _encode_path_bits(*paths: str) -> int:
    return sum(1 << ITEM_SOURCES.index(path) for path in paths)
