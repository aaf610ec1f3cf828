"""Kernels that classify events, and let dislikes, returns and removals cancel earlier events."""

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
    has_quantities: bool,
) -> tuple[Array, Bools, Array]:
    """Return each event's kind, whether it undoes an earlier dislike, and its quantity or NaN.

    `rules` and `values` are [events], as are the results. `rules` holds the index of each event's
    rule in the three `rule_` arrays. If the rule has a threshold, the value is a rating: one below
    the threshold is a dislike, unless it equals `unrated`. Otherwise the value may be a quantity,
    and a negative quantity turns a positive event into a return.
    """
    kinds = np.empty(len(rules), np.int8)
    endorses = np.empty(len(rules), np.bool_)
    quantities = np.full(len(rules), np.nan)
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
        elif has_quantities:
            quantities[event] = abs(value)
            if value < 0 and kind <= PURCHASE:
                kind = RETURN
        kinds[event] = kind
    return kinds, endorses, quantities


@compiled_helper
def _cancel_latest(
    events: Ints, count: int, quantity: float, weights: Floats, quantities: Array
) -> int:
    """Cancel the latest of `events[:count]` up to a quantity, and return how many are left.

    If the quantity is NaN, one event is cancelled.
    """
    while count and not quantity <= 0:  # Unlike `quantity > 0`, this is true for NaN.
        latest = events[count - 1]
        if quantities[latest] > quantity:
            quantities[latest] -= quantity
            break
        weights[latest] = 0
        count -= 1
        quantity -= quantities[latest]
        if np.isnan(quantity):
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
    quantities: Array,
) -> None:
    """Set the weights of cancelled events to 0, and make undone dislikes NEUTRAL, in place.

    All arrays are [events]. `pairs` identifies each event's user and item, and `order` brings the
    events of each pair together, oldest first. A dislike cancels all events before it, a return
    cancels the latest purchases up to its quantity, and a removal cancels the latest interest.
    With `any_is_bought`, interest counts as a purchase until the pair has had a real one.
    """
    # Three stacks hold the current pair's events that have not been cancelled.
    interests = order.copy()
    purchases = order.copy()
    dislikes = order.copy()
    interest_count = 0
    purchase_count = 0
    dislike_count = 0
    was_purchased = False
    for position, event in enumerate(order):
        if position and pairs[event] != pairs[order[position - 1]]:
            interest_count = 0
            purchase_count = 0
            dislike_count = 0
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
            interest_count = 0
            purchase_count = 0
            dislikes[dislike_count] = event
            dislike_count += 1
        elif kind == REMOVAL:
            interest_count = _cancel_latest(interests, interest_count, np.nan, weights, quantities)
        elif kind == RETURN and any_is_bought and not was_purchased:
            interest_count = _cancel_latest(
                interests, interest_count, quantities[event], weights, quantities
            )
        elif kind == RETURN:
            purchase_count = _cancel_latest(
                purchases, purchase_count, quantities[event], weights, quantities
            )
        if kind <= PURCHASE and endorses[event]:
            for earlier in dislikes[:dislike_count]:
                kinds[earlier] = NEUTRAL
            dislike_count = 0
