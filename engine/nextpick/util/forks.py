"""Makes `os.fork` safe for a process that has loaded a model, as under `gunicorn --preload`.

A child gets only the thread that forked. Whatever another thread had locked or half changed would
stay so for good. A fork therefore waits until no background step or request is running.
"""

# These modules take locks before a fork, which a step may need in order to end. Hooks run in the
# reverse order of their registration, so importing them here lets this module's hook run first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakSet

import filelock  # noqa: F401


class ForkListener(Protocol):
    """An object that must release something before a fork. No step or request runs meanwhile."""

    def before_fork(self) -> None: ...

    def after_fork_in_parent(self) -> None: ...


class ForkGuard:
    """A shared lock for work that many threads may do at once, but that no fork may interrupt."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no thread working and no pause, as a forked child must."""
        self._state_changed = threading.Condition()
        self._working_threads: set[int] = set()
        self._paused_by: int | None = None

    @contextmanager
    def block_forks(self) -> Iterator[None]:
        """Make forks wait until the block ends. A thread may nest such blocks."""
        thread = threading.get_ident()
        if thread in self._working_threads:
            yield
            return
        try:
            with self._state_changed:
                self._state_changed.wait_for(lambda: self._paused_by in (None, thread))
                self._working_threads.add(thread)
            yield
        finally:
            with self._state_changed:
                self._working_threads.discard(thread)
                if self._paused_by is not None:
                    self._state_changed.notify_all()

    @property
    def is_idle(self) -> bool:
        return not self._working_threads

    def pause(self) -> None:
        """Keep other threads from starting guarded work, and wait for those that are doing it."""
        thread = threading.get_ident()
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._paused_by is None)
            self._paused_by = thread
            self._state_changed.wait_for(lambda: self._working_threads <= {thread})

    def resume(self) -> None:
        """End this thread's pause, if it began one."""
        with self._state_changed:
            if self._paused_by == threading.get_ident():
                self._paused_by = None
                self._state_changed.notify_all()


background_guard = ForkGuard()
request_guard = ForkGuard()
listeners = WeakSet[ForkListener]()


def _before_fork() -> None:
    # Steps come first, so that requests are answered while a large version finishes loading.
    background_guard.pause()
    request_guard.pause()
    # A signal handler can fork in the middle of its own thread's request.
    if background_guard.is_idle and request_guard.is_idle:
        for listener in listeners:
            listener.before_fork()


def _after_fork_in_parent() -> None:
    try:
        for listener in listeners:
            listener.after_fork_in_parent()
    finally:
        request_guard.resume()
        background_guard.resume()


def _after_fork_in_child() -> None:
    background_guard.reset()
    request_guard.reset()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
