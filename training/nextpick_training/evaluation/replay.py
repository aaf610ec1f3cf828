"""The trending counts as they stood before a moment of the past."""

from dataclasses import replace

import numpy as np

from nextpick.answering.history import History
from nextpick.answering.trend import HALF_LIVES, Trend
from nextpick.answering.view import View
from nextpick.data.arrays import Rows
from nextpick.data.events import NO_TIME, EventLog
from nextpick_training.evaluation.splits import Case

MOST_EVENTS = 10_000
"""Of more than this in the window, evenly spaced ones stand for the rest."""


class Replay:
    def __init__(self, view: View, log: EventLog, items: Rows) -> None:
        """`items` has each event's item as a row of the version, which may be UNKNOWN."""
        self._log, self._ties, self._half_life = log, view.version.ties, view.half_life
        events = np.flatnonzero((items >= 0) & (log.times != NO_TIME))
        events = events[np.argsort(log.times[events], kind="stable")]
        self._items, self._times, self._weights = (
            items[events],
            log.times[events],
            log.weights[events],
        )

    def joined(self, history: History, case: Case) -> History:
        """Nothing of the case's own moment is counted."""
        now = int(self._log.times[case.start])
        start, end = self._times.searchsorted([now - int(HALF_LIVES * self._half_life), now])
        if start == end:
            return history
        step = -(-(end - start) // MOST_EVENTS)
        window = slice(start, end, step)
        counts = (
            step * self._weights[window] * 0.5 ** ((now - self._times[window]) / self._half_life)
        )
        rows, places = np.unique(self._items[window], return_inverse=True)
        return replace(history, trend=Trend.of(rows, np.bincount(places, counts), self._ties))
