"""Telling events' kinds, and letting dislikes, returns and removals cancel earlier events."""

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Ints
from nextpick.kernels import compiled, compiled_helper

INTEREST, PURCHASE, DISLIKE, RETURN, REMOVAL, NEUTRAL = range(6)
"""The kinds of event. Those up to PURCHASE are positives."""


@compiled
def classify_events(
    rules: Ints,
    values: Array,
    rule_kinds: Array,
    rule_endorses: Bools,
    rule_thresholds: Array,
    unrated: float,
    has_sizes: bool,
) -> tuple[Array, Bools, Array]:
    """Give each event's kind, whether it undoes a dislike, and its quantity or NaN."""
    kinds = np.empty(len(rules), np.int8)
    endorses = np.empty(len(rules), np.bool_)
    sizes = np.full(len(rules), np.nan)
    for event, rule in enumerate(rules):
        kind = rule_kinds[rule]
        value = values[event]
        threshold = rule_thresholds[rule]
        endorses[event] = rule_endorses[rule]
        if not np.isnan(threshold):
            if value < threshold and value != unrated and kind != RETURN:
                kind = DISLIKE
            elif value >= threshold:
                endorses[event] = True
        elif has_sizes:
            sizes[event] = abs(value)
            if value < 0 and kind <= PURCHASE:
                kind = RETURN
        kinds[event] = kind
    return kinds, endorses, sizes


@compiled_helper
def _take_back(events: Ints, count: int, size: float, weights: Floats, sizes: Array) -> int:
    """Cancel the latest of the first `count` events up to a size, or one event if it is NaN.

    Give the number of events that are left.
    """
    while count and not size <= 0:
        latest = events[count - 1]
        if sizes[latest] > size:
            sizes[latest] -= size
            break
        weights[latest] = 0
        count -= 1
        size -= sizes[latest]
        if np.isnan(size):
            break
    return count


@compiled
def cancel_events(
    order: Ints,
    pairs: Ints,
    kinds: Array,
    any_is_bought: bool,
    endorses: Bools,
    weights: Floats,
    sizes: Array,
) -> None:
    """Set the weights of cancelled events to 0, and make undone dislikes NEUTRAL.

    `order` brings each user's events on one item together, oldest first. A dislike cancels all
    before it, a return the latest purchases up to its size, and a removal the latest interest.
    With `any_is_bought`, interest counts as a purchase until the item has had a real one.
    """
    interests = order.copy()
    purchases = order.copy()
    dislikes = order.copy()
    interest_count = purchase_count = dislike_count = 0
    was_purchased = False
    for place, event in enumerate(order):
        if place and pairs[event] != pairs[order[place - 1]]:
            interest_count = purchase_count = dislike_count = 0
            was_purchased = False
        kind = kinds[event]
        if kind == INTEREST:
            interests[interest_count] = event
            interest_count += 1
        elif kind == PURCHASE:
            purchases[purchase_count] = event
            purchase_count += 1
            was_purchased = True
        elif kind == DISLIKE:
            for earlier in interests[:interest_count]:
                weights[earlier] = 0
            for earlier in purchases[:purchase_count]:
                weights[earlier] = 0
            interest_count = purchase_count = 0
            dislikes[dislike_count] = event
            dislike_count += 1
        elif kind == REMOVAL:
            interest_count = _take_back(interests, interest_count, np.nan, weights, sizes)
        elif kind == RETURN and any_is_bought and not was_purchased:
            interest_count = _take_back(interests, interest_count, sizes[event], weights, sizes)
        elif kind == RETURN:
            purchase_count = _take_back(purchases, purchase_count, sizes[event], weights, sizes)
        if kind <= PURCHASE and endorses[event]:
            for earlier in dislikes[:dislike_count]:
                kinds[earlier] = NEUTRAL
            dislike_count = 0
