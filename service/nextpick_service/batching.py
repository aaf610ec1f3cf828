"""Micro-batching: requests that are already waiting are answered together.

Requests are never delayed to fill a batch, and batching never changes a result.
"""

import asyncio
import statistics
import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from contextvars import Context
from itertools import accumulate
from typing import Any, NamedTuple

from nextpick.errors import OverloadedError
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick.storage.health import request_arrival
from nextpick.util.batching import Batchable, Result, run_batch
from nextpick.util.instrumentation import RequestStats, current_stats
from nextpick_service.telemetry.metrics import observe_batch

IDLE_LOOP_ITERATIONS = 2
"""A request needs one iteration of the event loop to be read, and another to reach the queue."""

MIN_QUEUE_LIMIT = 2 * REQUEST_BATCH_SIZE
"""This many requests may wait, however slow the worker is."""

INITIAL_QUEUE_LIMIT = 1024
"""This many requests may wait until the worker's speed has been measured."""

OVERDUE_FACTOR = 2
"""A request that has waited this many times the allowed wait is dropped from the queue."""

MIN_SPEED_SAMPLES = 3
MAX_SPEED_SAMPLES = 9
EVENT_BATCH_SIZE = 5000
MAX_QUEUED_EVENTS = 50_000


class PendingRequest(NamedTuple):
    """A request that waits in a batcher's queue."""

    batchable: Batchable[Any]
    size: int
    """How much of a batch's capacity the request takes."""
    future: asyncio.Future[Any]
    enqueued_at: float


class MicroBatcher(ABC):
    """A queue of requests that a background task processes in batches.

    A batch starts when it is full, or when the event loop stops bringing new requests.
    """

    max_batch_size: int

    def __init__(self) -> None:
        self._queue: list[PendingRequest] = []
        self._loop = asyncio.get_running_loop()
        self._drain_task: asyncio.Task[None] | None = None
        self._arrival_count = 0

    def check_capacity(self) -> None:
        """Note that a request has arrived, and raise OverloadedError if the queue is full."""
        self._arrival_count += 1
        if self.is_full:
            raise OverloadedError

    def submit(self, batchable: Batchable[Result], size: int = 1) -> asyncio.Future[Result]:
        """Queue a request, and return the future of its result."""
        self.check_capacity()
        future = self._loop.create_future()
        self._queue.append(PendingRequest(batchable, size, future, time.monotonic()))
        if self._drain_task is None or self._drain_task.done():
            # The task serves many requests, so it must not inherit this one's context variables.
            self._drain_task = self._loop.create_task(self._drain_queue(), context=Context())
        return future

    @property
    @abstractmethod
    def is_full(self) -> bool:
        """Whether the queue refuses further requests."""

    @abstractmethod
    async def process_batch(self, batch: list[PendingRequest], stats: RequestStats) -> list[Any]:
        """Return each request's result or exception, and record the timings in `stats`."""

    async def _drain_queue(self) -> None:
        last_batch_seconds = 0.0
        while self._queue:
            await self._collect_arrivals(last_batch_seconds)
            started = time.monotonic()
            stats = RequestStats()
            # A future is already done if its request was cancelled.
            batch = [request for request in self._take_batch() if not request.future.done()]
            current_stats.set(stats)
            results = await self.process_batch(batch, stats) if batch else []
            for request, result in zip(batch, results, strict=True):
                if request.future.done():
                    continue
                if isinstance(result, Exception):
                    request.future.set_exception(result)
                else:
                    request.future.set_result(result)
            observe_batch(stats, results)
            last_batch_seconds = time.monotonic() - started

    async def _collect_arrivals(self, last_batch_seconds: float) -> None:
        """Let the event loop run until it brings no more requests.

        It runs at least once, which sends the last batch's responses. The loop accepts only one
        connection in each iteration. So that a burst does not wait unseen in the kernel, it keeps
        running after the batch is full, for up to as long as the last batch took.
        """
        idle_iterations = 0
        deadline = time.monotonic() + last_batch_seconds
        while idle_iterations < IDLE_LOOP_ITERATIONS:
            arrivals_before = self._arrival_count
            await asyncio.sleep(0)
            may_continue = len(self._queue) < REQUEST_BATCH_SIZE or time.monotonic() < deadline
            if self._arrival_count > arrivals_before and may_continue:
                idle_iterations = 0
            else:
                idle_iterations += 1

    def _take_batch(self) -> list[PendingRequest]:
        """Remove as many of the oldest requests as fit in a batch, and at least one."""
        oldest = self._queue[: self.max_batch_size]
        cumulative_sizes = list(accumulate(request.size for request in oldest))
        count = max(bisect_right(cumulative_sizes, self.max_batch_size), 1)
        batch = self._queue[:count]
        self._queue = self._queue[count:]
        return batch


class RecommendationBatcher(MicroBatcher):
    """Batches requests for lists, and computes them on the event loop.

    It queues no more requests than it can answer within `max_wait` seconds at its present speed.
    """

    max_batch_size = REQUEST_BATCH_SIZE

    def __init__(self, max_wait: float) -> None:
        super().__init__()
        self._max_wait = max_wait
        self._queue_limit = float(INITIAL_QUEUE_LIMIT)
        self._seconds_per_request = deque[float](maxlen=MAX_SPEED_SAMPLES)
        # When the last batch ended, or 0 if it left no backlog.
        self._last_batch_end = 0.0

    @property
    def is_full(self) -> bool:
        return self.free_places <= 0

    @property
    def free_places(self) -> float:
        """How many more requests the queue takes."""
        return self._queue_limit - len(self._queue)

    async def process_batch(self, batch: list[PendingRequest], stats: RequestStats) -> list[Any]:
        started = time.monotonic()
        results = run_batch([request.batchable for request in batch])
        ended = time.monotonic()
        # The time that no stage has recorded counts as that of the business rules.
        stats.seconds["rules"] = ended - started - sum(stats.seconds.values())
        stats.seconds["queue"] = started - batch[0].enqueued_at
        self._update_queue_limit(len(batch), ended)
        return results

    def _update_queue_limit(self, answered_count: int, now: float) -> None:
        """Set the queue's limit from the speed of the latest batches.

        The speed can be measured only while there is a backlog. The median ignores a single stall.
        """
        if self._queue:
            if self._last_batch_end:
                self._seconds_per_request.append((now - self._last_batch_end) / answered_count)
            self._last_batch_end = now
        else:
            self._seconds_per_request.clear()
            self._last_batch_end = 0.0

        if len(self._seconds_per_request) >= MIN_SPEED_SAMPLES:
            answerable = self._max_wait / statistics.median(self._seconds_per_request)
            self._queue_limit = max(answerable, MIN_QUEUE_LIMIT)
        else:
            self._queue_limit = INITIAL_QUEUE_LIMIT

    def _take_batch(self) -> list[PendingRequest]:
        """Drop overdue requests, which a wrong estimate of the speed let in, then take a batch."""
        cutoff = time.monotonic() - OVERDUE_FACTOR * self._max_wait
        overdue_count = bisect_right(self._queue, cutoff, key=lambda request: request.enqueued_at)
        drop_count = min(overdue_count, len(self._queue) - MIN_QUEUE_LIMIT)
        if drop_count > 0:
            for request in self._queue[:drop_count]:
                if not request.future.done():
                    request.future.set_exception(OverloadedError())
            del self._queue[:drop_count]
        return super()._take_batch()


class EventWriteBatcher(MicroBatcher):
    """Writes events to the store in a thread. Those that arrive during a write share the next."""

    max_batch_size = EVENT_BATCH_SIZE

    @property
    def is_full(self) -> bool:
        return sum(request.size for request in self._queue) >= MAX_QUEUED_EVENTS

    async def process_batch(self, batch: list[PendingRequest], stats: RequestStats) -> list[Any]:
        request_arrival.set(batch[0].enqueued_at)
        started = time.monotonic()
        results = await asyncio.to_thread(run_batch, [request.batchable for request in batch])
        stats.seconds["write"] = time.monotonic() - started
        return results
