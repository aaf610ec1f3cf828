"""Users: their attributes, their export, merging and erasure."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from nextpick.answering.view import View
from nextpick.catalogue.values import to_json
from nextpick.data.attributes import table_shapes
from nextpick.data.events import NO_KEY, NO_TIME, NO_TYPE, latest_plausible, now_micros, to_iso
from nextpick.data.ids import stable_hash
from nextpick.errors import NextpickError
from nextpick.live.bodies import Accepted, EventRecord, UserEdit, UserRecord
from nextpick.live.items import check_values
from nextpick.live.live import Live
from nextpick.stores.base import Event
from nextpick.users.matching import TOLERANCE, match_live, places_of
from nextpick.versions.archive import Archive

log = logging.getLogger("nextpick")


def put_users(live: Live, users: Sequence[UserEdit]) -> Accepted:
    check_values(table_shapes(live.view.version.data.users), [user.attributes for user in users])
    live.store.set_attributes({user.id: _without_blanks(user.attributes) for user in users})
    return Accepted(accepted=len(users))


def merge_users(live: Live, visitor: str, into: str) -> None:
    """The visitor's attributes come along only if the account has none, live or from a file."""
    if visitor == into:
        return
    live.sync()
    brings, filed = not _filed(live.view, into), _filed(live.view, visitor)
    if brings and filed and live.store.read_user(visitor, 1).attributes is None:
        live.store.set_attributes({visitor: filed})
    # The visitor may go on browsing, so a merge covers later rows only for events dated ahead.
    covers_until = _latest_exported_time(live, visitor, since=now_micros())
    live.store.move_user(visitor, into, brings, covers_until)
    live.sync()


def erase_user(live: Live, user: str) -> None:
    live.sync()
    covers_until = _latest_exported_time(live, user, since=now_micros() - TOLERANCE)
    live.store.move_user(user, None, covers_until=covers_until)
    live.sync()
    try:
        Archive(live.registry.place).settle(live.ledger, {}, live.ledger.leading_to(user))
    except (OSError, NextpickError) as error:
        log.warning("An erased user stays in the archive until the next training: %s", error)


def read_user(live: Live, user: str) -> UserRecord | None:
    live.sync()
    view, (events, attributes) = live.view, live.store.read_user(user)
    if attributes is None:
        attributes = _filed(view, user) or None
    held = _held_events(live, view, user, events)
    if attributes is None and not held:
        return None
    return UserRecord(id=user, attributes=dict(attributes or {}), events=list(map(_record, held)))


def _latest_exported_time(live: Live, user: str, since: int) -> int:
    """Give the latest time that an export may have for a user's events after `since`, or 0.

    An export may date an event a little later than the service did.
    """
    log = live.view.version.data.events
    times = log.times[places_of(log, live.view.owners.rows(user))].tolist()
    times += [event.time for event in live.store.read_user(user).events]
    limit = latest_plausible(now_micros())
    return max((time + TOLERANCE for time in times if since < time <= limit), default=0)


def _filed(view: View, user: str) -> dict[str, Any]:
    columns = view.version.data.users.columns.items()
    rows = view.owners.rows(user)[:1]
    return _without_blanks({n: to_json(each.value(row)) for n, each in columns for row in rows})


def _held_events(live: Live, view: View, user: str, stored: Sequence[Event]) -> list[Event]:
    """A snapshot keeps no event's ID, so the store's or the archive's copy is shown if any."""
    data, owned = view.version.data, view.owners.rows(user)
    places, rows = places_of(data.events, owned), view.catalogue.ids.rows(e.item for e in stored)
    matches = match_live(data.events, places, stored, rows.tolist(), view.meaning) if stored else []
    fuller = dict(zip(matches, stored, strict=True))
    prints = dict(zip(places.tolist(), data.events.extra("prints", places).tolist(), strict=True))
    archived = {}
    if any(each != NO_KEY and place not in fuller for place, each in prints.items()):
        names = {user, *(data.users.ids.id(row) for row in owned)}
        archived = Archive(live.registry.place).events_of(list(map(stable_hash, names)))
    events = [
        fuller.get(place) or archived.get(each) or _from_snapshot(view, place)
        for place, each in prints.items()
    ]
    events += [event for event, place in zip(stored, matches, strict=True) if place is None]
    return sorted(events, key=lambda event: event.time)


def _from_snapshot(view: View, place: int) -> Event:
    data, at = view.version.data, slice(place, place + 1)
    code, *numbers = (data.events.extra(name, at).item() for name in ("types", "values", "dwells"))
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
