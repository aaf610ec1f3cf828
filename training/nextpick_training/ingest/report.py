"""How the input was understood."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import ELIGIBILITY_COLUMNS, Dataset
from nextpick.data.events import DAY, HOUR, NO_TIME, NO_TYPE, SECOND, EventLog, to_iso
from nextpick.users.ratings import with_rating_scale

RESOLUTIONS = {
    "day": DAY,
    "hour": HOUR,
    "minute": 60 * SECOND,
    "second": SECOND,
    "millisecond": 1_000,
    "microsecond": 1,
}


@dataclass(frozen=True)
class ReadReport:
    dataset: Dataset
    columns: dict[str, str]
    """For each role, its column in the first file that has one."""
    skipped: dict[str, int]
    item_file: AttributeTable | None = None
    guest_prefix: str | None = None
    """How the IDs of sessions that stand in for a user begin."""

    def rules(self, settings: Settings) -> SiteRules:
        """Give the site rules under which these events are learned from."""
        return with_rating_scale(settings.rules(), self.dataset.events, self.columns.get("value"))

    def summary(self) -> dict[str, Any]:
        events = self.dataset.events
        items = {
            name: kind
            for name, kind in self.dataset.items.kinds.items()
            if name not in ELIGIBILITY_COLUMNS
        }
        return {
            "rows": len(events) + sum(self.skipped.values()),
            "events": len(events),
            "users": events.user_count,
            "items": self.dataset.active_item_count,
            **_times(events),
            "skipped": self.skipped,
            "columns": self.columns,
            "types": _type_counts(events),
            "attributes": {"items": items, "users": self.dataset.users.kinds},
        }


def _times(events: EventLog) -> dict[str, Any]:
    timed = events.times != NO_TIME
    times = events.times[timed]
    if not len(times):
        return dict.fromkeys(["first", "last", "time_resolution", "tied_share"])
    tied = (np.diff(events.times) == 0) & (np.diff(events.users) == 0) & timed[1:]
    step = int(np.gcd.reduce(times))
    return {
        "first": to_iso(times.min()),
        "last": to_iso(times.max()),
        "time_resolution": next(name for name, unit in RESOLUTIONS.items() if step % unit == 0),
        "tied_share": int(tied.sum()) / len(events),
    }


def _type_counts(events: EventLog) -> dict[str, int]:
    types = events.extras.get("types", np.empty(0, np.int32))
    counts = np.bincount(types[types != NO_TYPE]).tolist()
    return dict(sorted(zip(events.type_names, counts, strict=True), key=lambda each: -each[1]))
