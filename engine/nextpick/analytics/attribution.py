"""Which list an event is credited to, and as what."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.analytics.counters import Attribution
from nextpick.config.experiments import ImpressionSettings
from nextpick.data.events import SECOND
from nextpick.data.ids import stable_hash
from nextpick.storage.base import Event
from nextpick.storage.impressions import (
    REQUEST_ID_PATTERN,
    Impression,
    ImpressionQuery,
    ImpressionStore,
)
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import IdentityLog

MAX_MERGED_USERS = 10
"""An event is looked for under this many of the IDs that were merged into its user."""


class PositiveEvent(NamedTuple):
    """A positive event."""

    event: Event
    arrival_time: int
    cutoff_time: int
    """No list after this can have led to it."""
    is_conversion: bool
    value: float


def select_positive_events(
    events: Sequence[tuple[Event, int]], meanings: EventMeanings, settings: ImpressionSettings
) -> list[PositiveEvent]:
    """From events with their times of arrival."""
    rules = meanings.rules
    values = np.array([event.value for event, _ in events], np.float64)
    liked = meanings.are_positive(meanings.rule_indices(event.type for event, _ in events), values)
    responses = []
    for (event, arrival), is_liked in zip(events, liked.tolist(), strict=True):
        is_rating = not math.isnan(meanings.rule_for_type(event.type).threshold)
        value = 0.0 if is_rating else event.value or 0.0
        is_order_line = event.type is None and bool(rules.value and value)
        converts = is_order_line or _is_conversion(event.type, meanings, settings)
        if is_liked and not (converts and value < 0):
            # A time that was cut to whole seconds can lie just before the list that led to it.
            moment = min(event.time + SECOND * (event.time % SECOND == 0), arrival)
            responses.append(
                PositiveEvent(
                    event, arrival, moment, converts, converts * min(value, settings.max_value)
                )
            )
    return responses


def _is_conversion(name: str | None, meanings: EventMeanings, settings: ImpressionSettings) -> bool:
    """A site that lists its conversions gets no others from the names of its types."""
    if name is None or name in settings.conversions:
        return name is not None
    if "conversions" in settings.model_fields_set:
        return name in meanings.rules.types and meanings.rules.types[name].means == "purchase"
    return meanings.rule_for_type(name).means == "purchase"


def find_user_hashes(response: PositiveEvent, identity_log: IdentityLog) -> list[int]:
    return identity_log.merged_hashes_for_id(response.event.user)[:MAX_MERGED_USERS]


def belongs_to_user(shown: Impression, user: int | None, identity_log: IdentityLog) -> bool:
    """On a shared device, one visitor's ID is merged into one account after another."""
    heir = (
        None
        if shown.user_hash is None
        else identity_log.resolve_user_at_time(shown.user_hash, shown.time)
    )
    return heir is not None and heir == user


def attribute_events(
    responses: Sequence[PositiveEvent],
    identity_log: IdentityLog,
    impression_store: ImpressionStore,
    window: int,
) -> list[Attribution]:
    """The list that an event names, if that has the item. Else its user's last one that has."""
    found = _named(responses, impression_store)
    sought = [
        (
            place,
            ImpressionQuery(owner, each.event.item, each.cutoff_time - window, each.cutoff_time),
        )
        for place, each in enumerate(responses)
        if place not in found
        for owner in find_user_hashes(each, identity_log)
    ]
    latest = impression_store.find_latest([each for _, each in sought])
    for (place, _), shown in zip(sought, latest, strict=True):
        if shown and (place not in found or shown.time > found[place].time):
            event, arrival, *_ = responses[place]
            if belongs_to_user(
                shown,
                identity_log.resolve_user_at_time(stable_hash(event.user), arrival),
                identity_log,
            ):
                found[place] = shown
    return [
        Attribution(shown, shown.items.index(each.event.item), each.is_conversion, each.value)
        for place, each in enumerate(responses)
        if (shown := found.get(place))
    ]


def _named(
    responses: Sequence[PositiveEvent], impression_store: ImpressionStore
) -> dict[int, Impression]:
    ids = {
        place: id_
        for place, each in enumerate(responses)
        if (id_ := each.event.request_id) and REQUEST_ID_PATTERN.fullmatch(id_)
    }
    return {
        place: shown
        for place, shown in zip(ids, impression_store.get_by_ids(list(ids.values())), strict=True)
        if shown and responses[place].event.item in shown.items
    }
