"""Attribution: finding the served list that led to an event, and whether it is a conversion."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from nextpick.analytics.counters import Attribution
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.products import MAX_VARIANTS
from nextpick.config.experiments import ImpressionSettings
from nextpick.data.events import SECOND
from nextpick.data.ids import UNKNOWN, stable_hash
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
"""An event's list is looked for under this many IDs: its user's, and those merged into them."""


class PositiveEvent(NamedTuple):
    """An event that counts as a click, and perhaps as a conversion, for the list that led to it."""

    event: Event
    arrival_time: int
    cutoff_time: int
    """No list after this can have led to it."""
    is_conversion: bool
    value: float
    """The conversion's value, capped at `impressions.max_value`. It is 0 for other events,
    and for any that came with the public key."""


def select_positive_events(
    events: Sequence[tuple[Event, int]], meanings: EventMeanings, settings: ImpressionSettings
) -> list[PositiveEvent]:
    """Pick out the positive events from pairs of an event and its arrival time."""
    values = np.array([event.value for event, _ in events], np.float64)
    rule_indices = meanings.rule_indices(event.type for event, _ in events)
    are_positive = meanings.are_positive(rule_indices, values).tolist()
    types = {event.type for event, _ in events}
    rating_types = {name for name in types if _is_rating_type(name, meanings)}
    conversion_types = {name for name in types if _is_conversion_type(name, meanings, settings)}
    positive_events = []
    for event, arrival_time in compress(events, are_positive):
        amount = 0.0 if event.type in rating_types else (event.value or 0.0)
        is_order_line = event.type is None and bool(amount and meanings.rules.value)
        is_conversion = is_order_line or event.type in conversion_types
        is_refund = is_conversion and amount < 0
        if is_refund:
            continue
        cutoff_time = _cutoff_time(event, arrival_time)
        value = min(amount, settings.max_value) if is_conversion and not event.is_public else 0.0
        positive_events.append(
            PositiveEvent(event, arrival_time, cutoff_time, is_conversion, value)
        )
    return positive_events


def attribute_events(
    positive_events: Sequence[PositiveEvent],
    catalogue: Catalogue,
    identity_log: IdentityLog,
    impression_store: ImpressionStore,
    window: int,
) -> list[Attribution]:
    """Find the list that led to each event. Events that have no such list are left out.

    It is the list that the event's `request_id` names, if that has the item. Otherwise it is the
    user's last list with the item, within `window` microseconds before the event. Any variant
    of the item's product stands for the item.
    """
    named = _find_by_request_id(positive_events, identity_log, impression_store)
    attributions = _attribute_to(named, positive_events, catalogue)
    unmatched = {
        index: positive
        for index, positive in enumerate(positive_events)
        if index not in attributions
    }
    latest = _find_by_user(unmatched, catalogue, identity_log, impression_store, window)
    attributions |= _attribute_to(latest, positive_events, catalogue)
    return [attributions[index] for index in sorted(attributions)]


def find_user_hashes(positive: PositiveEvent, identity_log: IdentityLog) -> list[int]:
    """Return the hash of the event's user, then those of users who were merged into them."""
    return identity_log.merged_hashes_for_id(positive.event.user)[:MAX_MERGED_USERS]


def belongs_to_user(
    impression: Impression, user_hash: int | None, identity_log: IdentityLog
) -> bool:
    """Say whether a list is this user's, after the merges that have happened since it was served.

    The time matters: on a shared device, one visitor's ID is merged into one account after another.
    """
    if impression.user_hash is None:
        return False
    current_hash = identity_log.resolve_user_at_time(impression.user_hash, impression.time)
    return current_hash is not None and current_hash == user_hash


def _may_name_list(
    positive: PositiveEvent, impression: Impression, identity_log: IdentityLog
) -> bool:
    """Say whether an event is credited to the list that its `request_id` names.

    An event with the public key cannot name another user's list. Its purchase names none, and goes
    to the user's last list, as the backend's copy of it does. The two then count once.
    """
    if not positive.event.is_public:
        return True
    if positive.is_conversion:
        return False
    return impression.user_hash is None or _belongs_to_sender(impression, positive, identity_log)


def _belongs_to_sender(
    impression: Impression, positive: PositiveEvent, identity_log: IdentityLog
) -> bool:
    """Say whether a list and an event are the same user's, after any merges since."""
    sender_hash = stable_hash(positive.event.user)
    current_hash = identity_log.resolve_user_at_time(sender_hash, positive.arrival_time)
    return belongs_to_user(impression, current_hash, identity_log)


def _cutoff_time(event: Event, arrival_time: int) -> int:
    """Return the latest time at which the list that led to an event can have been served."""
    time = event.time
    if time % SECOND == 0:
        # A time that was cut to whole seconds can lie just before the list that led to it.
        time += SECOND
    return min(time, arrival_time)


def _is_rating_type(event_type: str | None, meanings: EventMeanings) -> bool:
    return not math.isnan(meanings.rule_for_type(event_type).threshold)


def _is_conversion_type(
    event_type: str | None, meanings: EventMeanings, settings: ImpressionSettings
) -> bool:
    """Say whether a type is a conversion: one that the settings list, or one that is a purchase.

    If a site lists its conversions, a type is not guessed to be a purchase from its name.
    """
    if event_type is None:
        return False
    if event_type in settings.conversions:
        return True
    if "conversions" in settings.model_fields_set:
        declared = meanings.rules.types
        return event_type in declared and declared[event_type].means == "purchase"
    return meanings.rule_for_type(event_type).means == "purchase"


def _find_item_index(impression: Impression, item: str, catalogue: Catalogue) -> int | None:
    """Return where a list has an item, or else where it first has a variant of the same product."""
    if item in impression.items:
        return impression.items.index(item)
    if catalogue.products is None:
        return None
    product, *listed = catalogue.representatives(
        catalogue.find_rows([item, *impression.items])
    ).tolist()
    return listed.index(product) if product != UNKNOWN and product in listed else None


def _find_other_variants(item: str, catalogue: Catalogue) -> list[str]:
    """Return the other variants of an item's product, up to MAX_VARIANTS of the best to show."""
    if catalogue.products is None:
        return []
    rows = catalogue.products.with_variants(catalogue.find_rows([item]))[:MAX_VARIANTS]
    return [variant for variant in catalogue.ids.ids(rows[rows != UNKNOWN]) if variant != item]


def _attribute_to(
    impressions: Mapping[int, Impression],
    positive_events: Sequence[PositiveEvent],
    catalogue: Catalogue,
) -> dict[int, Attribution]:
    """Attribute events, by their index, to these lists, if those have the events' products."""
    attributions = {}
    for index, impression in impressions.items():
        positive = positive_events[index]
        item_index = _find_item_index(impression, positive.event.item, catalogue)
        if item_index is not None:
            attributions[index] = Attribution(
                impression, item_index, positive.is_conversion, positive.value
            )
    return attributions


def _find_by_request_id(
    positive_events: Sequence[PositiveEvent],
    identity_log: IdentityLog,
    impression_store: ImpressionStore,
) -> dict[int, Impression]:
    """Return, by event index, the lists that events name and are allowed to name."""
    request_ids = {}
    for index, positive in enumerate(positive_events):
        request_id = positive.event.request_id
        if request_id and REQUEST_ID_PATTERN.fullmatch(request_id):
            request_ids[index] = request_id
    impressions = impression_store.get_by_ids(list(request_ids.values()))
    return {
        index: impression
        for index, impression in zip(request_ids, impressions, strict=True)
        if impression and _may_name_list(positive_events[index], impression, identity_log)
    }


def _find_by_user(
    events_by_index: dict[int, PositiveEvent],
    catalogue: Catalogue,
    identity_log: IdentityLog,
    impression_store: ImpressionStore,
    window: int,
) -> dict[int, Impression]:
    """Return, by event index, the user's last list in the window that has the event's product."""
    event_indices = []
    queries = []
    for index, positive in events_by_index.items():
        since = positive.cutoff_time - window
        item = positive.event.item
        variants = _find_other_variants(item, catalogue)
        for user_hash in find_user_hashes(positive, identity_log):
            event_indices.append(index)
            queries.append(ImpressionQuery(user_hash, item, since, positive.cutoff_time, variants))
    latest: dict[int, Impression] = {}
    for index, impression in zip(event_indices, impression_store.find_latest(queries), strict=True):
        if impression is None:
            continue
        if index in latest and impression.time <= latest[index].time:
            continue
        if _belongs_to_sender(impression, events_by_index[index], identity_log):
            latest[index] = impression
    return latest
