"""Taking in live events."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from nextpick.data.events import MAX_DAYS_AHEAD, max_plausible_time, to_iso, to_micros
from nextpick.data.ids import stable_hash
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.recommender.state import ServingState
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import EventReceipt, NewEvent
from nextpick.storage.base import GENERATED_ID_PREFIX, Event
from nextpick.users.dedup import user_event_indices
from nextpick.util.batching import Batchable
from nextpick.util.instrumentation import record_count


def add_events(runtime: Runtime, events: Sequence[NewEvent]) -> Batchable[EventReceipt]:
    state, now = runtime.state, runtime.clock()
    _check_types(state, events)
    _check_times(events, max_plausible_time(now))
    added = yield StoreEventsCall(runtime), _stored(_not_absorbed(state, events), now)
    return EventReceipt(accepted=added, duplicates=len(events) - added)


@dataclass(frozen=True)
class StoreEventsCall:
    """Stores several requests' events in one write, and says how many of each were new."""

    runtime: Runtime

    def __call__(self, batches: Sequence[list[Event]]) -> Sequence[int | Exception]:
        runtime, events = self.runtime, [event for batch in batches for event in batch]
        try:
            added = runtime.store.add_events(events)
        except StoreUnavailableError as error:
            return [error] * len(batches)
        if events:
            runtime.store.breaker.resume_reads()
        if added:
            runtime.on_events(added, runtime.clock())
            runtime.vote_writer.add(runtime.state, added, runtime.clock())
        record_count("events", "accepted", len(added))
        record_count("events", "duplicate", len(events) - len(added))
        new = set(map(id, added))
        return [len(new.intersection(map(id, batch))) for batch in batches]


def _check_types(state: ServingState, events: Sequence[NewEvent]) -> None:
    types = state.meanings.rules.types
    for place, event in enumerate(events):
        if types and event.type is not None and event.type not in types:
            message = f"There is no event type {event.type!r}. The config has: {', '.join(types)}."
            raise ParameterError("type", message, parent_location=(place,))


def _check_times(events: Sequence[NewEvent], latest: int) -> None:
    for place, event in enumerate(events):
        if event.time is not None and (time := to_micros(event.time)) > latest:
            message = f"{to_iso(time)} is over {MAX_DAYS_AHEAD} days ahead. Check the clock."
            raise ParameterError("time", message, parent_location=(place,))


def _not_absorbed(state: ServingState, events: Sequence[NewEvent]) -> Sequence[NewEvent]:
    """An ID is a duplicate too if the version has it, from the store or from an export."""
    snapshot, held = state.version.data.events, set()
    if "keys" not in snapshot.extras:
        return events
    for user in {event.user for event in events if event.id}:
        places = user_event_indices(snapshot, state.user_rows.rows(user))
        keys = snapshot.extras["keys"][places]
        held |= {(user, key) for key in keys.tolist()}
    return [each for each in events if not each.id or (each.user, stable_hash(each.id)) not in held]


def _stored(events: Sequence[NewEvent], now: int) -> list[Event]:
    """Made IDs grow with time, so that they go to the end of a user's part of an index."""
    made = f"{GENERATED_ID_PREFIX}{now:x}{secrets.token_hex(8)}"
    return [
        Event(
            each.user,
            each.id or f"{made}{place:04x}",
            each.item,
            now if each.time is None else to_micros(each.time),
            each.type,
            each.value,
            each.dwell,
            each.request_id,
        )
        for place, each in enumerate(events)
    ]
