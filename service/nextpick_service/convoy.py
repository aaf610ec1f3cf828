"""Answering the requests that are already waiting as one batch.

No request waits on a clock for company: a batch leaves as soon as the event loop has gone round
without bringing another request.
"""

import asyncio
from typing import Any

from nextpick.answering.batch import MOST_AT_ONCE
from nextpick.answering.steps import Result, Steps, together

QUIET_TURNS = 2
"""A request needs one turn of the loop to be read, and one to get here."""


class Convoy:
    def __init__(self) -> None:
        self._waiting: list[tuple[Steps[Any], asyncio.Future[Any]]] = []
        self._loop, self._quiet = asyncio.get_running_loop(), 0

    def join(self, steps: Steps[Result]) -> asyncio.Future[Result]:
        if not self._waiting:
            self._loop.call_soon(self._depart)
        self._waiting.append((steps, outcome := self._loop.create_future()))
        self._quiet = 0
        return outcome

    def _depart(self) -> None:
        self._quiet += 1
        if self._quiet > QUIET_TURNS or len(self._waiting) >= MOST_AT_ONCE:
            leaving, self._waiting = self._waiting[:MOST_AT_ONCE], self._waiting[MOST_AT_ONCE:]
            leaving = [(steps, outcome) for steps, outcome in leaving if not outcome.cancelled()]
            results = together([steps for steps, _ in leaving])
            for (_, outcome), result in zip(leaving, results, strict=True):
                if isinstance(result, Exception):
                    outcome.set_exception(result)
                else:
                    outcome.set_result(result)
        if self._waiting:
            self._loop.call_soon(self._depart)
