"""Reading live events on the request path."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from nextpick.answering.view import View
from nextpick.data.ids import stable_hash
from nextpick.errors import StoreUnavailableError
from nextpick.stores.base import Mark, Reading, Store
from nextpick.tally import lap
from nextpick.users.live_part import NOBODY, LivePart

LEAST_EVENTS, MOST_EVENTS = 4, 1_000_000
"""Users with this many live events are remembered, up to this many events in all."""

EVENTS_PER_ENTRY = 50
"""What an entry costs beside its events."""

log = logging.getLogger("nextpick")


class Remembered(NamedTuple):
    part: LivePart
    mark: Mark
    owned: tuple[int, ...]
    items: int
    """How many the catalogue had."""

    def suits(self, view: View, user: str) -> bool:
        """An older view may lack an item's row, and a newer one may have an unknown item's."""
        grown = len(view.catalogue) - self.items
        same_rows = grown == 0 or (grown > 0 and self.part.columns[0].min() >= 0)
        return bool(same_rows) and self.owned == view.owners.rows(user)


class LiveReader:
    """For one version. Every request asks the store, but only for what has come since the last.

    A failed store is left alone until it is back, so that requests do not each wait for it.
    """

    def __init__(self, store: Store, limit: int) -> None:
        self._store, self._limit = store, limit
        self._lock = threading.Lock()
        self._known = LRUCache[int, Remembered](
            max(MOST_EVENTS, 2 * limit), lambda each: len(each.part.new) + EVENTS_PER_ENTRY
        )

    def __call__(self, requests: Sequence[tuple[View, str | None]]) -> list[LivePart | None]:
        """In one round trip. None says that the store is away."""
        began = time.perf_counter()
        wanted = {(view, user): self._recall(view, user) for view, user in requests if user}
        try:
            readings = self._read([(user, old and old.mark) for (_, user), old in wanted.items()])
            parts: dict[tuple[View, str | None], LivePart] = {
                key: self._joined(*key, old, reading)
                for (key, old), reading in zip(wanted.items(), readings, strict=True)
            }
        except StoreUnavailableError:
            return [None if user else NOBODY for _, user in requests]
        finally:
            lap("store", began)
        return [parts.get(each, NOBODY) for each in requests]

    def forget(self, users: Iterable[int]) -> None:
        """By their hashes, as the ledger has them."""
        with self._lock:
            for user in users:
                self._known.pop(user, None)

    def retry(self) -> None:
        """Try a failed store, off the request path. Without this, a request does after a pause."""
        health = self._store.health
        if unread := health.unread:
            health.pause_reads(unread)
            with suppress(StoreUnavailableError):
                self._store.read_users([(user, None) for user in unread], 1)
                health.resume_reads()
                log.info("The store answers again")

    def _read(self, wanted: Sequence[tuple[str, Mark | None]]) -> list[Reading]:
        if self._store.health.reads_paused:
            raise StoreUnavailableError("The store failed a moment ago.")
        try:
            return self._store.read_users(wanted, self._limit) if wanted else []
        except StoreUnavailableError as error:
            log.warning("%s", error)
            self._store.health.pause_reads([user for user, _ in wanted])
            raise

    def _recall(self, view: View, user: str) -> Remembered | None:
        with self._lock:
            old = self._known.pop(stable_hash(user), None)
        return old if old and old.suits(view, user) else None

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
            remembered = Remembered(part, reading.mark, view.owners.rows(user), len(view.catalogue))
            with self._lock:
                self._known[stable_hash(user)] = remembered
        return part
