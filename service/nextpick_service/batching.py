"""Micro-batching: requests that are already waiting are answered together.

Requests are never delayed to fill a batch, and batching never changes a result. A batch that waits
for a slow store is put aside, and others are computed meanwhile.
"""

import asyncio
import math
import statistics
import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from contextvars import Context
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from nextpick.errors import OverloadedError
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick.storage.health import request_arrival
from nextpick.util.batching import (
    Batchable,
    BatchedCall,
    Result,
    StoreRead,
    advance,
    call_with_fallback,
    run_batch,
)
from nextpick.util.instrumentation import RequestStats, current_stats
from nextpick_service.store_reads import StoreReadScheduler
from nextpick_service.telemetry.metrics import observe_batch

IDLE_LOOP_ITERATIONS = 2
"""A request needs one iteration of the event loop to be read, and another to reach the queue."""

MIN_QUEUE_LIMIT = 2 * REQUEST_BATCH_SIZE
"""This many requests may wait, however slow the worker is."""

INITIAL_QUEUE_LIMIT = 1024
"""This many requests may wait until the worker's speed has been measured."""

OVERDUE_FACTOR = 2
"""A request that has waited this many times the allowed wait is dropped from the queue."""

MAX_READING_BATCHES = 8
"""No batch is started while this many wait for the store."""

MAX_RESUMABLE_BATCHES = 2
"""No batch is started while this many have been read and wait to be computed."""

MIN_SPLIT_BATCH_SIZE = 8
"""A batch is never made smaller than this for the sake of overlapping its read."""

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

    def settle(self, outcome: Any) -> None:
        """Give the request its result or exception, unless it has been cancelled."""
        if self.future.done():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)


class ResumableBatch(NamedTuple):
    """Requests that can run on, each with the reply that it waited for."""

    requests: Sequence[PendingRequest]
    replies: Sequence[Any]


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
        self._start_draining()
        return future

    @property
    @abstractmethod
    def is_full(self) -> bool:
        """Whether the queue refuses further requests."""

    @property
    def _has_work(self) -> bool:
        return bool(self._queue)

    @abstractmethod
    async def _process_next(self) -> None:
        """Do one batch's worth of work."""

    def _start_draining(self) -> None:
        if self._drain_task is None or self._drain_task.done():
            # The task serves many requests, so it must not inherit this one's context variables.
            self._drain_task = self._loop.create_task(self._drain_queue(), context=Context())

    async def _drain_queue(self) -> None:
        last_batch_seconds = 0.0
        while self._has_work:
            await self._collect_arrivals(last_batch_seconds)
            started = time.monotonic()
            await self._process_next()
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

    def _batch_size_limit(self) -> int:
        return self.max_batch_size

    def _take_batch(self) -> list[PendingRequest]:
        """Remove as many of the oldest requests as fit in a batch, and at least one."""
        size_limit = self._batch_size_limit()
        oldest = self._queue[:size_limit]
        cumulative_sizes = list(accumulate(request.size for request in oldest))
        count = max(bisect_right(cumulative_sizes, size_limit), 1)
        batch = self._queue[:count]
        self._queue = self._queue[count:]
        # A future is already done if its request was cancelled.
        return [request for request in batch if not request.future.done()]


class RecommendationBatcher(MicroBatcher):
    """Batches requests for lists, and computes them on the event loop.

    It queues no more requests than it can answer within `max_wait` seconds at its present speed.
    Without `store_reads`, the loop makes every read of the store itself.
    """

    max_batch_size = REQUEST_BATCH_SIZE

    def __init__(self, max_wait: float, store_reads: StoreReadScheduler | None = None) -> None:
        super().__init__()
        self._store_reads = store_reads
        self._resumable = deque[ResumableBatch]()
        # How many requests have been put aside for a read, and have not run on yet.
        self._paused_count = 0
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

    @property
    def _has_work(self) -> bool:
        return bool(self._resumable) or self._can_start_batch

    @property
    def _can_start_batch(self) -> bool:
        if self._store_reads and self._store_reads.unfinished_count >= MAX_READING_BATCHES:
            return False
        return bool(self._queue) and len(self._resumable) < MAX_RESUMABLE_BATCHES

    async def _process_next(self) -> None:
        """Start a new batch and then resume an earlier one, which computes during the new read."""
        answered_count = 0
        if self._can_start_batch and (batch := self._take_batch()):
            stats = RequestStats()
            stats.seconds["queue"] = time.monotonic() - batch[0].enqueued_at
            answered_count += self._run(ResumableBatch(batch, [None] * len(batch)), stats)
        if self._resumable:
            resumed = self._resumable.popleft()
            self._paused_count -= len(resumed.requests)
            answered_count += self._run(resumed, RequestStats())
        if answered_count:
            self._update_queue_limit(answered_count, time.monotonic())

    def _run(self, batch: ResumableBatch, stats: RequestStats) -> int:
        """Run requests until each has ended or waits for a slow read, and say how many ended."""
        started = time.monotonic()
        queued_seconds = sum(stats.seconds.values())
        current_stats.set(stats)
        requests = batch.requests
        generators = [request.batchable for request in requests]
        outcomes: dict[int, Any] = {}
        replies = list(enumerate(batch.replies))
        while replies:
            step = advance(generators, replies)
            outcomes |= step.outcomes
            replies = []
            for call, arguments in step.pending.items():
                waiting = [requests[index] for index in arguments]
                call_replies = self._call(call, list(arguments.values()), waiting)
                if call_replies is not None:
                    replies.extend(zip(arguments, call_replies, strict=True))

        for index in sorted(outcomes):
            requests[index].settle(outcomes[index])
        if outcomes:
            # The time that no stage has recorded counts as that of the business rules.
            recorded_seconds = sum(stats.seconds.values()) - queued_seconds
            stats.seconds["rules"] = time.monotonic() - started - recorded_seconds
        observe_batch(stats, list(outcomes.values()))
        return len(outcomes)

    def _call(
        self, call: BatchedCall, arguments: list[Any], requests: Sequence[PendingRequest]
    ) -> Sequence[Any] | None:
        """Return a call's replies, or None if its requests have been put aside until they come."""
        if self._store_reads is None or not isinstance(call, StoreRead):
            return call_with_fallback(call, arguments)
        replies = self._store_reads.read(call, arguments, partial(self._resume_later, requests))
        if replies is None:
            self._paused_count += len(requests)
        return replies

    def _resume_later(self, requests: Sequence[PendingRequest], replies: Sequence[Any]) -> None:
        self._resumable.append(ResumableBatch(requests, replies))
        self._start_draining()

    def _batch_size_limit(self) -> int:
        """While the store is slow, take at most half of the requests that this worker has.

        Callers that each wait for their answer would otherwise all travel in one batch, and leave
        nothing to compute during its read.
        """
        if self._store_reads is None or not self._store_reads.is_store_slow:
            return self.max_batch_size
        half = math.ceil((len(self._queue) + self._paused_count) / 2)
        return min(max(half, MIN_SPLIT_BATCH_SIZE), self.max_batch_size)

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

    async def _process_next(self) -> None:
        batch = self._take_batch()
        if not batch:
            return
        stats = RequestStats()
        current_stats.set(stats)
        request_arrival.set(batch[0].enqueued_at)
        started = time.monotonic()
        results = await asyncio.to_thread(run_batch, [request.batchable for request in batch])
        stats.seconds["write"] = time.monotonic() - started
        for request, result in zip(batch, results, strict=True):
            request.settle(result)
        observe_batch(stats, results)
