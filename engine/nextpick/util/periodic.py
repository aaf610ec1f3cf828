"""Steps that are repeated in the background, each on a thread of its own."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nextpick.errors import NextpickError
from nextpick.util import forks

POLL_SECONDS = 0.2
SHUTDOWN_WAIT_SECONDS = 2.0
"""A step that takes longer, such as loading a large version, is not waited for at the end."""

log = logging.getLogger("nextpick")


@contextmanager
def run_periodically(*steps: Callable[[], None], seconds: float = POLL_SECONDS) -> Iterator[None]:
    """Repeat each step on its own thread until the block ends, waiting `seconds` before a run."""
    stop = threading.Event()
    starting_pid = os.getpid()
    threads = [
        threading.Thread(target=_repeat, args=(step, seconds, stop), daemon=True) for step in steps
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        # A forked child has none of the threads.
        if os.getpid() == starting_pid:
            stop.set()
            deadline = time.monotonic() + SHUTDOWN_WAIT_SECONDS
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))


def _repeat(step: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    """Run a step until `stop` is set. An error that repeats is logged only the first time."""
    last_error = ""
    while not stop.wait(seconds):
        with forks.background_guard.block_forks():
            try:
                if not stop.is_set():
                    step()
            except Exception as error:
                if repr(error) != last_error:
                    is_unexpected = not isinstance(error, NextpickError)
                    log.error("%s", error, exc_info=is_unexpected)
                last_error = repr(error)
            else:
                last_error = ""
