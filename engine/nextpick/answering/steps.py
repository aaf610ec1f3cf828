"""Work that pauses for errands, so that several requests can have theirs done in one call."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")
Run = Callable[[Sequence[Any]], Sequence[Any]]
"""From arguments to a reply for each. Errands whose runs are equal share a call."""

Steps = Generator[tuple[Run, Any], Any, Result]
"""Yields a run and its own argument, and is sent the reply."""


def completed(steps: Steps[Result]) -> Result:
    return all_completed([steps])[0]


def all_completed(works: Sequence[Steps[Result]]) -> list[Result]:
    results = []
    for outcome in together(works):
        if isinstance(outcome, Exception):
            raise outcome
        results.append(outcome)
    return results


def together(works: Sequence[Steps[Result]]) -> list[Result | Exception]:
    """One that fails gives its error, and takes no other with it."""
    outcomes: list[Any] = [None] * len(works)
    replies: list[tuple[int, Any]] = [(place, None) for place in range(len(works))]
    while replies:
        errands: defaultdict[Run, dict[int, Any]] = defaultdict(dict)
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


def _replies(run: Run, arguments: list[Any]) -> Sequence[Any]:
    """If a shared call fails, each is tried alone, which shows whose fault it is."""
    if len(arguments) > 1:
        with suppress(Exception):
            return run(arguments)
        return [_replies(run, [each])[0] for each in arguments]
    try:
        return run(arguments)
    except Exception as error:
        return [error]
