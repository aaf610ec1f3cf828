"""Users: their attributes, their export, merging and erasure."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from nextpick.data.attributes import column_shapes
from nextpick.data.events import NO_KEY, NO_TIME, NO_TYPE, max_plausible_time, now_micros, to_iso
from nextpick.data.ids import stable_hash
from nextpick.data.values import value_to_json
from nextpick.errors import NextpickError
from nextpick.recommender.state import ServingState
from nextpick.registry.archive import EventArchive
from nextpick.runtime.items import check_attribute_values
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import EventRecord, UserEdit, UserRecord, WriteReceipt
from nextpick.storage.base import Event
from nextpick.users.dedup import MATCH_TIME_TOLERANCE, match_live_events, user_event_indices

log = logging.getLogger("nextpick")


def put_users(runtime: Runtime, users: Sequence[UserEdit]) -> WriteReceipt:
    check_attribute_values(
        column_shapes(runtime.state.version.data.users), [user.attributes for user in users]
    )
    runtime.store.set_attributes({user.id: _without_blanks(user.attributes) for user in users})
    return WriteReceipt(accepted=len(users))


def merge_users(runtime: Runtime, visitor: str, into: str) -> None:
    """The visitor's attributes come along only if the account has none, live or from a file."""
    if visitor == into:
        return
    runtime.sync()
    brings, filed = not _filed(runtime.state, into), _filed(runtime.state, visitor)
    if brings and filed and runtime.store.read_user(visitor, 1).attributes is None:
        runtime.store.set_attributes({visitor: filed})
    # The visitor may go on browsing, so a merge covers later rows only for events dated ahead.
    covers_until = _latest_exported_time(runtime, visitor, since=now_micros())
    runtime.store.move_user(visitor, into, brings, covers_until)
    runtime.sync()


def erase_user(runtime: Runtime, user: str) -> None:
    runtime.sync()
    covers_until = _latest_exported_time(runtime, user, since=now_micros() - MATCH_TIME_TOLERANCE)
    runtime.store.move_user(user, None, covers_until=covers_until)
    runtime.sync()
    try:
        EventArchive(runtime.registry.backend).apply_identity_changes(
            runtime.identity_log, {}, runtime.identity_log.merged_hashes_for_id(user)
        )
    except (OSError, NextpickError) as error:
        log.warning("An erased user stays in the archive until the next training: %s", error)


def read_user(runtime: Runtime, user: str) -> UserRecord | None:
    runtime.sync()
    state, (events, attributes) = runtime.state, runtime.store.read_user(user)
    if attributes is None:
        attributes = _filed(state, user) or None
    held = _held_events(runtime, state, user, events)
    if attributes is None and not held:
        return None
    return UserRecord(id=user, attributes=dict(attributes or {}), events=list(map(_record, held)))


def _latest_exported_time(runtime: Runtime, user: str, since: int) -> int:
    """Give the latest time that an export may have for a user's events after `since`, or 0.

    An export may date an event a little later than the service did.
    """
    log = runtime.state.version.data.events
    times = log.times[user_event_indices(log, runtime.state.user_rows.rows(user))].tolist()
    times += [event.time for event in runtime.store.read_user(user).events]
    limit = max_plausible_time(now_micros())
    return max((time + MATCH_TIME_TOLERANCE for time in times if since < time <= limit), default=0)


def _filed(state: ServingState, user: str) -> dict[str, Any]:
    columns = state.version.data.users.columns.items()
    rows = state.user_rows.rows(user)[:1]
    return _without_blanks(
        {n: value_to_json(each.value(row)) for n, each in columns for row in rows}
    )


def _held_events(
    runtime: Runtime, state: ServingState, user: str, stored: Sequence[Event]
) -> list[Event]:
    """A snapshot keeps no event's ID, so the store's or the archive's copy is shown if any."""
    data, owned = state.version.data, state.user_rows.rows(user)
    places, rows = (
        user_event_indices(data.events, owned),
        state.catalogue.ids.rows(e.item for e in stored),
    )
    matches = (
        match_live_events(data.events, places, stored, rows.tolist(), state.meanings)
        if stored
        else []
    )
    fuller = dict(zip(matches, stored, strict=True))
    prints = dict(
        zip(places.tolist(), data.events.extra_column("prints", places).tolist(), strict=True)
    )
    archived = {}
    if any(each != NO_KEY and place not in fuller for place, each in prints.items()):
        names = {user, *(data.users.ids.id(row) for row in owned)}
        archived = EventArchive(runtime.registry.backend).read_user_events(
            list(map(stable_hash, names))
        )
    events = [
        fuller.get(place) or archived.get(each) or _from_snapshot(state, place)
        for place, each in prints.items()
    ]
    events += [event for event, place in zip(stored, matches, strict=True) if place is None]
    return sorted(events, key=lambda event: event.time)


def _from_snapshot(state: ServingState, place: int) -> Event:
    data, at = state.version.data, slice(place, place + 1)
    code, *numbers = (
        data.events.extra_column(name, at).item() for name in ("types", "values", "dwells")
    )
    value, dwell = (None if math.isnan(number) else number for number in numbers)
    kind = None if code == NO_TYPE else data.events.type_names[code]
    item, time = data.items.ids.id(data.events.items[place]), int(data.events.times[place])
    return Event("", "", item, time, kind, value, dwell)


def _record(event: Event) -> EventRecord:
    fields = {name: getattr(event, name) for name in EventRecord.model_fields}
    time = None if event.time == NO_TIME else to_iso(event.time)
    return EventRecord(**fields | {"time": time, "id": event.id or None})


def _without_blanks(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
