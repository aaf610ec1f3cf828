"""The event log, which holds every user's events in time order, and the units of its times."""

import json
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    Rows,
    lengths_to_offsets,
    load_arrays,
    save_arrays,
)

SECOND = 1_000_000
"""Times are whole microseconds since 1970, UTC."""

HOUR = 3_600 * SECOND
DAY = 24 * HOUR

VISIT_GAP = 1800 * SECOND
"""A longer pause between a user's events ends a visit."""

MAX_ZONE_OFFSET = 14 * HOUR
"""No time zone is further from UTC than this."""

NO_TIME = -(2**62)
"""The time of a row from a file without times: before every real one."""

MAX_DAYS_AHEAD = 7
"""A time that lies further ahead than this comes from a wrong clock or a typing error."""

DATE_ONLY = 1
"""A flag of a row whose file gives dates without a time of day."""
NO_ZONE = 2
"""A flag of a row whose time was written without a zone. It is read as UTC, but may be local."""
MATCHED = 4
"""A flag of a row that came from a file, and that a live event was matched with."""
NO_USER = 8
"""A flag of a row whose file named no user, so that its visitor or its order stood in."""
PUBLIC = 16
"""A flag of a row that came with the public key. It is never a sale."""

NO_KEY = 0
NO_TYPE = -1
NO_CONTEXT = -1
NO_ORDER = -1
# What each optional column of an EventLog holds where the input had no value.
MISSING_VALUES: dict[str, np.generic] = {
    "types": np.int32(NO_TYPE),
    "keys": np.int64(NO_KEY),
    "values": np.float64(np.nan),
    "dwells": np.float64(np.nan),
    "prints": np.int64(NO_KEY),
    "flags": np.int8(0),
    "contexts": np.int32(NO_CONTEXT),
    "orders": np.int32(NO_ORDER),
}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

ContextPairs = tuple[tuple[str, str], ...]
"""Names with their values, such as `(("country", "de"), ("device", "phone"))`."""
CONTEXTS_FILE = "contexts.json"


def to_micros(moment: datetime) -> int:
    """Convert a time to microseconds since 1970. A time without a zone is taken as UTC."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (zoned - EPOCH) // timedelta(microseconds=1)


def now_micros() -> int:
    """Return the present time in microseconds since 1970."""
    return time.time_ns() // 1000


def max_plausible_time(now: int) -> int:
    """Return the latest time that an event may have."""
    return now + MAX_DAYS_AHEAD * DAY


def to_iso(micros: int) -> str:
    """Format microseconds since 1970 as ISO 8601 in UTC, such as `2024-01-05T09:00:00Z`."""
    moment = EPOCH + timedelta(microseconds=int(micros))
    return moment.isoformat().replace("+00:00", "Z")


@dataclass(frozen=True)
class EventLog:
    """All users' events as parallel arrays, grouped by user.

    User `u` has the events `offsets[u]:offsets[u + 1]`, oldest first.

    `extras` has one entry for each optional column that the input had:

    - `types`: int32, an index into `type_names`, or NO_TYPE
    - `keys`: int64, the `stable_hash` of the event's ID, or NO_KEY
    - `values`, `dwells`: float64, NaN where missing
    - `prints`: int64, the fingerprint of the live event that the row stands for, or NO_KEY
    - `flags`: int8, the sum of those of DATE_ONLY, NO_ZONE, MATCHED, NO_USER and PUBLIC that apply
    - `contexts`: int32, an index into `contexts`, or NO_CONTEXT
    - `orders`: int32, a number that stands for the ID of the event's order, or NO_ORDER

    A log for training holds only positives, and also has `weights` (float32) unless all are 1.
    """

    offsets: Ints
    items: Rows
    times: Ints
    extras: dict[str, Array] = field(default_factory=dict)
    type_names: tuple[str, ...] = ()
    contexts: tuple[ContextPairs, ...] = ()

    @classmethod
    def from_rows(
        cls,
        users: Array,
        items: Array,
        times: Ints | None = None,
        extras: dict[str, Array] | None = None,
        type_names: tuple[str, ...] = (),
        contexts: tuple[ContextPairs, ...] = (),
    ) -> Self:
        """Group events, given in file order, by user. Equal or missing times keep that order."""
        if times is None:
            times = np.full(len(users), NO_TIME)
        order = np.lexsort((times, users))
        return cls(
            offsets=lengths_to_offsets(np.bincount(users)),
            items=items[order].astype(np.int32),
            times=times[order],
            extras={name: column[order] for name, column in (extras or {}).items()},
            type_names=type_names,
            contexts=contexts,
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = load_arrays(folder)
        type_names = tuple(json.loads((folder / "types.json").read_bytes()))
        offsets = arrays.pop("offsets")
        items = arrays.pop("items")
        times = arrays.pop("times")
        stored = json.loads((folder / CONTEXTS_FILE).read_bytes()) if "contexts" in arrays else []
        contexts = tuple(tuple((name, value) for name, value in pairs) for pairs in stored)
        return cls(offsets, items, times, arrays, type_names, contexts)

    def save(self, folder: Path) -> None:
        save_arrays(folder, offsets=self.offsets, items=self.items, times=self.times, **self.extras)
        (folder / "types.json").write_text(json.dumps(self.type_names))
        if "contexts" in self.extras:
            (folder / CONTEXTS_FILE).write_text(json.dumps(self.contexts))

    def __len__(self) -> int:
        return len(self.items)

    @property
    def user_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def has_times(self) -> bool:
        return bool((self.times != NO_TIME).any())

    @cached_property
    def weights(self) -> Floats:
        return self.extras.get("weights", np.ones(len(self), np.float32))

    def extra_column(self, name: str, events: slice | Array = slice(None)) -> Array:
        """Return an optional column for some events, all missing if the input did not have it."""
        if name in self.extras:
            return np.asarray(self.extras[name][events])
        return np.full(len(self.items[events]), MISSING_VALUES[name])

    def event_context(self, event: int) -> ContextPairs:
        """Return one event's context, which is empty if it has none."""
        code = int(self.extras["contexts"][event]) if self.contexts else NO_CONTEXT
        return () if code == NO_CONTEXT else self.contexts[code]

    @cached_property
    def lengths(self) -> Ints:
        """The number of events of each user."""
        return np.diff(self.offsets)

    @cached_property
    def users(self) -> Rows:
        """The user of each event. It stays in memory, so code that serves calls `users_of`."""
        return np.repeat(np.arange(self.user_count, dtype=np.int32), self.lengths)

    def users_of(self, events: Array) -> Ints:
        """Return the user of each of the events with these indices."""
        return self.offsets.searchsorted(events, side="right") - 1

    @cached_property
    def positions(self) -> Ints:
        """How many of its user's events come before each event."""
        return np.arange(len(self)) - self.offsets[self.users]

    def first_times(self, item_count: int) -> Ints:
        """Return the time of each item's first event, or 0 if it has none since 1970."""
        never = np.iinfo(np.int64).max
        times = np.full(item_count, never)
        has_time = self.times > 0
        np.minimum.at(times, self.items[has_time], self.times[has_time])
        return np.where(times == never, 0, times)

    def are_live_before(self, time: int) -> Bools:
        """Mark the live events that are dated before a time, and that no export has."""
        is_live = self.extra_column("prints") != NO_KEY
        is_exported = (self.extra_column("flags") & MATCHED) != 0
        return np.asarray(is_live & ~is_exported & (self.times != NO_TIME) & (self.times < time))

    def user_slice(self, user: int) -> slice:
        """Return the slice of a user's events. It is empty if the user is unknown or has none."""
        if 0 <= user < self.user_count:
            return slice(int(self.offsets[user]), int(self.offsets[user + 1]))
        return slice(0, 0)

    def filter(self, mask: Bools) -> Self:
        """Return a log of the marked events only. Users and items keep their rows."""
        lengths = np.bincount(self.users[mask], minlength=self.user_count)
        return replace(
            self,
            offsets=lengths_to_offsets(lengths),
            items=self.items[mask],
            times=self.times[mask],
            extras={name: column[mask] for name, column in self.extras.items()},
        )

    def without_unused_types(self) -> Self:
        """Forget the types that no event has. A name is free text, so it must go with its users."""
        if "types" not in self.extras:
            return replace(self, type_names=())
        codes = self.extras["types"]
        used_codes = np.unique(codes[codes != NO_TYPE])
        new_codes = np.where(codes == NO_TYPE, NO_TYPE, used_codes.searchsorted(codes))
        extras = self.extras | {"types": new_codes.astype(codes.dtype)}
        type_names = tuple(self.type_names[code] for code in used_codes.tolist())
        return replace(self, extras=extras, type_names=type_names)
