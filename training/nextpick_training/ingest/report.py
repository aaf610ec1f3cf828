"""The report of how the input was understood, which `nextpick inspect` prints."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeTable
from nextpick.data.dataset import RESERVED_COLUMNS, Dataset
from nextpick.data.events import DAY, HOUR, NO_TIME, NO_TYPE, SECOND, EventLog, to_iso
from nextpick.data.segments import MAX_SEGMENTS, find_common_values
from nextpick.users.ratings import with_rating_scale

CONTEXT_ROLE_PREFIX = "context."
"""Starts the role of a context column. The context's name follows."""

RESOLUTIONS = {
    "day": DAY,
    "hour": HOUR,
    "minute": 60 * SECOND,
    "second": SECOND,
    "millisecond": 1_000,
    "microsecond": 1,
}
"""Units of time in microseconds, the coarsest first."""


@dataclass(frozen=True)
class ReadReport:
    """What was learned while reading a dataset, beyond the dataset itself."""

    dataset: Dataset
    columns: dict[str, str]
    """For each role, the name of its column in the first event table that has one."""
    skipped: dict[str, int]
    """How many rows of the event tables were skipped, by reason."""
    item_file: AttributeTable | None = None
    """The items table as it was read, without the items that only events name."""
    guest_prefix: str | None = None
    """What the IDs of guest users start with. A guest is a session whose rows have no user."""
    notes: list[str] = field(default_factory=list)
    """Sentences about how the tables were read."""
    charge_lines: dict[str, str] = field(default_factory=dict)
    """The name of each item that the event tables describe as postage, a fee or the like."""

    def rules(self, settings: Settings) -> SiteRules:
        """Return the configured site rules, with the rating scale that these events show."""
        return with_rating_scale(settings.rules(), self.dataset.events, self.columns.get("value"))

    def summary(self) -> dict[str, Any]:
        """Return the counts, times, columns and attributes that `inspect --json` prints."""
        events = self.dataset.events
        item_kinds = {
            name: kind
            for name, kind in self.dataset.items.kinds.items()
            if name not in RESERVED_COLUMNS
        }
        return {
            "rows": len(events) + sum(self.skipped.values()),
            "events": len(events),
            "users": events.user_count,
            "items": self.dataset.active_item_count,
            **_summarise_times(events),
            "skipped": self.skipped,
            "columns": self.columns,
            "types": _count_types(events),
            "attributes": {"items": item_kinds, "users": self.dataset.users.kinds},
            **self._summarise_contexts(),
            "notes": self.notes,
        }

    def _summarise_contexts(self) -> dict[str, Any]:
        """Count the users of each value that would be a segment, if there are context columns."""
        users_by_name: dict[str, dict[str, int]] = {
            role.removeprefix(CONTEXT_ROLE_PREFIX): {}
            for role in self.columns
            if role.startswith(CONTEXT_ROLE_PREFIX)
        }
        if not users_by_name:
            return {}
        common_values = list(find_common_values(self.dataset.events).items())
        for (name, value), users in common_values[:MAX_SEGMENTS]:
            users_by_name[name][value] = users
        return {"contexts": users_by_name}


def _summarise_times(events: EventLog) -> dict[str, Any]:
    has_time = events.times != NO_TIME
    times = events.times[has_time]
    if not len(times):
        return dict.fromkeys(["first", "last", "time_resolution", "tied_share"])

    # These compare each event with the one before it, and so have the shape [events - 1].
    same_time = np.diff(events.times) == 0
    same_user = np.diff(events.users) == 0
    is_tied = same_time & same_user & has_time[1:]

    common_divisor = int(np.gcd.reduce(times))
    resolution = next(name for name, unit in RESOLUTIONS.items() if common_divisor % unit == 0)
    return {
        "first": to_iso(times.min()),
        "last": to_iso(times.max()),
        "time_resolution": resolution,
        "tied_share": int(is_tied.sum()) / len(events),
    }


def _count_types(events: EventLog) -> dict[str, int]:
    """Return the number of events of each type, the commonest type first."""
    types = events.extras.get("types", np.empty(0, np.int32))
    counts = np.bincount(types[types != NO_TYPE]).tolist()
    count_by_name = dict(zip(events.type_names, counts, strict=True))
    names = sorted(count_by_name, key=lambda name: -count_by_name[name])
    return {name: count_by_name[name] for name in names}
