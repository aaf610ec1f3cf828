"""Reading the store for a batch of requests, without holding up the event loop if it is slow.

A thread costs more than it saves on a fast store, and must compete with the loop for the GIL. So
the latest reads decide how the next is made:

- If none of them stalled and the store is fast, the event loop makes the read itself.
- If the store is slow, a thread makes it, and the loop goes on with other batches.
- Otherwise a thread makes it, and the loop waits for a moment before it goes on.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import Context
from itertools import islice
from typing import Any, NamedTuple

from nextpick.storage.base import Store
from nextpick.util.batching import StoreRead, call_with_fallback
from nextpick.util.instrumentation import RequestStats, current_stats, record_time
from nextpick_service.telemetry.metrics import observe_batch

SLOW_WAIT_SECONDS = 0.002
SLOW_READS = 4
"""A store is slow if this many reads in a row have each waited that long.

One fast read proves a store fast, because a busy machine can only make a read look slower.
"""

STALL_SECONDS = 0.05
REMEMBERED_READS = 32
"""After a read has waited that long, the loop makes none of this many reads itself."""

MAX_TIMEOUT_ON_LOOP = 0.25
"""A store that hangs without warning stops the loop for one read timeout, which may be this long.

With a longer timeout, every read is made in a thread.
"""

LOOP_WAIT_SECONDS = 0.005
"""How long the loop waits for a thread's read of a store that may be fast."""

HEAD_START_SECONDS = 0.0005
"""How long it waits if the store is slow. The thread needs the GIL to send its commands."""

RECHECK_INTERVAL = 64
"""One in this many reads of a slow store gets the longer wait.

Waiting for the GIL makes any read look slow, so a busy worker would otherwise miss a recovery.
"""


class ReadHistory:
    """How long the latest reads of one kind have waited, apart from the time that they computed."""

    def __init__(self) -> None:
        self._waits = deque[float](maxlen=REMEMBERED_READS)
        self._read_count = 0

    def add(self, waited_seconds: float) -> None:
        """Record a finished read."""
        self._waits.appendleft(waited_seconds)

    @property
    def is_slow(self) -> bool:
        """Whether the store has kept each of the last few reads waiting."""
        return min(islice(self._waits, SLOW_READS), default=0.0) > SLOW_WAIT_SECONDS

    @property
    def is_reliably_fast(self) -> bool:
        """Whether the store is fast, and has been read for a while without a stall."""
        is_measured = len(self._waits) == REMEMBERED_READS
        return is_measured and not self.is_slow and max(self._waits) < STALL_SECONDS

    def next_loop_wait(self) -> float:
        """Return how long the loop should wait for the read that it is giving to a thread."""
        self._read_count += 1
        if self.is_slow and self._read_count % RECHECK_INTERVAL:
            return HEAD_START_SECONDS
        return LOOP_WAIT_SECONDS


class TimedRead(NamedTuple):
    """The replies of one read, and how long it took without computing."""

    replies: Sequence[Any]
    waited_seconds: float


class StoreReadScheduler:
    """Makes each read on the event loop or in a thread. Only the loop may call it."""

    def __init__(self, store: Store) -> None:
        self._threads = ThreadPoolExecutor(store.concurrent_reads, "store-read")
        self._may_read_on_loop = store.breaker.timeouts.read <= MAX_TIMEOUT_ON_LOOP
        self._histories = defaultdict[type[StoreRead], ReadHistory](ReadHistory)
        self.unfinished_count = 0
        """How many reads the loop has gone on without."""

    @property
    def is_store_slow(self) -> bool:
        """Whether any kind of read has lately been slow."""
        return any(history.is_slow for history in self._histories.values())

    def read(
        self, call: StoreRead, arguments: list[Any], deliver: Callable[[Sequence[Any]], None]
    ) -> Sequence[Any] | None:
        """Return a read's replies. If they take long, return None and pass them to `deliver` later.

        A read that is under way is never shared, since it may miss an event that came after it.
        """
        if not call.needs_store(arguments):
            return call_with_fallback(call, arguments)

        history = self._histories[type(call)]
        if self._may_read_on_loop and history.is_reliably_fast and not self.unfinished_count:
            replies, waited_seconds = _timed_read(call, arguments)
            history.add(waited_seconds)
            return replies

        # The thread has its own stats, because it may outlast the batch that started it.
        stats = RequestStats()
        context = Context()
        context.run(current_stats.set, stats)
        started = time.perf_counter()
        future = self._threads.submit(context.run, _timed_read, call, arguments)
        wait([future], history.next_loop_wait())

        def collect() -> Sequence[Any]:
            replies, waited_seconds = future.result()
            history.add(waited_seconds)
            observe_batch(stats, [])
            return replies

        def finish(_: object) -> None:
            self.unfinished_count -= 1
            deliver(collect())

        if future.done():
            # The loop has waited for all of this read, so the time counts in its batch.
            stats.seconds.clear()
            record_time("store", started)
            return collect()
        self.unfinished_count += 1
        asyncio.wrap_future(future).add_done_callback(finish, context=Context())
        return None


def _timed_read(call: StoreRead, arguments: list[Any]) -> TimedRead:
    started = time.perf_counter()
    started_computing = time.thread_time()
    replies = call_with_fallback(call, arguments)
    computed_seconds = time.thread_time() - started_computing
    return TimedRead(replies, time.perf_counter() - started - computed_seconds)
