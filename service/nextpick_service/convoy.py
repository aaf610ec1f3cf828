"""Taking the requests that are already waiting as one batch. None waits on a clock for company."""

import asyncio
from bisect import bisect_right
from itertools import accumulate
from typing import Any, NamedTuple

from nextpick.answering.batch import MOST_AT_ONCE
from nextpick.answering.steps import Result, Steps, together

QUIET_TURNS = 2
"""A request needs one turn of the event loop to be read, and one to get here."""

EVENTS_AT_ONCE = 5000


class Traveller(NamedTuple):
    steps: Steps[Any]
    size: int
    outcome: asyncio.Future[Any]


class Convoy:
    """A batch leaves when it is full, or the event loop has gone round without bringing more."""

    room = MOST_AT_ONCE

    def __init__(self) -> None:
        self._waiting: list[Traveller] = []
        self._loop = asyncio.get_running_loop()
        self._driver: asyncio.Task[None] | None = None

    def join(self, steps: Steps[Result], size: int = 1) -> asyncio.Future[Result]:
        self._waiting.append(Traveller(steps, size, outcome := self._loop.create_future()))
        if self._driver is None or self._driver.done():
            self._driver = self._loop.create_task(self._drive())
        return outcome

    async def run(self, works: list[Steps[Any]]) -> list[Any]:
        return together(works)

    async def _drive(self) -> None:
        while self._waiting:
            await self._gather()
            leaving = [each for each in self._board() if not each.outcome.cancelled()]
            results = await self.run([each.steps for each in leaving])
            for (_, _, outcome), result in zip(leaving, results, strict=True):
                if not outcome.cancelled():
                    failed = isinstance(result, Exception)
                    (outcome.set_exception if failed else outcome.set_result)(result)

    async def _gather(self) -> None:
        """It takes a turn at least, in which the last batch's answers are sent."""
        quiet = 0
        while quiet < QUIET_TURNS:
            before = len(self._waiting)
            await asyncio.sleep(0)
            quiet = 0 if before < len(self._waiting) < MOST_AT_ONCE else quiet + 1

    def _board(self) -> list[Traveller]:
        sizes = list(accumulate(each.size for each in self._waiting[: self.room]))
        count = max(bisect_right(sizes, self.room), 1)
        leaving, self._waiting = self._waiting[:count], self._waiting[count:]
        return leaving


class WritingConvoy(Convoy):
    """Events that arrive during one write to the store share the next."""

    room = EVENTS_AT_ONCE

    async def run(self, works: list[Steps[Any]]) -> list[Any]:
        return await asyncio.to_thread(together, works)
