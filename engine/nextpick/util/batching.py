"""Runs several requests side by side, so that their expensive calls can be made as one.

A request's work is a generator, a `Batchable`. Where it needs an expensive call, it writes
`reply = yield call, argument`. `run_batch` advances every generator to its next `yield`, makes each
distinct call once with all the arguments that wait for it, and sends each generator its reply.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

from nextpick.util.instrumentation import record_count

Result = TypeVar("Result")
BatchedCall = Callable[[Sequence[Any]], Sequence[Any]]
"""Takes arguments and returns a reply for each. Requests that yield equal calls share one."""

Batchable = Generator[tuple[BatchedCall, Any], Any, Result]
"""Yields a batched call with one argument, is sent the reply, and finally returns its result."""

ERROR_LOG_INTERVAL_SECONDS = 60.0
"""A bug may fail hundreds of batches a second, so each kind of error is logged only this often."""

log = logging.getLogger("nextpick")
_next_log_time: dict[type[Exception], float] = {}


@runtime_checkable
class DegradableReply(Protocol):
    """A reply that can be made without some of its parts, and names those that failed."""

    @property
    def failed(self) -> Sequence[str]: ...


def run_one(generator: Batchable[Result]) -> Result:
    """Run one generator to its end, and return its result or raise its error."""
    return run_batch_or_raise([generator])[0]


def run_batch_or_raise(generators: Sequence[Batchable[Result]]) -> list[Result]:
    """Run the generators as one batch, and return their results or raise the first error."""
    results = []
    for outcome in run_batch(generators):
        if isinstance(outcome, Exception):
            raise outcome
        results.append(outcome)
    return results


def run_batch(generators: Sequence[Batchable[Result]]) -> list[Result | Exception]:
    """Run the generators as one batch, and return each one's result or the error that it raised.

    A generator that fails does not affect the others.
    """
    outcomes: list[Any] = [None] * len(generators)
    replies: list[tuple[int, Any]] = [(index, None) for index in range(len(generators))]
    while replies:
        # For each call, the arguments that wait for it, by the index of their generator.
        pending: defaultdict[BatchedCall, dict[int, Any]] = defaultdict(dict)
        for index, reply in replies:
            try:
                generator = generators[index]
                if isinstance(reply, Exception):
                    call, argument = generator.throw(reply)
                else:
                    call, argument = generator.send(reply)
            except StopIteration as end:
                outcomes[index] = end.value
            except Exception as error:
                outcomes[index] = error
            else:
                pending[call][index] = argument
        replies = []
        for call, arguments in pending.items():
            call_replies = _call_with_fallback(call, list(arguments.values()))
            replies.extend(zip(arguments, call_replies, strict=True))
    return outcomes


def _call_with_fallback(call: BatchedCall, arguments: list[Any]) -> Sequence[Any]:
    """Return a reply or an error for each argument. If the shared call fails, try each alone."""
    try:
        return call(arguments)
    except Exception as error:
        if len(arguments) == 1:
            return [error]
        batch_error = error
    replies = [_call_with_fallback(call, [argument])[0] for argument in arguments]
    if not any(_reports_same_failure(reply, batch_error) for reply in replies):
        _report_batch_failure(batch_error, len(arguments))
    return replies


def _reports_same_failure(reply: object, batch_error: Exception) -> bool:
    """Say whether a request met the batch's failure alone too, and so reports it by itself."""
    if isinstance(reply, DegradableReply):
        return bool(reply.failed)
    return type(reply) is type(batch_error)


def _report_batch_failure(error: Exception, size: int) -> None:
    record_count("batch_failures")
    now = time.monotonic()
    if now >= _next_log_time.get(type(error), now):
        _next_log_time[type(error)] = now + ERROR_LOG_INTERVAL_SECONDS
        log.error("A batch of %s requests failed, so each was run alone", size, exc_info=error)
