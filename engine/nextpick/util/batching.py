"""Runs several requests side by side, so that their expensive calls can be made as one.

A request's work is a generator, a `Batchable`. Where it needs an expensive call, it writes
`reply = yield call, argument`. `run_batch` advances every generator to its next `yield`, makes each
distinct call once with all the arguments that wait for it, and sends each generator its reply.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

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


class StoreRead(ABC):
    """A batched call that waits for a store. The service may make several at once, in threads."""

    @abstractmethod
    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """Return a reply for each argument."""

    @abstractmethod
    def needs_store(self, arguments: Sequence[Any]) -> bool:
        """Say whether a call with these arguments would ask the store now."""


class BatchStep(NamedTuple):
    """Where some generators stand after each has run to its next `yield` or to its end."""

    outcomes: dict[int, Any]
    """The result or the error of each that has ended, by its index."""
    pending: dict[BatchedCall, dict[int, Any]]
    """For each call, the argument of each generator that waits for it."""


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
    outcomes: dict[int, Any] = {}
    replies: list[tuple[int, Any]] = [(index, None) for index in range(len(generators))]
    while replies:
        step = advance(generators, replies)
        outcomes |= step.outcomes
        replies = []
        for call, arguments in step.pending.items():
            call_replies = call_with_fallback(call, list(arguments.values()))
            replies.extend(zip(arguments, call_replies, strict=True))
    return [outcomes[index] for index in range(len(generators))]


def advance(generators: Sequence[Batchable[Any]], replies: Iterable[tuple[int, Any]]) -> BatchStep:
    """Send each reply to the generator with its index. None starts one, and an error is thrown."""
    outcomes: dict[int, Any] = {}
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
    return BatchStep(outcomes, pending)


def call_with_fallback(call: BatchedCall, arguments: list[Any]) -> Sequence[Any]:
    """Return a reply or an error for each argument. If the shared call fails, try each alone."""
    try:
        return call(arguments)
    except Exception as error:
        if len(arguments) == 1:
            return [error]
        batch_error = error
    replies = [call_with_fallback(call, [argument])[0] for argument in arguments]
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
