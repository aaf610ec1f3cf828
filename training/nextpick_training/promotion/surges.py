"""The data's size before each sudden growth, so that a crawler's removal can be recognised.

An export without a crawler's thousands of IDs looks like one that was sorted by user and cut. The
difference is that the first is as large as the data was before the crawler came. Each version
hands these sizes on to the next, as the earlier versions may be pruned. They name no user.
"""

from contextlib import suppress
from datetime import datetime
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from nextpick.data.events import DAY, NO_TIME, EventLog, now_micros, to_micros
from nextpick.errors import InputError
from nextpick.registry.registry import Registry
from nextpick_training.promotion.coverage import ExportPeriod, SnapshotCoverage

MIN_GROWTH = 1.1
MIN_EVENTS = 100
MAX_SURGES = 5
SURGE_RETENTION = 30 * DAY
MIN_RETAINED_SHARE, MAX_MISSING_SHARE = 0.8, 0.02


class DataSurge(BaseModel, frozen=True):
    """The events of a version whose successor had many more."""

    events: int
    start: int | None = None
    end: int | None = None
    noticed: int
    """The successor's end, or the time of its run if it has no times."""

    @classmethod
    def from_earlier_log(cls, log: EventLog, period: ExportPeriod | None, noticed: int) -> Self:
        if period is None:
            return cls(events=len(log), noticed=noticed)
        events = int(np.count_nonzero(log.times <= period.end))
        return cls(events=events, start=period.start, end=period.end, noticed=noticed)

    def is_matched_by(self, log: EventLog, due_from: int) -> bool:
        """Whether a log has about as many events in what is left of this version's period."""
        if self.start is None or self.end is None or due_from == NO_TIME:
            return len(log) >= MIN_RETAINED_SHARE * self.events
        share_left = min((self.end - due_from) / max(self.end - self.start, 1), 1)
        held = np.count_nonzero(log.times <= self.end)
        return bool(share_left > 0 and held >= MIN_RETAINED_SHARE * share_left * self.events)


def load_surges(registry: Registry, facts: dict[str, Any]) -> list[DataSurge]:
    """Those that a version recorded. For one without a record, the gate's findings show them."""
    if "surges" in facts:
        return [DataSurge(**each) for each in facts["surges"]]
    state = registry.pointer()
    surges = []
    for name in filter(None, (*state.earlier, state.live)):
        with suppress(InputError):
            surges += _shown_by(registry, registry.manifest(name).facts)
    return surges[-MAX_SURGES:]


def update_surges(
    surges: list[DataSurge],
    old: EventLog,
    new: EventLog,
    coverage: SnapshotCoverage,
    was_sound: bool,
) -> list[DataSurge]:
    """The surges for a new version: the recent ones, and its own if it has grown suddenly."""
    present = now_micros() if coverage.new_period is None else coverage.new_period.end
    surges = [each for each in surges if present - each.noticed <= SURGE_RETENTION]
    if was_sound and len(old) >= MIN_EVENTS and len(new) > MIN_GROWTH * len(old):
        surges.append(DataSurge.from_earlier_log(old, coverage.old_period, present))
    return surges[-MAX_SURGES:]


def is_surge_undone(surges: list[DataSurge], new: EventLog, coverage: SnapshotCoverage) -> bool:
    """Whether a run lacks only whole users, and is as large as the data was before a surge."""
    matched = any(each.is_matched_by(new, coverage.expected_from) for each in surges)
    return matched and coverage.lacks_only_whole_users(MAX_MISSING_SHARE)


def _shown_by(registry: Registry, facts: dict[str, Any]) -> list[DataSurge]:
    if "gate" not in facts:
        return []
    events = facts["gate"]["events"]
    if events["live"] < MIN_EVENTS or events["candidate"] <= MIN_GROWTH * events["live"]:
        return []
    before: dict[str, Any] = {}
    with suppress(InputError):
        before = registry.manifest(facts["gate"]["against"]).facts["data"]
    surge = DataSurge(
        events=events["live"],
        start=_micros(before.get("first")),
        end=_micros(before.get("last")),
        noticed=_micros(facts["data"]["last"] or facts["trained"]) or 0,
    )
    return [surge]


def _micros(time: str | None) -> int | None:
    return None if time is None else to_micros(datetime.fromisoformat(time))
