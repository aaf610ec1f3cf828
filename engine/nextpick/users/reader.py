"""Reading live events on the request path."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from nextpick.answering.view import View
from nextpick.errors import StoreUnavailableError
from nextpick.stores.base import Mark, Reading, Store
from nextpick.users.live_part import NOBODY, LivePart

PAUSE_SECONDS = 1.0
LEAST_EVENTS, MOST_EVENTS = 4, 1_000_000
"""Users with this many live events are remembered, up to this many events in all."""

EVENTS_PER_ENTRY = 50
"""What an entry costs beside its events."""

log = logging.getLogger("nextpick")


class Remembered(NamedTuple):
    part: LivePart
    mark: Mark
    basis: tuple[object, ...]


class LiveReader:
    """For one version. Every request asks the store, but only for what has come since the last.

    A failed store is left alone for a moment, so that requests do not each wait for a timeout.
    """

    def __init__(self, store: Store, limit: int) -> None:
        self._store, self._limit, self._paused_until = store, limit, 0.0
        self._lock = threading.Lock()
        self._known = LRUCache[str, Remembered](
            max(MOST_EVENTS, 2 * limit), lambda each: len(each.part.new) + EVENTS_PER_ENTRY
        )

    def __call__(self, requests: Sequence[tuple[View, str | None]]) -> list[LivePart | None]:
        """In one round trip. None says that the store is away."""
        wanted = {(view, user): self._recall(view, user) for view, user in requests if user}
        try:
            readings = self._read([(user, old and old.mark) for (_, user), old in wanted.items()])
            parts: dict[tuple[View, str | None], LivePart] = {
                key: self._joined(*key, old, reading)
                for (key, old), reading in zip(wanted.items(), readings, strict=True)
            }
        except StoreUnavailableError:
            return [None if user else NOBODY for _, user in requests]
        return [parts.get(each, NOBODY) for each in requests]

    def resume(self) -> None:
        """The store is known to be back."""
        self._paused_until = 0.0

    def _read(self, wanted: Sequence[tuple[str, Mark | None]]) -> list[Reading]:
        if time.monotonic() < self._paused_until:
            raise StoreUnavailableError("The store failed a moment ago.")
        try:
            return self._store.read_users(wanted, self._limit) if wanted else []
        except StoreUnavailableError as error:
            log.warning("%s", error)
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            raise

    def _recall(self, view: View, user: str) -> Remembered | None:
        with self._lock:
            old = self._known.pop(user, None)
        return old if old and old.basis == _basis(view, user, old.part) else None

    def _joined(self, view: View, user: str, old: Remembered | None, reading: Reading) -> LivePart:
        if not (reading.events or reading.continues or reading.attributes is not None):
            return NOBODY
        part = LivePart.of(view, user, reading.events, reading.attributes)
        if old and reading.continues:
            if not part.new.all():
                # The row that it matched may stand for an earlier event already.
                return self._joined(view, user, None, *self._read([(user, None)]))
            part = old.part.followed_by(part, self._limit)
        if len(part.new) >= LEAST_EVENTS:
            with self._lock:
                self._known[user] = Remembered(part, reading.mark, _basis(view, user, part))
        return part


def _basis(view: View, user: str, part: LivePart) -> tuple[object, ...]:
    """What the columns rest on. An item without a row may get one when the catalogue grows."""
    return view.owners.rows(user), part.columns[0].min() < 0 and len(view.catalogue)
