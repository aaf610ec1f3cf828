"""Measures how much of an earlier snapshot a run's events still hold.

A truncated or scrambled export lacks many of the user-item pairs that the live version has.
Everything here reads raw events, so it does not matter which of them count as positives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY, MATCHED, NO_KEY, NO_TIME, EventLog
from nextpick.data.ids import PLACEHOLDER_IDS, UNKNOWN
from nextpick.data.time_span import data_end, data_start
from nextpick.registry.metadata import ComparedCounts, GateFindings

START_QUANTILE = 0.01
"""The quantile of the events' times that stands for an export's first events."""
RECENT_QUANTILE = 0.95
"""The quantile of the events' times that stands for an export's recent events."""
MAX_START_JUMP = 0.3
"""The share of its length by which a window's start may outrun its end, as calendar months do."""
HEAVY_USER_QUANTILE = 0.9
"""No user weighs more than the one at this quantile, so a crawler's visits count for little."""
MAX_TRUNCATED_USERS = 2
"""How many users may lack their last events before an export counts as cut at some time."""
MIN_RETAINED_SHARE = 0.1
"""A moving window without times must keep this share of the snapshot's rows."""
MAX_GAP_SHARE = 0.1
"""Such a window may lack this share of the rows that it should have kept."""

ITEM_BITS = 32
"""A pair key has the item's row in this many low bits, and the user's row above them."""


@dataclass(frozen=True)
class ExportPeriod:
    """The period that an export covers, in epoch microseconds, ignoring stray early times."""

    start: int
    recent: int
    """The time at RECENT_QUANTILE, which a few late events cannot move."""
    end: int

    @classmethod
    def from_log(cls, log: EventLog) -> Self | None:
        """Return the period of a log's exported events, or None if they have no times.

        Live events are left out, unless there are no others, as they outlast any export's window.
        """
        is_exported = is_from_file(log)
        if is_exported.any() and not is_exported.all():
            log = log.filter(is_exported)
        times = log.times[log.times != NO_TIME]
        if not len(times):
            return None
        quantiles = np.quantile(times, [START_QUANTILE, RECENT_QUANTILE], method="nearest")
        early, recent = quantiles.tolist()
        return cls(start=max(data_start(log), early), recent=recent, end=data_end(log))

    @property
    def length(self) -> int:
        """The period's length, which is at least 1 so that it can be divided by."""
        return max(self.end - self.start, 1)

    def expected_start(self, earlier: "ExportPeriod") -> int:
        """Return the time from which this export should hold the earlier export's events.

        A rolling window drops about as much time as it gains. A truncated export only drops some.
        """
        gained = min(self.end - earlier.end, self.recent - earlier.recent)
        gained = max(gained, 0)
        allowed_jump = MAX_START_JUMP * (earlier.recent - earlier.start) if gained else 0
        if self.start <= earlier.start + gained + allowed_jump:
            return self.start
        return earlier.start + gained


@dataclass(frozen=True)
class PairDayCounts:
    """Distinct user-item pairs, each with the number of days on which it has events.

    So a row that is written twice counts once, and a pair that comes back counts each day.
    """

    pairs: Ints
    """[pairs]: the sorted keys, as `pair_keys` makes them."""
    days: Ints
    """[pairs]: the number of days."""

    @classmethod
    def from_events(cls, users: Array, items: Array, days: Array) -> Self:
        """Count from each event's user, item and day. Each user's events must be oldest first."""
        keys = pair_keys(users, items)
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        is_first_of_day = np.ones(len(keys), bool)
        is_first_of_day[1:] = (np.diff(keys) != 0) | (np.diff(days[order]) != 0)
        pairs, day_counts = np.unique(keys[is_first_of_day], return_counts=True)
        return cls(pairs, day_counts)

    def days_missing_from(self, other: "PairDayCounts") -> Ints:
        """Return [pairs]: how many fewer days each of these pairs has in `other`."""
        positions = other.pairs.searchsorted(self.pairs)
        # The appended entries serve the pairs that sort after all of the other's.
        is_in_other = np.append(other.pairs, -1)[positions] == self.pairs
        other_days = np.where(is_in_other, np.append(other.days, 0)[positions], 0)
        return np.asarray((self.days - other_days).clip(min=0))


class SnapshotCoverage:
    """Compares a run's events (`new`) with those of an earlier snapshot (`old`).

    `departed_users` has the hashes of the users who were erased or merged since the snapshot. Their
    events are not expected in the new data.
    """

    def __init__(self, old: Dataset, new: Dataset, departed_users: Sequence[int] = ()) -> None:
        self._old = old.events
        self._new = new.events
        self.old_period = ExportPeriod.from_log(old.events)
        self.new_period = ExportPeriod.from_log(new.events)
        self._both_have_times = self.old_period is not None and self.new_period is not None

        self.expected_from = NO_TIME
        """Old events are expected from this time. Earlier ones may have left a rolling window."""
        if self.old_period is not None and self.new_period is not None:
            self.expected_from = self.new_period.expected_start(self.old_period)

        departed_rows = [old.users.ids.row_of_hash(user) for user in departed_users]
        # For each old event, whether its user is neither erased nor merged.
        self._is_of_remaining_user = ~np.isin(old.events.users, departed_rows)
        # An older version may hold events on placeholders, which are no longer read from files.
        self._is_of_remaining_user &= ~np.isin(
            old.events.items, old.items.ids.rows(PLACEHOLDER_IDS)
        )
        # Each new event's user and item in the snapshot's rows, or UNKNOWN.
        self._new_users = old.users.ids.rows(new.users.ids)[new.events.users]
        self._new_items = old.items.ids.rows(new.items.ids)[new.events.items]

    def findings(self) -> GateFindings:
        """Return new findings that hold the measurements of the two sides' pairs."""
        old = self._old
        # Live events say nothing of an export, so they do not make two exports comparable.
        is_exported = self._is_of_remaining_user & is_from_file(old)
        old_pairs = _distinct_pairs(old, self._is_of_remaining_user)
        new_pairs = _distinct_pairs(self._new)
        missing_share = self._missing_share(self._old_pair_days(self._is_expected))
        history_ratio = _median_items_per_user(new_pairs) / _median_items_per_user(old_pairs)
        return GateFindings(
            missing_pairs=round(missing_share, 4),
            pairs=ComparedCounts(candidate=len(new_pairs), live=len(old_pairs)),
            comparable=len(_distinct_pairs(old, is_exported & self._is_expected)),
            exported=len(_distinct_pairs(old, is_exported)),
            size_in_period=self._size_ratio_in_shared_period(),
            period_length=self._period_length_ratio(),
            history_length=round(history_ratio, 4),
        )

    def lacks_only_whole_users(self, tolerance: float) -> bool:
        """Say whether the users who are still there lack at most this share of their pairs."""
        user_stayed = np.isin(self._old.users, self._new_users)
        is_expected = self._is_expected & user_stayed
        if self._both_have_times and self.new_period is not None:
            # A file that was cut at some time lacks whole users too, but also others' last events.
            late = self._old_pair_days(is_expected & (self._old.times > self.new_period.end))
            is_missing = late.days_missing_from(self._new_pair_days) > 0
            truncated_users = np.unique(_users_of(late.pairs[is_missing]))
            if len(truncated_users) > MAX_TRUNCATED_USERS:
                return False
        expected = self._old_pair_days(is_expected)
        return len(expected.pairs) > 0 and self._missing_share(expected) <= tolerance

    def lacks_only_early_rows(self) -> bool:
        """Say whether the users who are still there lack only the start of their histories.

        This is how a window that has moved on shows in an export without times.
        """
        if self._both_have_times:
            return False
        old = self._old
        is_kept = np.isin(pair_keys(old.users, old.items), self._new_pair_days.pairs)
        if not is_kept.any() or is_kept.mean() < MIN_RETAINED_SHARE:
            return False

        # Once one of a user's rows is kept, all their later rows should be. A user who is still
        # there but kept no row at all is missing every one.
        kept_before = np.append(0, np.cumsum(is_kept))
        follows_kept_row = kept_before[1:] > kept_before[old.offsets[old.users]]
        kept_per_user = np.diff(kept_before[old.offsets])
        user_kept_nothing = kept_per_user[old.users] == 0
        user_stayed = np.isin(old.users, self._new_users)
        is_expected = user_stayed & (follows_kept_row | user_kept_nothing)
        gap_share = 1 - is_kept[is_expected].mean()
        return bool(gap_share <= MAX_GAP_SHARE)

    def share_of_new_rows(self, event_mask: Bools) -> float:
        """Return the share of the marked new events whose user-item pair the snapshot lacks."""
        new_keys = pair_keys(self._new_users[event_mask], self._new_items[event_mask])
        old_keys = pair_keys(self._old.users, self._old.items)
        is_new_pair = np.isin(new_keys, old_keys, invert=True)
        return float(is_new_pair.sum() / max(len(new_keys), 1))

    def _size_ratio_in_shared_period(self) -> float | None:
        """Return new pairs over old pairs in the time that both cover, or None if there is none."""
        start = NO_TIME
        end = np.iinfo(np.int64).max
        if self.old_period is not None and self.new_period is not None:
            start = self.new_period.start
            end = self.old_period.end
        is_old_in_period = self._is_of_remaining_user & (self._old.times >= start)
        old_count = len(_distinct_pairs(self._old, is_old_in_period))
        if not old_count:
            return None
        new_count = len(_distinct_pairs(self._new, self._new.times <= end))
        return round(new_count / old_count, 4)

    def _period_length_ratio(self) -> float:
        """Return the new export's length in time over the snapshot's, or 1 without times."""
        if self.old_period is None or self.new_period is None:
            return 1.0
        return round(self.new_period.length / self.old_period.length, 4)

    @cached_property
    def _is_expected(self) -> Bools:
        """For each old event, whether the new data should still hold it."""
        return np.asarray(self._is_of_remaining_user & (self._old.times >= self.expected_from))

    @cached_property
    def _new_pair_days(self) -> PairDayCounts:
        """The pairs of the new events whose user and item the snapshot knows, in its rows."""
        is_known = (self._new_users != UNKNOWN) & (self._new_items != UNKNOWN)
        days = self._day_numbers(self._new.times[is_known])
        return PairDayCounts.from_events(self._new_users[is_known], self._new_items[is_known], days)

    def _old_pair_days(self, event_mask: Bools) -> PairDayCounts:
        old = self._old
        days = self._day_numbers(old.times[event_mask])
        return PairDayCounts.from_events(old.users[event_mask], old.items[event_mask], days)

    def _day_numbers(self, times: Ints) -> Ints:
        """Return each time's day. If either side lacks times, all events fall on one day."""
        if self._both_have_times:
            return times // DAY
        return np.zeros(len(times), np.int64)

    def _missing_share(self, expected: PairDayCounts) -> float:
        """Return the share of the expected pair-days that the new events lack.

        It is a mean over users, weighted by their activity up to HEAVY_USER_QUANTILE.
        """
        if not len(expected.pairs):
            return 0.0
        _, user_of_pair = np.unique(_users_of(expected.pairs), return_inverse=True)
        expected_days = np.bincount(user_of_pair, expected.days)
        missing_days = np.bincount(user_of_pair, expected.days_missing_from(self._new_pair_days))
        max_weight = np.quantile(expected_days, HEAVY_USER_QUANTILE, method="lower")
        weights = expected_days.clip(max=max_weight)
        return float(np.average(missing_days / expected_days, weights=weights))


def is_from_file(log: EventLog) -> Bools:
    """Return, for each event, whether it came from a file, even if it was also sent live."""
    was_never_live = log.extra_column("prints") == NO_KEY
    was_matched_in_file = (log.extra_column("flags") & MATCHED) != 0
    return np.asarray(was_never_live | was_matched_in_file)


def pair_keys(users: Array, items: Array) -> Ints:
    """Pack each user's and item's rows into one integer, which is negative if either is UNKNOWN."""
    return np.asarray(users.astype(np.int64) << ITEM_BITS | items)


def _users_of(keys: Ints) -> Ints:
    return keys >> ITEM_BITS


def _distinct_pairs(log: EventLog, event_mask: Bools | slice = slice(None)) -> Ints:
    """Return the sorted keys of the user-item pairs of the marked events, by default of all."""
    return np.unique(pair_keys(log.users[event_mask], log.items[event_mask]))


def _median_items_per_user(pairs: Ints) -> float:
    _, item_counts = np.unique(_users_of(pairs), return_counts=True)
    return float(np.median(item_counts)) if len(item_counts) else 1.0
