"""Kernels that classify events, and let dislikes, returns and removals cancel earlier events."""

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Ints, Rows
from nextpick.kernels import EMPTY, compiled, compiled_helper

INTEREST, PURCHASE, DISLIKE, RETURN, REMOVAL, NEUTRAL = range(6)
"""The kinds of event. Those up to PURCHASE are positives."""

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""Knuth's multiplicative hash: 2**64 divided by the golden ratio."""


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


@compiled
def group_repeated_pairs(pairs: Ints) -> Ints:
    """Return the events of the pairs that have several, with each pair's together, oldest first.

    A hash table finds them several times more quickly than a sort would.
    """
    bits = 1
    while 1 << bits < 2 * len(pairs):
        bits += 1
    first_events = np.full(1 << bits, EMPTY, np.int32)
    # Each event's successor in its pair. The extra last entry is read for EMPTY.
    next_events = np.full(len(pairs) + 1, EMPTY, np.int32)
    for event in range(len(pairs) - 1, -1, -1):
        slot = np.int64((np.uint64(pairs[event]) * HASH_MULTIPLIER) >> np.uint64(64 - bits))
        while first_events[slot] != EMPTY and pairs[first_events[slot]] != pairs[event]:
            slot = (slot + 1) & (len(first_events) - 1)
        next_events[event] = first_events[slot]
        first_events[slot] = event

    order = np.empty(len(pairs), np.int64)
    size = 0
    for first_event in first_events:
        if next_events[first_event] == EMPTY:
            continue
        member = first_event
        while member != EMPTY:
            order[size] = member
            size += 1
            member = next_events[member]
    return order[:size]


@compiled
def weigh_events(
    pairs: Ints,
    rules: Ints,
    kinds: Array,
    endorses: Bools,
    quantities: Array,
    rule_weights: Floats,
    any_is_bought: bool,
    uses_quantities: bool,
    max_weight: float,
) -> Floats:
    """Return each event's weight, which is 0 unless it is a positive that was not cancelled.

    The arrays but `rule_weights` are [events], and are changed as `cancel_events` changes them.
    With `uses_quantities`, a weight grows with the logarithm of the event's quantity.
    """
    weights = np.empty(len(rules), np.float32)
    all_positive = True
    for event, rule in enumerate(rules):
        is_positive = kinds[event] <= PURCHASE
        weights[event] = rule_weights[rule] * is_positive
        all_positive &= is_positive
    if not all_positive:
        order = group_repeated_pairs(pairs)
        cancel_events(order, pairs, kinds, any_is_bought, endorses, weights, quantities)
    for event, quantity in enumerate(quantities):
        if uses_quantities and not np.isnan(quantity):
            weights[event] *= np.float32(np.log2(1 + quantity))
        weights[event] = min(weights[event], max_weight)
    return weights


@compiled
def split_history(
    items: Rows,
    times: Ints,
    rules: Ints,
    kinds: Array,
    weights: Floats,
    rule_seen_spans: Array,
    rule_dislike_spans: Array,
    now: int,
) -> tuple[Rows, Ints, Floats, Rows, Rows]:
    """Return the items, times and weights of the positives, the seen items and the disliked items.

    The first five arguments are [events]. An event makes its item seen, and a dislike excludes its
    item, only while its age is below its rule's span.
    """
    positive_items = np.empty(len(items), np.int32)
    positive_times = np.empty(len(items), np.int64)
    positive_weights = np.empty(len(items), np.float32)
    seen = np.empty(len(items), np.int32)
    disliked = np.empty(len(items), np.int32)
    positive_count = 0
    seen_count = 0
    disliked_count = 0
    # Always writing, and advancing only past what is kept, saves the branches.
    for event, item in enumerate(items):
        age = max(now - times[event], 0)
        positive_items[positive_count] = item
        positive_times[positive_count] = times[event]
        positive_weights[positive_count] = weights[event]
        positive_count += weights[event] > 0
        seen[seen_count] = item
        seen_count += age < rule_seen_spans[rules[event]]
        disliked[disliked_count] = item
        disliked_count += (kinds[event] == DISLIKE) & (age < rule_dislike_spans[rules[event]])
    return (
        positive_items[:positive_count],
        positive_times[:positive_count],
        positive_weights[:positive_count],
        seen[:seen_count],
        disliked[:disliked_count],
    )
