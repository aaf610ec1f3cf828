"""Taking in live events."""

import logging
import secrets
from collections.abc import Sequence

import numpy as np

from nextpick.answering.view import View
from nextpick.data.events import to_micros
from nextpick.data.ids import stable_hash
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.live.bodies import NewEvent, Receipt
from nextpick.live.live import Live
from nextpick.stores.base import MADE_ID, Event
from nextpick.users.matching import places_of

log = logging.getLogger("nextpick")


def add_events(live: Live, events: Sequence[NewEvent]) -> Receipt:
    view, now = live.view, live.clock()
    _check_types(view, events)
    fresh = [_stored(event, now) for event in _not_absorbed(view, events)]
    added = live.store.add_events(fresh)
    if fresh:
        live.reader.resume()
    if counts := _counts(view, added, now):
        try:
            live.store.add_heat(counts, view.half_life)
        except StoreUnavailableError as error:
            log.warning("Events were stored, but not counted for `trending`. %s", error)
    return Receipt(accepted=len(added), duplicates=len(events) - len(added))


def _check_types(view: View, events: Sequence[NewEvent]) -> None:
    types = view.meaning.rules.types
    for place, event in enumerate(events):
        if types and event.type is not None and event.type not in types:
            message = f"There is no event type {event.type!r}. The config has: {', '.join(types)}."
            raise ParameterError("type", message, within=(place,))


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


def _stored(event: NewEvent, now: int) -> Event:
    return Event(
        user=event.user,
        id=event.id or MADE_ID + secrets.token_hex(12),
        item=event.item,
        time=now if event.time is None else to_micros(event.time),
        type=event.type,
        value=event.value,
        dwell=event.dwell,
        request_id=event.request_id,
    )


def _counts(view: View, events: Sequence[Event], now: int) -> list[tuple[str, float, int]]:
    """A time in the future counts as now, or its item would trend until then.

    An event of no weight is counted only if that is how the workers hear of its item.
    """
    rules = view.meaning.rules_of(event.type for event in events)
    values = np.array([event.value for event in events], np.float64)
    weights = view.meaning.weigh(np.arange(len(events)), rules, values).weights.tolist()
    return [
        (event.item, weight, min(event.time, now))
        for event, weight in zip(events, weights, strict=True)
        if weight > 0 or not view.catalogue.has(event.item)
    ]
