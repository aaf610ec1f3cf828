"""Validating live events, dropping duplicates, and writing the rest to the store."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nextpick.data.events import MAX_DAYS_AHEAD, max_plausible_time, to_iso, to_micros
from nextpick.data.ids import stable_hash
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.recommender.state import ServingState
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import EventReceipt, NewEvent
from nextpick.storage.base import GENERATED_ID_PREFIX, Event, PartialWriteError
from nextpick.users.dedup import user_event_indices
from nextpick.util.batching import Batchable
from nextpick.util.instrumentation import record_count

RANDOM_ID_BYTES = 8


def add_events(runtime: Runtime, events: Sequence[NewEvent]) -> Batchable[EventReceipt]:
    """Store one request's events, and count the new ones and the duplicates.

    If any event is invalid, none is stored. Requests that are batched together share one write.
    """
    state = runtime.state
    now = runtime.clock()
    _check_types(state, events)
    _check_times(events, latest=max_plausible_time(now))
    new_events = _drop_events_in_snapshot(state, events)
    accepted = yield StoreEventsCall(runtime), _to_store_events(new_events, now)
    return EventReceipt(accepted=accepted, duplicates=len(events) - accepted)


@dataclass(frozen=True)
class StoreEventsCall:
    """The batched call that stores several requests' events in one write."""

    runtime: Runtime

    def __call__(self, batches: Sequence[list[Event]]) -> Sequence[int | Exception]:
        """Return, for each request, how many of its events were new, or else the store's error."""
        runtime = self.runtime
        events = [event for batch in batches for event in batch]
        errors_by_user: Mapping[str, StoreUnavailableError] = {}
        try:
            added = runtime.store.add_events(events)
        except PartialWriteError as error:
            added = error.added
            errors_by_user = error.errors_by_user
        except StoreUnavailableError as error:
            return [error] * len(batches)
        if events:  # The write has shown that the store is reachable.
            runtime.store.breaker.resume_reads()
        if added:
            runtime.on_events(added, runtime.clock())
            runtime.count_events(added)
        record_count("events", "accepted", len(added))
        # Two requests may hold equal events, so they are told apart by object identity.
        added_objects = set(map(id, added))
        results: list[int | Exception] = []
        for batch in batches:
            errors = [errors_by_user[event.user] for event in batch if event.user in errors_by_user]
            if errors:
                results.append(errors[0])
                continue
            accepted = len(added_objects.intersection(map(id, batch)))
            record_count("events", "duplicate", len(batch) - accepted)
            results.append(accepted)
        return results


def _check_types(state: ServingState, events: Sequence[NewEvent]) -> None:
    types = state.meanings.rules.types
    for index, event in enumerate(events):
        if types and event.type is not None and event.type not in types:
            message = f"There is no event type {event.type!r}. The config has: {', '.join(types)}."
            raise ParameterError("type", message, parent_location=(index,))


def _check_times(events: Sequence[NewEvent], latest: int) -> None:
    for index, event in enumerate(events):
        if event.time is None:
            continue
        time = to_micros(event.time)
        if time > latest:
            message = f"{to_iso(time)} is over {MAX_DAYS_AHEAD} days ahead. Check the clock."
            raise ParameterError("time", message, parent_location=(index,))


def _drop_events_in_snapshot(state: ServingState, events: Sequence[NewEvent]) -> Sequence[NewEvent]:
    """Drop the events whose IDs the version already has, from the store or from an export."""
    snapshot = state.version.data.events
    if "keys" not in snapshot.extras:
        return events
    known = set()
    for user in {event.user for event in events if event.id}:
        indices = user_event_indices(snapshot, state.user_rows.rows(user))
        id_hashes = snapshot.extras["keys"][indices]
        known |= {(user, id_hash) for id_hash in id_hashes.tolist()}
    return [
        event
        for event in events
        if not event.id or (event.user, stable_hash(event.id)) not in known
    ]


def _to_store_events(events: Sequence[NewEvent], now: int) -> list[Event]:
    """Convert events to the store's type, filling in missing IDs and times.

    Generated IDs grow with time, so that they go to the end of a user's part of an index.
    """
    id_prefix = f"{GENERATED_ID_PREFIX}{now:x}{secrets.token_hex(RANDOM_ID_BYTES)}"
    return [
        Event(
            event.user,
            event.id or f"{id_prefix}{index:04x}",
            event.item,
            now if event.time is None else to_micros(event.time),
            event.type,
            event.value,
            event.dwell,
            event.request_id,
            event.context,
        )
        for index, event in enumerate(events)
    ]
