"""Taking in live events."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from nextpick.answering.steps import Steps
from nextpick.answering.view import View
from nextpick.data.events import MOST_DAYS_AHEAD, latest_plausible, to_iso, to_micros
from nextpick.data.ids import stable_hash
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.live.bodies import EventReceipt, NewEvent
from nextpick.live.live import Live
from nextpick.stores.base import MADE_ID, Event
from nextpick.tally import count
from nextpick.users.matching import places_of


def add_events(live: Live, events: Sequence[NewEvent]) -> Steps[EventReceipt]:
    view, now = live.view, live.clock()
    _check_types(view, events)
    _check_times(events, latest_plausible(now))
    added = yield Storing(live), _stored(_not_absorbed(view, events), now)
    return EventReceipt(accepted=added, duplicates=len(events) - added)


@dataclass(frozen=True)
class Storing:
    """Stores several requests' events in one write, and says how many of each were new."""

    live: Live

    def __call__(self, batches: Sequence[list[Event]]) -> Sequence[int | Exception]:
        live, events = self.live, [event for batch in batches for event in batch]
        try:
            added = live.store.add_events(events)
        except StoreUnavailableError as error:
            return [error] * len(batches)
        if events:
            live.store.health.resume_reads()
        if added:
            live.on_events(added, live.clock())
            live.votes.add(live.view, added, live.clock())
        count("events", "accepted", len(added))
        count("events", "duplicate", len(events) - len(added))
        new = set(map(id, added))
        return [len(new.intersection(map(id, batch))) for batch in batches]


def _check_types(view: View, events: Sequence[NewEvent]) -> None:
    types = view.meaning.rules.types
    for place, event in enumerate(events):
        if types and event.type is not None and event.type not in types:
            message = f"There is no event type {event.type!r}. The config has: {', '.join(types)}."
            raise ParameterError("type", message, within=(place,))


def _check_times(events: Sequence[NewEvent], latest: int) -> None:
    for place, event in enumerate(events):
        if event.time is not None and (time := to_micros(event.time)) > latest:
            message = f"{to_iso(time)} is over {MOST_DAYS_AHEAD} days ahead. Check the clock."
            raise ParameterError("time", message, within=(place,))


def _not_absorbed(view: View, events: Sequence[NewEvent]) -> Sequence[NewEvent]:
    """An ID is a duplicate too if the version has it, from the store or from an export."""
    snapshot, held = view.version.data.events, set()
    if "keys" not in snapshot.extras:
        return events
    for user in {event.user for event in events if event.id}:
        places = places_of(snapshot, view.owners.rows(user))
        keys = snapshot.extras["keys"][places]
        held |= {(user, key) for key in keys.tolist()}
    return [each for each in events if not each.id or (each.user, stable_hash(each.id)) not in held]


def _stored(events: Sequence[NewEvent], now: int) -> list[Event]:
    """Made IDs grow with time, so that they go to the end of a user's part of an index."""
    made = f"{MADE_ID}{now:x}{secrets.token_hex(8)}"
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
