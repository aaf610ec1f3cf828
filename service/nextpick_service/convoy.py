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

from nextpick.answering.batch import MOST_AT_ONCE
from nextpick.answering.steps import Result, Steps, together
from nextpick.errors import OverloadedError
from nextpick.stores.health import arrival
from nextpick.tally import Tally, listener
from nextpick_service.watching.metrics import count_batch

QUIET_TURNS = 2
"""A request needs one turn of the event loop to be read, and one to get here."""

ALWAYS_ROOM, ROOM_AT_FIRST = 2 * MOST_AT_ONCE, 1024
"""How many may wait however slow the worker is, and how many until its pace is known."""

LEAST_PACES, PACES = 3, 9
EVENTS_AT_ONCE, MOST_WAITING_EVENTS = 5000, 50_000


class Traveller(NamedTuple):
    steps: Steps[Any]
    size: int
    outcome: asyncio.Future[Any]
    joined: float


class Convoy(ABC):
    """A batch leaves when it is full, or the event loop has gone round without bringing more."""

    room: int

    def __init__(self) -> None:
        self._waiting: list[Traveller] = []
        self._loop = asyncio.get_running_loop()
        self._driver: asyncio.Task[None] | None = None
        self._comers = 0

    def check_room(self) -> None:
        self._comers += 1
        if self.is_full:
            raise OverloadedError

    def join(self, steps: Steps[Result], size: int = 1) -> asyncio.Future[Result]:
        self.check_room()
        outcome = self._loop.create_future()
        self._waiting.append(Traveller(steps, size, outcome, time.monotonic()))
        if self._driver is None or self._driver.done():
            self._driver = self._loop.create_task(self._drive(), context=Context())
        return outcome

    @property
    @abstractmethod
    def is_full(self) -> bool: ...

    @abstractmethod
    async def run(self, leaving: list[Traveller], tally: Tally) -> list[Any]: ...

    async def _drive(self) -> None:
        took = 0.0
        while self._waiting:
            await self._gather(took)
            began, tally = time.monotonic(), Tally()
            leaving = [each for each in self._board() if not each.outcome.done()]
            listener.set(tally)
            results = await self.run(leaving, tally) if leaving else []
            for traveller, result in zip(leaving, results, strict=True):
                if not (outcome := traveller.outcome).done():
                    failed = isinstance(result, Exception)
                    (outcome.set_exception if failed else outcome.set_result)(result)
            count_batch(tally, results)
            took = time.monotonic() - began

    async def _gather(self, seconds: float) -> None:
        """It takes a turn at least, in which the last batch's answers are sent.

        The loop accepts one connection a turn. So that a crowd does not wait unseen in the
        kernel, turns go on past a full batch, for as long as the last batch took.
        """
        quiet, end = 0, time.monotonic() + seconds
        while quiet < QUIET_TURNS:
            before = self._comers
            await asyncio.sleep(0)
            goes_on = len(self._waiting) < MOST_AT_ONCE or time.monotonic() < end
            quiet = 0 if before < self._comers and goes_on else quiet + 1

    def _board(self) -> list[Traveller]:
        sizes = list(accumulate(each.size for each in self._waiting[: self.room]))
        count = max(bisect_right(sizes, self.room), 1)
        leaving, self._waiting = self._waiting[:count], self._waiting[count:]
        return leaving


class ListConvoy(Convoy):
    """It takes no more requests than it can answer within `max_wait` at its present pace."""

    room = MOST_AT_ONCE

    def __init__(self, max_wait: float) -> None:
        super().__init__()
        self._max_wait, self._most_waiting = max_wait, float(ROOM_AT_FIRST)
        self._paces, self._last_end = deque[float](maxlen=PACES), 0.0

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= self._most_waiting

    async def run(self, leaving: list[Traveller], tally: Tally) -> list[Any]:
        began = time.monotonic()
        results = together([each.steps for each in leaving])
        ended = time.monotonic()
        tally.seconds["rules"] = ended - began - sum(tally.seconds.values())
        tally.seconds["queue"] = began - leaving[0].joined
        self._keep_pace(len(leaving), ended)
        return results

    def _keep_pace(self, answered: int, now: float) -> None:
        """Only a backlog shows the pace, and the median is not misled by one stall."""
        if not self._waiting:
            self._paces.clear()
        elif self._last_end:
            self._paces.append((now - self._last_end) / answered)
        self._last_end, self._most_waiting = now if self._waiting else 0.0, ROOM_AT_FIRST
        if len(self._paces) >= LEAST_PACES:
            self._most_waiting = max(self._max_wait / statistics.median(self._paces), ALWAYS_ROOM)

    def _board(self) -> list[Traveller]:
        """Whoever was let in on a wrong guess of the pace, and has waited far too long, goes."""
        too_old = time.monotonic() - 2 * self._max_wait
        late = bisect_right(self._waiting, too_old, key=lambda each: each.joined)
        if (late := min(late, len(self._waiting) - ALWAYS_ROOM)) > 0:
            for traveller in self._waiting[:late]:
                if not traveller.outcome.done():
                    traveller.outcome.set_exception(OverloadedError())
            del self._waiting[:late]
        return super()._board()


class WritingConvoy(Convoy):
    """Events that arrive during one write to the store share the next."""

    room = EVENTS_AT_ONCE

    @property
    def is_full(self) -> bool:
        return sum(each.size for each in self._waiting) >= MOST_WAITING_EVENTS

    async def run(self, leaving: list[Traveller], tally: Tally) -> list[Any]:
        arrival.set(leaving[0].joined)
        began = time.monotonic()
        results = await asyncio.to_thread(together, [each.steps for each in leaving])
        tally.seconds["write"] = time.monotonic() - began
        return results
