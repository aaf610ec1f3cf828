"""Records the data's size before each sudden growth, so that a crawler's removal is recognised.

An export without a crawler's thousands of IDs looks like one that was sorted by user and cut. The
difference is that the first is as large as the data was before the crawler came. Each version
hands these sizes on to the next, as the earlier versions may be pruned. They name no user.
"""

from contextlib import suppress
from datetime import datetime
from typing import Self

import numpy as np
from pydantic import BaseModel

from nextpick.data.events import DAY, NO_TIME, EventLog, now_micros, to_micros
from nextpick.errors import InputError
from nextpick.registry.metadata import DataSummary, RunMetadata
from nextpick.registry.registry import Registry
from nextpick_training.promotion.coverage import ExportPeriod, SnapshotCoverage

# A surge is a growth by more than MIN_GROWTH times, from a version with at least MIN_EVENTS.
MIN_GROWTH = 1.1
MIN_EVENTS = 100

MAX_SURGES = 5
SURGE_RETENTION = 30 * DAY

MIN_RETAINED_SHARE = 0.8
"""To undo a surge, a run must have this share of the events that there were before the surge."""
MAX_MISSING_SHARE = 0.02
"""To undo a surge, the users who remain may lack at most this share of their pairs."""


class DataSurge(BaseModel, frozen=True):
    """The size and the period of a version's data, when the next version had many more events."""

    events: int
    start: int | None = None
    end: int | None = None
    noticed: int
    """When the next version's data ends, or the time of its run if the data has no times."""

    @classmethod
    def from_earlier_log(cls, log: EventLog, period: ExportPeriod | None, noticed: int) -> Self:
        """Record a surge from the log, and its period, as they were before the growth."""
        if period is None:
            return cls(events=len(log), noticed=noticed)
        event_count = int(np.count_nonzero(log.times <= period.end))
        return cls(events=event_count, start=period.start, end=period.end, noticed=noticed)

    def is_matched_by(self, log: EventLog, expected_from: int) -> bool:
        """Say whether a log has about as many events as there were before the surge.

        Only the part of the recorded period that lies after `expected_from` is expected.
        """
        if self.start is None or self.end is None or expected_from == NO_TIME:
            return len(log) >= MIN_RETAINED_SHARE * self.events
        period_length = max(self.end - self.start, 1)
        share_left = min((self.end - expected_from) / period_length, 1)
        event_count = np.count_nonzero(log.times <= self.end)
        min_event_count = MIN_RETAINED_SHARE * share_left * self.events
        return bool(share_left > 0 and event_count >= min_event_count)


def load_surges(registry: Registry, metadata: RunMetadata) -> list[DataSurge]:
    """Return the surges recorded in the live version's metadata.

    If it has no such record, they are inferred from the gate's findings on the kept versions.
    """
    if metadata.surges is not None:
        return [DataSurge(**fields) for fields in metadata.surges]
    pointer = registry.pointer()
    surges = []
    for name in (*pointer.earlier, pointer.live):
        if not name:
            continue
        with suppress(InputError):
            surge = _infer_surge(registry, registry.manifest(name).metadata)
            if surge is not None:
                surges.append(surge)
    return surges[-MAX_SURGES:]


def update_surges(
    surges: list[DataSurge],
    old: EventLog,
    new: EventLog,
    coverage: SnapshotCoverage,
    live_was_sound: bool,
) -> list[DataSurge]:
    """Return the surges for a new version: the recent ones, and its own if it grew suddenly.

    Growth counts only if the gate found nothing wrong with the live version, whose log is `old`.
    """
    now = now_micros() if coverage.new_period is None else coverage.new_period.end
    recent = [surge for surge in surges if now - surge.noticed <= SURGE_RETENTION]
    if live_was_sound and _is_surge(len(old), len(new)):
        recent.append(DataSurge.from_earlier_log(old, coverage.old_period, noticed=now))
    return recent[-MAX_SURGES:]


def is_surge_undone(surges: list[DataSurge], new: EventLog, coverage: SnapshotCoverage) -> bool:
    """Say whether a run lacks only whole users, and is as large as the data was before a surge."""
    has_earlier_size = any(surge.is_matched_by(new, coverage.expected_from) for surge in surges)
    return has_earlier_size and coverage.lacks_only_whole_users(MAX_MISSING_SHARE)


def _is_surge(old_event_count: int, new_event_count: int) -> bool:
    return old_event_count >= MIN_EVENTS and new_event_count > MIN_GROWTH * old_event_count


def _infer_surge(registry: Registry, metadata: RunMetadata) -> DataSurge | None:
    """Return the surge that the gate's findings in a version's metadata show, if any."""
    gate = metadata.gate
    if gate is None or not _is_surge(gate.events.live, gate.events.candidate):
        return None
    earlier_data = DataSummary()
    with suppress(InputError):
        earlier_data = registry.manifest(gate.against).metadata.data
    return DataSurge(
        events=gate.events.live,
        start=_parse_time(earlier_data.first),
        end=_parse_time(earlier_data.last),
        noticed=_parse_time(metadata.data.last or metadata.trained) or 0,
    )


def _parse_time(iso_time: str | None) -> int | None:
    return None if iso_time is None else to_micros(datetime.fromisoformat(iso_time))
