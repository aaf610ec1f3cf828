"""The rows of the event archive, and the selections of them that a run reads.

Besides the fields of its event, a row has these columns:

- `owner`: the `stable_hash` of the user's ID.
- `print`: the event's fingerprint, which tells a user's events apart.
- `position`: the position in the store's feed up to which the row reflects merges and erasures.
- `part`: the number of its part.
- `arrival`: the order in which the part's events were read from the store.

An event's `context` is a JSON object as text, or NULL. Parts of format 1 lack that column.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from nextpick.data.events import NO_TIME, ContextPairs
from nextpick.data.ids import stable_hash
from nextpick.storage.base import Event

NUMERIC_COLUMN_TYPES = {"time": "BIGINT", "value": "DOUBLE", "dwell": "DOUBLE"}
EVENT_COLUMN_TYPES = {name: NUMERIC_COLUMN_TYPES.get(name, "VARCHAR") for name in Event._fields}
ARCHIVE_COLUMN_TYPES = EVENT_COLUMN_TYPES | dict.fromkeys(
    ("owner", "print", "position", "part", "arrival"), "BIGINT"
)
EVENT_COLUMNS_SQL = ", ".join(f'"{name}"' for name in EVENT_COLUMN_TYPES)

END_OF_TIME = 2**62

IS_SELECTED_SQL = """
"time" >= $since AND "time" < $until
AND NOT (part <= $held_part AND "time" >= $held_since AND "time" < $held_until)
"""
"""The condition that a row is in the `Selection` whose fields are the query's parameters."""


class Selection(NamedTuple):
    """The archived events from `since` and before `until`, apart from those that a version holds.

    The version holds those of the parts up to `held_part`, from `held_since` to `held_until`.
    """

    since: int = NO_TIME
    until: int = END_OF_TIME
    held_part: int = 0
    held_since: int = NO_TIME
    held_until: int = END_OF_TIME

    def may_include(self, part: int, first_time: int, last_time: int) -> bool:
        """Say whether a part with events between these two times may have a selected one."""
        first_time = max(first_time, self.since)
        last_time = min(last_time, self.until - 1)
        is_held = self.held_since <= first_time and last_time < self.held_until
        return first_time <= last_time and not (part <= self.held_part and is_held)


ALL_EVENTS = Selection()


def to_row(event: Event) -> tuple[Any, ...]:
    """Return an event's own columns, and then `owner` and `print`."""
    *fields, _ = event
    context_text = orjson.dumps(dict(event.context)).decode() if event.context else None
    return (*fields, context_text, stable_hash(event.user), event.fingerprint)


def to_event(row: Sequence[Any]) -> Event:
    """Make an event from its own columns."""
    *fields, context_text = row
    return Event._make((*fields, parse_context(context_text)))


def parse_context(text: str | None) -> ContextPairs:
    return tuple(orjson.loads(text).items()) if text else ()
