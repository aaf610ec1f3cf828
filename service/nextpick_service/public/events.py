"""Turning the events that a page sends, which anyone could have written, into events to store."""

import math
import secrets
from collections.abc import Sequence

from nextpick.recommender.state import ServingState
from nextpick.schemas.records import NewEvent
from nextpick.storage.base import PUBLIC_ID_PREFIX
from nextpick.users.event_meanings import EventMeanings
from nextpick_service.public.refusals import RefusedRequestError
from nextpick_service.public.schemas import MAX_DWELL_SECONDS, PublicEvent

RANDOM_ID_BYTES = 12
MAX_RATING = 100


def build_events(events: Sequence[PublicEvent], user: str, state: ServingState) -> list[NewEvent]:
    """Return the events to store, which are those on items that are known to be real.

    Each ID gets a prefix. That marks the event as a page's wherever it is kept, and stops it from
    taking the ID of an event that the backend has yet to send.
    """
    catalogue = state.catalogue
    rows = catalogue.find_rows([event.item for event in events])
    are_known = catalogue.are_confirmed(rows).tolist()
    new_events = []
    for event, row, is_known in zip(events, rows.tolist(), are_known, strict=True):
        _refuse_return(event, state.meanings)
        if not is_known:
            continue
        new_event = NewEvent(
            user=user,
            item=catalogue.ids.id(row),
            type=event.type,
            value=_rating(event, state.meanings),
            dwell=None if event.dwell is None else min(event.dwell, MAX_DWELL_SECONDS),
            id=PUBLIC_ID_PREFIX + (event.id or secrets.token_hex(RANDOM_ID_BYTES)),
            request_id=event.request_id,
            context=dict(event.context),
        )
        new_events.append(new_event)
    return new_events


def _refuse_return(event: PublicEvent, meanings: EventMeanings) -> None:
    if meanings.rule_for_type(event.type).means == "return":
        detail = "A return cancels a purchase, so only a secret key may send one."
        raise RefusedRequestError(403, "type_not_public", detail)


def _rating(event: PublicEvent, meanings: EventMeanings) -> float | None:
    """Return an event's value if it is a rating. A page's amounts and quantities are not kept."""
    is_rating = not math.isnan(meanings.rule_for_type(event.type).threshold)
    if event.value is None or not is_rating:
        return None
    return max(min(event.value, MAX_RATING), -MAX_RATING)
