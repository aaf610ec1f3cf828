"""Taking the requests that are already waiting as one batch. None waits on a clock for company."""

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
"""A request needs one turn of the event loop to be read, and one to get here."""

MIN_QUEUE_LIMIT, INITIAL_QUEUE_LIMIT = 2 * REQUEST_BATCH_SIZE, 1024
"""How many may wait however slow the worker is, and how many until its pace is known."""

MIN_PACE_SAMPLES, MAX_PACE_SAMPLES = 3, 9
EVENT_BATCH_SIZE, MAX_QUEUED_EVENTS = 5000, 50_000


class PendingRequest(NamedTuple):
    batchable: Batchable[Any]
    size: int
    future: asyncio.Future[Any]
    enqueued_at: float


class MicroBatcher(ABC):
    """A batch leaves when it is full, or the event loop has gone round without bringing more."""

    max_batch_size: int

    def __init__(self) -> None:
        self._waiting: list[PendingRequest] = []
        self._loop = asyncio.get_running_loop()
        self._driver: asyncio.Task[None] | None = None
        self._comers = 0

    def check_capacity(self) -> None:
        self._comers += 1
        if self.is_full:
            raise OverloadedError

    def submit(self, steps: Batchable[Result], size: int = 1) -> asyncio.Future[Result]:
        self.check_capacity()
        outcome = self._loop.create_future()
        self._waiting.append(PendingRequest(steps, size, outcome, time.monotonic()))
        if self._driver is None or self._driver.done():
            self._driver = self._loop.create_task(self._drive(), context=Context())
        return outcome

    @property
    @abstractmethod
    def is_full(self) -> bool: ...

    @abstractmethod
    async def process_batch(
        self, leaving: list[PendingRequest], stats: RequestStats
    ) -> list[Any]: ...

    async def _drive(self) -> None:
        took = 0.0
        while self._waiting:
            await self._gather(took)
            began, stats = time.monotonic(), RequestStats()
            leaving = [each for each in self._board() if not each.future.done()]
            current_stats.set(stats)
            results = await self.process_batch(leaving, stats) if leaving else []
            for traveller, result in zip(leaving, results, strict=True):
                if not (outcome := traveller.future).done():
                    failed = isinstance(result, Exception)
                    (outcome.set_exception if failed else outcome.set_result)(result)
            observe_batch(stats, results)
            took = time.monotonic() - began

    async def _gather(self, seconds: float) -> None:
        """It takes a turn at least, in which the last batch's answers are sent.

        The loop accepts one connection a turn. So that a crowd does not wait unseen in the
        kernel, turns go on past a full batch, for as long as the last batch took.
        """
        quiet, end = 0, time.monotonic() + seconds
        while quiet < IDLE_LOOP_ITERATIONS:
            before = self._comers
            await asyncio.sleep(0)
            goes_on = len(self._waiting) < REQUEST_BATCH_SIZE or time.monotonic() < end
            quiet = 0 if before < self._comers and goes_on else quiet + 1

    def _board(self) -> list[PendingRequest]:
        sizes = list(accumulate(each.size for each in self._waiting[: self.max_batch_size]))
        count = max(bisect_right(sizes, self.max_batch_size), 1)
        leaving, self._waiting = self._waiting[:count], self._waiting[count:]
        return leaving


class RecommendationBatcher(MicroBatcher):
    """It takes no more requests than it can answer within `max_wait` at its present pace."""

    max_batch_size = REQUEST_BATCH_SIZE

    def __init__(self, max_wait: float) -> None:
        super().__init__()
        self._max_wait, self._most_waiting = max_wait, float(INITIAL_QUEUE_LIMIT)
        self._paces, self._last_end = deque[float](maxlen=MAX_PACE_SAMPLES), 0.0

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= self._most_waiting

    async def process_batch(self, leaving: list[PendingRequest], stats: RequestStats) -> list[Any]:
        began = time.monotonic()
        results = run_batch([each.batchable for each in leaving])
        ended = time.monotonic()
        stats.seconds["rules"] = ended - began - sum(stats.seconds.values())
        stats.seconds["queue"] = began - leaving[0].enqueued_at
        self._keep_pace(len(leaving), ended)
        return results

    def _keep_pace(self, answered: int, now: float) -> None:
        """Only a backlog shows the pace, and the median is not misled by one stall."""
        if not self._waiting:
            self._paces.clear()
        elif self._last_end:
            self._paces.append((now - self._last_end) / answered)
        self._last_end, self._most_waiting = now if self._waiting else 0.0, INITIAL_QUEUE_LIMIT
        if len(self._paces) >= MIN_PACE_SAMPLES:
            self._most_waiting = max(
                self._max_wait / statistics.median(self._paces), MIN_QUEUE_LIMIT
            )

    def _board(self) -> list[PendingRequest]:
        """Whoever was let in on a wrong guess of the pace, and has waited far too long, goes."""
        too_old = time.monotonic() - 2 * self._max_wait
        late = bisect_right(self._waiting, too_old, key=lambda each: each.enqueued_at)
        if (late := min(late, len(self._waiting) - MIN_QUEUE_LIMIT)) > 0:
            for traveller in self._waiting[:late]:
                if not traveller.future.done():
                    traveller.future.set_exception(OverloadedError())
            del self._waiting[:late]
        return super()._board()


class EventWriteBatcher(MicroBatcher):
    """Events that arrive during one write to the store share the next."""

    max_batch_size = EVENT_BATCH_SIZE

    @property
    def is_full(self) -> bool:
        return sum(each.size for each in self._waiting) >= MAX_QUEUED_EVENTS

    async def process_batch(self, leaving: list[PendingRequest], stats: RequestStats) -> list[Any]:
        request_arrival.set(leaving[0].enqueued_at)
        began = time.monotonic()
        results = await asyncio.to_thread(run_batch, [each.batchable for each in leaving])
        stats.seconds["write"] = time.monotonic() - began
        return results
