"""Recognising a new visitor's first clicks, which some versions serve with a separate pipeline."""

from dataclasses import replace

import numpy as np

from nextpick.data.events import NO_TIME
from nextpick.recall.context import RecallContext
from nextpick.recommender.state import ServingState

MAX_SHORT_HISTORY = 6
"""The most distinct items that a short history has. Its pipeline is tuned on up to as many."""


def is_short_history(state: ServingState, context: RecallContext) -> bool:
    """Say whether a history is a few items, from a user who has no events in the version.

    A returning customer's next order depends on more than their last items. A history of only new
    items is left to the paths that read attributes and live events.
    """
    trained_events = state.version.data.events.user_slice(context.user)
    if trained_events.stop > trained_events.start:
        return False
    is_short = len(set(context.items.tolist())) <= MAX_SHORT_HISTORY
    return is_short and state.has_learned_any(context.items)


def as_basket(context: RecallContext) -> RecallContext:
    """Return the history as distinct items that count alike, as in the cases of tuning."""
    latest_first = list(dict.fromkeys(reversed(context.items.tolist())))
    items = np.array(latest_first[::-1], np.int32)
    times = np.full(len(items), NO_TIME)
    return replace(context, items=items, times=times, weights=None, is_basket=True)
