"""Operations on users: setting attributes, reading all their data, merging and erasing them."""

import math
from collections.abc import Sequence
from typing import Any

from nextpick.data.attributes import column_shapes
from nextpick.data.events import NO_KEY, NO_TIME, NO_TYPE, max_plausible_time, now_micros, to_iso
from nextpick.data.values import value_to_json
from nextpick.errors import NextpickError, StoreUnavailableError
from nextpick.recommender.state import ServingState
from nextpick.registry.archive import EventArchive
from nextpick.runtime.items import check_attribute_values
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import EventRecord, UserEdit, UserRecord, WriteReceipt
from nextpick.storage.base import Event
from nextpick.users.dedup import MATCH_TIME_TOLERANCE, match_live_events, user_event_indices


def put_users(runtime: Runtime, users: Sequence[UserEdit]) -> WriteReceipt:
    """Replace users' attributes in the store, after checking them against the version's columns."""
    known_shapes = column_shapes(runtime.state.version.data.users)
    check_attribute_values(known_shapes, [user.attributes for user in users])
    runtime.store.set_attributes({user.id: _without_nulls(user.attributes) for user in users})
    return WriteReceipt(accepted=len(users))


def merge_users(runtime: Runtime, visitor: str, into: str) -> None:
    """Give a visitor's history to the account `into`, as when the visitor signs in.

    The visitor's attributes come along only if the account has none, live or from a file.
    """
    if visitor == into:
        return
    runtime.sync()
    with_attributes = not _snapshot_attributes(runtime.state, into)
    visitor_attributes = _snapshot_attributes(runtime.state, visitor)
    if with_attributes and visitor_attributes:
        # The store can move only the attributes that it has.
        stored_visitor = runtime.store.read_user(visitor, limit=1)
        if stored_visitor.attributes is None:
            runtime.store.set_attributes({visitor: visitor_attributes})
    # The visitor may go on browsing, so a merge covers later rows only for events dated ahead.
    covers_until = _latest_exported_time(runtime, visitor, since=now_micros())
    runtime.store.merge_or_erase_user(visitor, into, with_attributes, covers_until)
    runtime.sync()


def erase_user(runtime: Runtime, user: str) -> None:
    """Erase a user from the store and from the archive. Every worker then ignores their history.

    If any part is left undone, it raises StoreUnavailableError, and calling it again is safe.
    """
    runtime.sync()
    covers_until = _latest_exported_time(runtime, user, since=now_micros() - MATCH_TIME_TOLERANCE)
    runtime.store.merge_or_erase_user(user, None, covers_until=covers_until)
    # The archive is cleaned by the identity log, which must have this erasure first.
    runtime.sync_or_fail()
    archive = EventArchive(runtime.registry.backend)
    user_hashes = runtime.identity_log.merged_hashes_for_id(user)
    try:
        archive.erase_users(runtime.identity_log, user_hashes)
    except (OSError, NextpickError) as error:
        raise StoreUnavailableError(f"Cannot erase the user from the archive: {error}") from error


def read_user(runtime: Runtime, user: str) -> UserRecord | None:
    """Return a user's attributes and events, wherever they are stored, or None if unknown."""
    runtime.sync()
    state = runtime.state
    live_events, attributes = runtime.store.read_user(user)
    if attributes is None:
        attributes = _snapshot_attributes(state, user) or None
    events = _all_events(runtime, state, user, live_events)
    if attributes is None and not events:
        return None
    records = [_to_record(event) for event in events]
    return UserRecord(id=user, attributes=dict(attributes or {}), events=records)


def _latest_exported_time(runtime: Runtime, user: str, since: int) -> int:
    """Return the latest time that an export may have for a user's events after `since`, or 0.

    An export may date an event a little later than the service did.
    """
    snapshot = runtime.state.version.data.events
    indices = user_event_indices(snapshot, runtime.state.user_rows.rows(user))
    times = snapshot.times[indices].tolist()
    times += [event.time for event in runtime.store.read_user(user).events]
    limit = max_plausible_time(now_micros())
    return max((time + MATCH_TIME_TOLERANCE for time in times if since < time <= limit), default=0)


def _snapshot_attributes(state: ServingState, user: str) -> dict[str, Any]:
    """Return the attributes that the version has for a user."""
    rows = state.user_rows.rows(user)
    if not rows:
        return {}
    columns = state.version.data.users.columns
    attributes = {name: value_to_json(column.value(rows[0])) for name, column in columns.items()}
    return _without_nulls(attributes)


def _all_events(
    runtime: Runtime, state: ServingState, user: str, live_events: Sequence[Event]
) -> list[Event]:
    """Return a user's events from the snapshot, the archive and the store, each once, oldest first.

    A snapshot keeps no event's ID, so the store's or the archive's copy is used where there is one.
    """
    data = state.version.data
    indices = user_event_indices(data.events, state.user_rows.rows(user))
    fingerprints = data.events.extra_column("prints", indices).tolist()
    fingerprint_by_index = dict(zip(indices.tolist(), fingerprints, strict=True))

    window_start = state.version.watermark.window_start
    in_store = {event.fingerprint for event in live_events}
    archived_copies = {}
    if window_start != NO_TIME or set(fingerprints) - in_store - {NO_KEY}:
        archive = EventArchive(runtime.registry.backend)
        archived_copies = archive.read_user_events(user, runtime.identity_log)
    before_window = [
        event
        for fingerprint, event in archived_copies.items()
        if event.time < window_start and fingerprint not in in_store
    ]
    live_events = [*before_window, *live_events]

    # For each live event, its index in the snapshot, or None if the snapshot lacks it.
    matches: Sequence[int | None] = []
    if live_events:
        item_rows = state.catalogue.ids.rows(event.item for event in live_events).tolist()
        matches = match_live_events(data.events, indices, live_events, item_rows, state.meanings)
    live_copies = dict(zip(matches, live_events, strict=True))

    events = []
    for index, fingerprint in fingerprint_by_index.items():
        full_copy = live_copies.get(index) or archived_copies.get(fingerprint)
        events.append(full_copy or _snapshot_event(state, index))
    events += [event for event, match in zip(live_events, matches, strict=True) if match is None]
    return sorted(events, key=lambda event: event.time)


def _snapshot_event(state: ServingState, index: int) -> Event:
    """Rebuild one event from the snapshot's columns, with an empty user and ID."""
    data = state.version.data
    row = slice(index, index + 1)
    type_code = data.events.extra_column("types", row).item()
    value = data.events.extra_column("values", row).item()
    dwell = data.events.extra_column("dwells", row).item()
    return Event(
        user="",
        id="",
        item=data.items.ids.id(data.events.items[index]),
        time=int(data.events.times[index]),
        type=None if type_code == NO_TYPE else data.events.type_names[type_code],
        value=None if math.isnan(value) else value,
        dwell=None if math.isnan(dwell) else dwell,
        context=data.events.event_context(index),
    )


def _to_record(event: Event) -> EventRecord:
    fields = {name: getattr(event, name) for name in EventRecord.model_fields}
    fields["time"] = None if event.time == NO_TIME else to_iso(event.time)
    fields["id"] = event.id or None
    fields["context"] = dict(event.context) or None
    return EventRecord(**fields)


def _without_nulls(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
