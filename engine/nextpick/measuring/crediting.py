"""Which list an event is credited to, and as what."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.data.events import SECOND
from nextpick.data.ids import stable_hash
from nextpick.measuring.booking import Credit
from nextpick.measuring.settings import ImpressionSettings
from nextpick.stores.base import Event
from nextpick.stores.journal import REQUEST_ID, Impression, Journal, Sought
from nextpick.users.ledger import Ledger
from nextpick.users.meaning import Meaning

MOST_OWNERS = 10
"""An event is looked for under this many of the IDs that were merged into its user."""


class Response(NamedTuple):
    """A positive event."""

    event: Event
    arrival: int
    moment: int
    """No list after this can have led to it."""
    converts: bool
    value: float


def responses_in(
    events: Sequence[tuple[Event, int]], meaning: Meaning, settings: ImpressionSettings
) -> list[Response]:
    """From events with their times of arrival."""
    rules = meaning.rules
    values = np.array([event.value for event, _ in events], np.float64)
    liked = meaning.are_positive(meaning.rules_of(event.type for event, _ in events), values)
    responses = []
    for (event, arrival), is_liked in zip(events, liked.tolist(), strict=True):
        is_rating = not math.isnan(meaning.of_type(event.type).threshold)
        value = 0.0 if is_rating else event.value or 0.0
        is_order_line = event.type is None and bool(rules.value and value)
        converts = is_order_line or _is_conversion(event.type, meaning, settings)
        if is_liked and not (converts and value < 0):
            # A time that was cut to whole seconds can lie just before the list that led to it.
            moment = min(event.time + SECOND * (event.time % SECOND == 0), arrival)
            responses.append(
                Response(
                    event, arrival, moment, converts, converts * min(value, settings.max_value)
                )
            )
    return responses


def _is_conversion(name: str | None, meaning: Meaning, settings: ImpressionSettings) -> bool:
    """A site that lists its conversions gets no others from the names of its types."""
    if name is None or name in settings.conversions:
        return name is not None
    if "conversions" in settings.model_fields_set:
        return name in meaning.rules.types and meaning.rules.types[name].means == "purchase"
    return meaning.of_type(name).means == "purchase"


def owners_of(response: Response, ledger: Ledger) -> list[int]:
    return ledger.leading_to(response.event.user)[:MOST_OWNERS]


def is_now_of(shown: Impression, user: int | None, ledger: Ledger) -> bool:
    """On a shared device, one visitor's ID is merged into one account after another."""
    heir = None if shown.owner is None else ledger.owner_of_act(shown.owner, shown.time)
    return heir is not None and heir == user


def credits_for(
    responses: Sequence[Response], ledger: Ledger, journal: Journal, window: int
) -> list[Credit]:
    """The list that an event names, if that has the item. Else its user's last one that has."""
    found = _named(responses, journal)
    sought = [
        (place, Sought(owner, each.event.item, each.moment - window, each.moment))
        for place, each in enumerate(responses)
        if place not in found
        for owner in owners_of(each, ledger)
    ]
    latest = journal.latest([each for _, each in sought])
    for (place, _), shown in zip(sought, latest, strict=True):
        if shown and (place not in found or shown.time > found[place].time):
            event, arrival, *_ = responses[place]
            if is_now_of(shown, ledger.owner_of_act(stable_hash(event.user), arrival), ledger):
                found[place] = shown
    return [
        Credit(shown, shown.items.index(each.event.item), each.converts, each.value)
        for place, each in enumerate(responses)
        if (shown := found.get(place))
    ]


def _named(responses: Sequence[Response], journal: Journal) -> dict[int, Impression]:
    ids = {
        place: id_
        for place, each in enumerate(responses)
        if (id_ := each.event.request_id) and REQUEST_ID.fullmatch(id_)
    }
    return {
        place: shown
        for place, shown in zip(ids, journal.named(list(ids.values())), strict=True)
        if shown and responses[place].event.item in shown.items
    }
