"""Tracking a store's failures within one process, so that no caller waits out a timeout twice."""

import math
import time
from contextvars import ContextVar
from typing import NamedTuple

from nextpick.errors import StoreUnavailableError

READ_PAUSE_SECONDS = 1.0
"""How long requests skip reading the store after a read has failed."""

MAX_WAIT_SECONDS = 0.25
"""How long a request may have waited during a failure and still try the store.

With one default timeout on top of this, a write is still refused within two seconds.
"""

request_arrival = ContextVar("arrival", default=math.inf)
"""When the request that is being served arrived, on the monotonic clock."""


class StoreTimeouts(NamedTuple):
    """How many seconds a read and a write may take."""

    read: float
    write: float
    missing_replica: float = 0.0
    """How long writes are refused after a Redis primary has lost its replicas."""


class CircuitBreaker:
    """Remembers a store's recent failures, so that callers can fail fast and not wait for it."""

    def __init__(self, timeouts: StoreTimeouts) -> None:
        self.timeouts = timeouts
        self.failures = 0
        """How many calls to the store have failed."""
        self.recoveries = 0
        """How often the store had lost data and was restored."""
        self.unread_users: list[str] = []
        """The users whose read failed, if no read of them has worked since."""
        self._failed_at = -math.inf
        self._paused_until = 0.0

    def record_failure(self) -> None:
        self.failures += 1
        self._failed_at = time.monotonic()

    def raise_if_failed_while_waiting(self) -> None:
        """Refuse the current request if it has already waited while the store was failing."""
        arrived_at = request_arrival.get()
        if arrived_at < self._failed_at and time.monotonic() > arrived_at + MAX_WAIT_SECONDS:
            raise StoreUnavailableError("The store failed while this request was waiting for it.")

    @property
    def reads_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def pause_reads(self, unread_users: list[str]) -> None:
        """Pause reads for READ_PAUSE_SECONDS, and remember which users could not be read."""
        self.unread_users = unread_users
        self._paused_until = time.monotonic() + READ_PAUSE_SECONDS

    def resume_reads(self) -> None:
        self.unread_users = []
        self._paused_until = 0.0
