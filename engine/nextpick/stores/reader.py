"""Reading live events on the request path."""

import logging
import time

from nextpick.errors import StoreUnavailableError
from nextpick.stores.base import LiveUser, Store

PAUSE_SECONDS = 1.0

log = logging.getLogger("nextpick")


class LiveReader:
    """Leaves a failed store alone for a moment, so that requests do not each wait for a timeout."""

    def __init__(self, store: Store, limit: int) -> None:
        self._store = store
        self._limit = limit
        self._paused_until = 0.0

    def read(self, user: str) -> LiveUser:
        if time.monotonic() < self._paused_until:
            raise StoreUnavailableError("The store failed a moment ago.")
        try:
            return self._store.read_user(user, self._limit)
        except StoreUnavailableError as error:
            log.warning("%s", error)
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            raise

    def resume(self) -> None:
        """The store is known to be back."""
        self._paused_until = 0.0
