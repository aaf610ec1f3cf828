"""Work that pauses for errands, so that several requests can have theirs done in one call."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

from nextpick.util.instrumentation import record_count

Result = TypeVar("Result")
BatchedCall = Callable[[Sequence[Any]], Sequence[Any]]
"""From arguments to a reply for each. Errands whose runs are equal share a call."""

Batchable = Generator[tuple[BatchedCall, Any], Any, Result]
"""Yields a run and its own argument, and is sent the reply."""

ERROR_LOG_INTERVAL_SECONDS = 60.0
"""A bug may fail hundreds of batches a second, so each kind of error is logged only this often."""

log = logging.getLogger("nextpick")
_quiet_until: dict[type[Exception], float] = {}


@runtime_checkable
class DegradableReply(Protocol):
    """A reply that can be made without some of its parts, and names those that failed."""

    @property
    def failed(self) -> Sequence[str]: ...


def run_one(steps: Batchable[Result]) -> Result:
    return run_batch_or_raise([steps])[0]


def run_batch_or_raise(works: Sequence[Batchable[Result]]) -> list[Result]:
    results = []
    for outcome in run_batch(works):
        if isinstance(outcome, Exception):
            raise outcome
        results.append(outcome)
    return results


def run_batch(works: Sequence[Batchable[Result]]) -> list[Result | Exception]:
    """One that fails gives its error, and takes no other with it."""
    outcomes: list[Any] = [None] * len(works)
    replies: list[tuple[int, Any]] = [(place, None) for place in range(len(works))]
    while replies:
        errands: defaultdict[BatchedCall, dict[int, Any]] = defaultdict(dict)
        for place, reply in replies:
            try:
                work = works[place]
                run, argument = (
                    work.throw(reply) if isinstance(reply, Exception) else work.send(reply)
                )
            except StopIteration as end:
                outcomes[place] = end.value
            except Exception as error:
                outcomes[place] = error
            else:
                errands[run][place] = argument
        replies = [
            pair
            for run, waiting in errands.items()
            for pair in zip(waiting, _replies(run, list(waiting.values())), strict=True)
        ]
    return outcomes


def _replies(run: BatchedCall, arguments: list[Any]) -> Sequence[Any]:
    """Give a reply for each argument. If a shared call fails, each is tried alone."""
    try:
        return run(arguments)
    except Exception as error:
        if len(arguments) == 1:
            return [error]
        batch_error = error
    replies = [_replies(run, [each])[0] for each in arguments]
    if not any(_explains(reply, batch_error) for reply in replies):
        _report_batch_failure(batch_error, len(arguments))
    return replies


def _explains(reply: object, batch_error: Exception) -> bool:
    """Say whether a request met the batch's failure alone too, and so reports it by itself."""
    if isinstance(reply, DegradableReply):
        return bool(reply.failed)
    return type(reply) is type(batch_error)


def _report_batch_failure(error: Exception, size: int) -> None:
    record_count("batch_failures")
    now = time.monotonic()
    if now >= _quiet_until.get(type(error), now):
        _quiet_until[type(error)] = now + ERROR_LOG_INTERVAL_SECONDS
        log.error("A batch of %s requests failed, so each was run alone", size, exc_info=error)
