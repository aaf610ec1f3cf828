"""What one process knows of its store's trouble, so that no caller waits for it twice."""

import math
import time
from contextvars import ContextVar
from typing import NamedTuple

from nextpick.errors import StoreUnavailableError

READ_PAUSE_SECONDS = 1.0
MAX_WAIT_SECONDS = 0.25
"""With one default timeout on top of this, a write is still refused within two seconds."""

request_arrival = ContextVar("arrival", default=math.inf)
"""When the request that is being served came in, on the monotonic clock."""


class StoreTimeouts(NamedTuple):
    """In seconds."""

    read: float
    write: float


class CircuitBreaker:
    def __init__(self, timeouts: StoreTimeouts) -> None:
        self.timeouts = timeouts
        self.failures, self._failed_at = 0, -math.inf
        self.recoveries = 0
        """How often the store had lost data and was restored."""
        self._paused_until = 0.0
        self.unread_users: list[str] = []
        """The users whose reading failed, if it has not worked since."""

    def record_failure(self) -> None:
        self.failures, self._failed_at = self.failures + 1, time.monotonic()

    def raise_if_failed_while_waiting(self) -> None:
        """A request that has already waited while the store was failing does not try it again."""
        if (
            came := request_arrival.get()
        ) < self._failed_at and time.monotonic() > came + MAX_WAIT_SECONDS:
            raise StoreUnavailableError("The store failed while this request was waiting for it.")

    @property
    def reads_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def pause_reads(self, unread: list[str]) -> None:
        self.unread_users, self._paused_until = unread, time.monotonic() + READ_PAUSE_SECONDS

    def resume_reads(self) -> None:
        self.unread_users, self._paused_until = [], 0.0
