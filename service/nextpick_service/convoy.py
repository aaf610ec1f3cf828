"""Answering the requests that are already waiting stage by stage, rather than one by one.

One request runs more code than a processor's caches hold. A stage that runs for several requests
in a row finds its code and its tables warm. Nothing waits for company: a lone request is answered
at once.
"""

import asyncio
from typing import Any

from nextpick.answering.steps import Result, Steps

MOST_AT_ONCE = 32

Traveller = tuple[Steps[Any], asyncio.Future[Any]]


class Convoy:
    def __init__(self) -> None:
        self._waiting: list[Traveller] = []

    def join(self, steps: Steps[Result]) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._depart)
        self._waiting.append((steps, outcome := loop.create_future()))
        return outcome

    def _depart(self) -> None:
        moving, self._waiting = self._waiting[:MOST_AT_ONCE], self._waiting[MOST_AT_ONCE:]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._depart)
        moving = [(steps, outcome) for steps, outcome in moving if not outcome.cancelled()]
        while moving:
            moving = [traveller for traveller in moving if _advance(*traveller)]


def _advance(steps: Steps[Any], outcome: asyncio.Future[Any]) -> bool:
    """Whether there is more to do."""
    try:
        next(steps)
    except StopIteration as end:
        outcome.set_result(end.value)
    except Exception as error:
        outcome.set_exception(error)
    return not outcome.done()
