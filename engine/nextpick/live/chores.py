"""Steps that are repeated in the background, each on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nextpick.errors import NextpickError

POLL_SECONDS = 0.2
PARTING_SECONDS = 2.0
"""A step that takes longer, such as loading a large version, is not waited for at the end."""

log = logging.getLogger("nextpick")


@contextmanager
def repeating(*steps: Callable[[], None], seconds: float = POLL_SECONDS) -> Iterator[None]:
    stop = threading.Event()
    threads = [
        threading.Thread(target=_repeat, args=(step, seconds, stop), daemon=True) for step in steps
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + PARTING_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _repeat(step: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    """A failure is logged once, however long it lasts."""
    last = ""
    while not stop.wait(seconds):
        try:
            step()
        except Exception as error:
            if repr(error) != last:
                log.error("%s", error, exc_info=not isinstance(error, NextpickError))
            last = repr(error)
        else:
            last = ""
