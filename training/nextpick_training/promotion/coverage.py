"""How much of an earlier snapshot a run's events still hold.

Everything here reads raw events, so it does not matter which of them count as positives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY, MATCHED, NO_KEY, NO_TIME, EventLog
from nextpick.data.ids import UNKNOWN
from nextpick.data.time_span import data_end, data_start

START_QUANTILE, RECENT_QUANTILE = 0.01, 0.95
"""The quantiles of the events' times that stand for an export's first and its recent events."""
MAX_START_JUMP = 0.3
"""The share of its length by which a window's start may outrun its end, as calendar months do."""
HEAVY_USER_QUANTILE = 0.9
"""No user weighs more than the one at this quantile, so a crawler's visits count for little."""
MAX_TRUNCATED_USERS = 2
"""How many users may lack their last events before an export counts as cut at some time."""
MIN_RETAINED_SHARE, MAX_GAP_SHARE = 0.1, 0.1
"""A window without times must keep this share of the rows, with at most this share of gaps."""


@dataclass(frozen=True)
class ExportPeriod:
    """The time that an export covers."""

    start: int
    recent: int
    end: int

    @classmethod
    def from_log(cls, log: EventLog) -> Self | None:
        """None without times. Live events are left out, as they outlast any export's window."""
        exported = is_from_file(log)
        if exported.any() and not exported.all():
            log = log.filter(exported)
        times = log.times[log.times != NO_TIME]
        if not len(times):
            return None
        early, late = np.quantile(
            times, [START_QUANTILE, RECENT_QUANTILE], method="nearest"
        ).tolist()
        return cls(max(data_start(log), early), late, data_end(log))

    @property
    def length(self) -> int:
        return max(self.end - self.start, 1)

    def expected_start(self, earlier: "ExportPeriod") -> int:
        """From when this export should hold the earlier one's events.

        A rolling window drops about as much time as it gains. A truncated export only drops some.
        """
        gained = max(min(self.end - earlier.end, self.recent - earlier.recent), 0)
        jump = MAX_START_JUMP * (earlier.recent - earlier.start) if gained else 0
        if self.start <= earlier.start + gained + jump:
            return self.start
        return earlier.start + gained


def is_from_file(log: EventLog) -> Bools:
    """Which events came from a file, whether or not they were also sent live."""
    return np.asarray(
        (log.extra_column("prints") == NO_KEY) | (log.extra_column("flags") & MATCHED != 0)
    )


@dataclass(frozen=True)
class PairDayCounts:
    """Distinct user-item pairs, each with the number of days on which it has events.

    So a row that is written twice counts once, and a pair that comes back counts each day.
    """

    pairs: Ints
    """Sorted. The user's row is in the upper 32 bits."""
    days: Ints

    @classmethod
    def from_events(cls, users: Array, items: Array, days: Array) -> Self:
        """Each user's events must come oldest first."""
        keys = users.astype(np.int64) << 32 | items
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        is_first = np.ones(len(keys), bool)
        is_first[1:] = (np.diff(keys) != 0) | (np.diff(days[order]) != 0)
        return cls(*np.unique(keys[is_first], return_counts=True))

    def days_missing_from(self, other: "PairDayCounts") -> Ints:
        """For each pair, how many of its days the other lacks."""
        places = other.pairs.searchsorted(self.pairs)
        found = np.append(other.pairs, -1)[places] == self.pairs
        held = np.append(other.days, 0)[places] * found
        return np.asarray((self.days - held).clip(min=0))


class SnapshotCoverage:
    """Compares a run's events with a snapshot's. The `departed` were erased or merged since."""

    def __init__(self, old: Dataset, new: Dataset, departed: Sequence[int] = ()) -> None:
        self._old = old.events
        self._new = new.events
        self.old_period = ExportPeriod.from_log(old.events)
        self.new_period = ExportPeriod.from_log(new.events)
        self._is_timed = self.old_period is not None and self.new_period is not None
        self.expected_from = NO_TIME
        """The snapshot's earlier events may have left a rolling window."""
        if self.old_period is not None and self.new_period is not None:
            self.expected_from = self.new_period.expected_start(self.old_period)
        departed_rows = [old.users.ids.row_of_hash(user) for user in departed]
        self._remains = ~np.isin(old.events.users, departed_rows)
        self._users = old.users.ids.rows(new.users.ids)[new.events.users]
        self._items = old.items.ids.rows(new.items.ids)[new.events.items]

    def findings(self) -> dict[str, Any]:
        """The figures that the verdict rests on."""
        old = self._old
        # Live events say nothing of an export, so they do not make two exports comparable.
        exported = self._remains & is_from_file(old)
        old_pairs = _pairs(old, self._remains)
        new_pairs = _pairs(self._new)
        return {
            "missing_pairs": round(self._share_missing(self._visits(self._due)), 4),
            "pairs": {"candidate": len(new_pairs), "live": len(old_pairs)},
            "comparable": len(_pairs(old, exported & self._due)),
            "exported": len(_pairs(old, exported)),
            "size_in_period": self._size_in_period(),
            "period_length": self._period_length(),
            "history_length": round(_median_length(new_pairs) / _median_length(old_pairs), 4),
        }

    def lacks_only_whole_users(self, tolerance: float) -> bool:
        """Whether the users who are still there have lost no more than this share."""
        stayed = np.isin(self._old.users, self._users)
        if self._is_timed and self.new_period is not None:
            # A file that was cut at some time lacks whole users too, but also others' last events.
            late = self._visits(self._due & stayed & (self._old.times > self.new_period.end))
            cut_short = np.unique(late.pairs[late.days_missing_from(self._held) > 0] >> 32)
            if len(cut_short) > MAX_TRUNCATED_USERS:
                return False
        visits = self._visits(self._due & stayed)
        return len(visits.pairs) > 0 and self._share_missing(visits) <= tolerance

    def lacks_only_early_rows(self) -> bool:
        """Whether the users who are still there lack only the start of their histories.

        This is how a window that has moved on shows in an export without times.
        """
        if self._is_timed:
            return False
        log = self._old
        is_held = np.isin(log.users.astype(np.int64) << 32 | log.items, self._held.pairs)
        if not is_held.any() or is_held.mean() < MIN_RETAINED_SHARE:
            return False
        held_before = np.append(0, np.cumsum(is_held))
        has_begun = held_before[1:] > held_before[log.offsets[log.users]]
        has_none = np.diff(held_before[log.offsets])[log.users] == 0
        expected = np.isin(log.users, self._users) & (has_begun | has_none)
        return bool(1 - is_held[expected].mean() <= MAX_GAP_SHARE)

    def share_of_new_rows(self, among: Bools) -> float:
        """The share of the marked new events whose user-item pair the snapshot lacks."""
        keys = self._users[among].astype(np.int64) << 32 | self._items[among]
        known = self._old.users.astype(np.int64) << 32 | self._old.items
        return float(np.isin(keys, known, invert=True).sum() / max(len(keys), 1))

    def _size_in_period(self) -> float | None:
        """The new pairs as a share of the snapshot's, in the time that both cover, if any."""
        start, end = NO_TIME, np.iinfo(np.int64).max
        if self.old_period is not None and self.new_period is not None:
            start, end = self.new_period.start, self.old_period.end
        old = len(_pairs(self._old, self._remains & (self._old.times >= start)))
        return round(len(_pairs(self._new, self._new.times <= end)) / old, 4) if old else None

    def _period_length(self) -> float:
        """The new export's length in time as a share of the snapshot's. 1 without times."""
        if self.old_period is None or self.new_period is None:
            return 1.0
        return round(self.new_period.length / self.old_period.length, 4)

    @cached_property
    def _due(self) -> Bools:
        return np.asarray(self._remains & (self._old.times >= self.expected_from))

    @cached_property
    def _held(self) -> PairDayCounts:
        """The new events in the snapshot's rows."""
        known = (self._users != UNKNOWN) & (self._items != UNKNOWN)
        days = self._days(self._new.times[known])
        return PairDayCounts.from_events(self._users[known], self._items[known], days)

    def _visits(self, marked: Bools) -> PairDayCounts:
        log = self._old
        return PairDayCounts.from_events(
            log.users[marked], log.items[marked], self._days(log.times[marked])
        )

    def _days(self, times: Ints) -> Ints:
        return times // DAY if self._is_timed else np.zeros(len(times), np.int64)

    def _share_missing(self, visits: PairDayCounts) -> float:
        if not len(visits.pairs):
            return 0.0
        _, users = np.unique(visits.pairs >> 32, return_inverse=True)
        totals = np.bincount(users, visits.days)
        shares = np.bincount(users, visits.days_missing_from(self._held)) / totals
        weights = totals.clip(max=np.quantile(totals, HEAVY_USER_QUANTILE, method="lower"))
        return float(np.average(shares, weights=weights))


def _pairs(log: EventLog, marked: Bools | slice = slice(None)) -> Ints:
    """The distinct user-item pairs of the marked events."""
    return np.unique(log.users[marked].astype(np.int64) << 32 | log.items[marked])


def _median_length(pairs: Ints) -> float:
    """How many different items the median user has."""
    _, lengths = np.unique(pairs >> 32, return_counts=True)
    return float(np.median(lengths)) if len(lengths) else 1.0
