"""Counting live events for `trending`."""

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nextpick.answering.view import View
from nextpick.data.events import SECOND
from nextpick.errors import StoreUnavailableError
from nextpick.stores.base import PAGE, Event, Store
from nextpick.tally import count

WAIT_PER_ITEM, LONGEST_WAIT = SECOND // 500, 5 * SECOND
"""Each item that is written is then read by every worker, so many wait longer than a few."""

log = logging.getLogger("nextpick")


class HeatCounter:
    """Counts add up here before they go to the store. A crash loses those, but no event."""

    def __init__(self, store: Store, half_life: float) -> None:
        self._store, self._half_life, self._lock = store, half_life, threading.Lock()
        self._counts: defaultdict[str, float] = defaultdict(float)
        self._since = 0

    def add(self, view: View, events: Sequence[Event], now: int) -> None:
        """An item that the catalogue lacks is written at once: that is how workers hear of it."""
        self.write_if_due(now)
        rules = view.meaning.rules_of(event.type for event in events)
        values = np.array([event.value for event in events], np.float64)
        weights = view.meaning.weigh(np.arange(len(events)), rules, values).weights
        # A time in the future counts as now, or its item would trend until then.
        times, unknown = np.minimum([event.time for event in events], now), []
        with self._lock:
            counts, self._since = self._counts, self._since if self._counts else now
            since, faded = self._since, weights * 0.5 ** ((self._since - times) / self._half_life)
            for event, weight in zip(events, faded.tolist(), strict=True):
                if event.item not in counts and not view.catalogue.has(event.item):
                    unknown.append((event.item, weight, since))
                elif weight:
                    counts[event.item] += weight
        count("unknown_items", "event", len(unknown))
        self._write(unknown)

    def write_if_due(self, now: int) -> None:
        if abs(now - self._since) >= min(WAIT_PER_ITEM * len(self._counts), LONGEST_WAIT):
            self.write()

    def write(self) -> None:
        with self._lock:
            counts = [(item, weight, self._since) for item, weight in self._counts.items()]
            self._counts.clear()
        self._write(counts)

    def _write(self, counts: Sequence[tuple[str, float, int]]) -> None:
        try:
            for start in range(0, len(counts), PAGE):
                self._store.add_heat(counts[start : start + PAGE], self._half_life)
        except StoreUnavailableError as error:
            log.warning("Events were stored, but not counted for `trending`. %s", error)
