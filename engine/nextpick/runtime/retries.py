"""Running the batches of a long job, which must outlast a short outage of the store."""

from collections.abc import Callable, Sequence
from time import sleep
from typing import Protocol, TypeVar

from nextpick.errors import NextpickError, StoreUnavailableError
from nextpick.storage.base import Store
from nextpick.storage.health import READ_PAUSE_SECONDS
from nextpick.util.batching import Batchable, run_batch_or_raise

MAX_ATTEMPTS = 30
"""A batch's attempts are about a second apart, so they outlast a default Redis failover."""


class Degradable(Protocol):
    """An answer that names what was missing when it was made."""

    @property
    def degraded(self) -> Sequence[str]: ...


Element = TypeVar("Element")
Answer = TypeVar("Answer", bound=Degradable)


def answer_with_retries(
    store: Store, answer: Callable[[Element], Batchable[Answer]], batch: Sequence[Element]
) -> list[Answer]:
    """Answer a batch, retrying while the store is down. Raise if any answer stays degraded."""
    for _ in range(MAX_ATTEMPTS):
        answers = run_batch_or_raise([answer(element) for element in batch])
        reasons = {reason for each in answers for reason in each.degraded}
        if not reasons:
            return answers
        if not store.breaker.reads_paused:
            break
        sleep(READ_PAUSE_SECONDS)
    error_type = StoreUnavailableError if "store_unavailable" in reasons else NextpickError
    raise error_type(f"Nothing was written: {', '.join(sorted(reasons))}. Try again.")
