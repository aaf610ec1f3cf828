"""Making `os.fork` safe for a process that has loaded a model, as under `gunicorn --preload`.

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
    """Has something to put away before a fork. It is called while no step or request runs."""

    def before_fork(self) -> None: ...

    def after_fork_in_parent(self) -> None: ...


class ForkGuard:
    """Work that any number of threads may do at once, but that no fork may interrupt."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._working: set[int] = set()
        self._paused_by: int | None = None

    @contextmanager
    def block_forks(self) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._working:
            yield
            return
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._paused_by in (None, thread))
                self._working.add(thread)
            yield
        finally:
            with self._changed:
                self._working.discard(thread)
                if self._paused_by is not None:
                    self._changed.notify_all()

    @property
    def is_idle(self) -> bool:
        return not self._working

    def pause(self) -> None:
        """Keep other threads from starting such work, and wait for those that are doing it."""
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: self._paused_by is None)
            self._paused_by = thread
            self._changed.wait_for(lambda: self._working <= {thread})

    def resume(self) -> None:
        with self._changed:
            if self._paused_by == threading.get_ident():
                self._paused_by = None
                self._changed.notify_all()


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
