"""Finding the sales among events, net of returns."""

from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick.data.events import PUBLIC
from nextpick.kernels.event_kinds import INTEREST, PURCHASE, RETURN, cancel_events
from nextpick.recommender.sources.common import Events, once_per_version
from nextpick.recommender.state import ServingState
from nextpick.users.untyped_sales import has_untyped_sales


class Sales(NamedTuple):
    """The sales that were not returned. One user's sales of one item are together, oldest first."""

    positions: Ints
    """Where each sale is among the events that it was found in."""
    pairs: Ints
    items: Rows
    times: Ints
    quantities: Array
    """The value less what was returned of it, or NaN for a sale without a quantity or amount."""

    @property
    def is_first(self) -> Bools:
        """Whether each sale is its user's first of that item."""
        return np.asarray(np.diff(self.pairs, prepend=-1) != 0)

    @property
    def is_latest(self) -> Bools:
        """Whether each sale is its user's latest of that item."""
        return np.asarray(np.diff(self.pairs, append=-1) != 0)


def find_sales(state: ServingState, events: Events, among: Bools | None = None) -> Sales:
    """Return the sales among events. A return takes from its user's latest sales of that variant.

    An event's weight plays no part, and neither does a later dislike: the item was still sold.
    With `among`, only the events that it marks can be sales or returns.
    """
    meanings = state.meanings
    kinds, quantities = meanings.classify_with_quantities(events.rules, events.values)
    if are_untyped_events_sales(state):
        is_untyped = events.rules == meanings.rule_index(None)
        kinds[is_untyped & (kinds == INTEREST)] = PURCHASE
    is_counted = (kinds == PURCHASE) | (kinds == RETURN)
    positions = np.flatnonzero(is_counted if among is None else is_counted & among)
    positions = positions[np.argsort(events.pairs[positions], kind="stable")]
    kinds = kinds[positions]
    quantities = quantities[positions]

    weights = (kinds == PURCHASE).astype(np.float32)
    if not weights.all():
        pairs = events.variant_pairs[positions]
        order = np.argsort(pairs, kind="stable")
        undoes_dislike = np.zeros(len(positions), bool)
        cancel_events(order, pairs, kinds, False, undoes_dislike, weights, quantities)
    is_kept = weights > 0
    kept = positions[is_kept]
    return Sales(
        kept, events.pairs[kept], events.items[kept], events.times[kept], quantities[is_kept]
    )


def find_trusted_sales(state: ServingState, chunk: slice, events: Events) -> Sales:
    """Return the sales in a chunk of the version's log, except those that web pages reported."""
    flags = state.version.data.events.extra_column("flags", chunk)
    return find_sales(state, events, among=(flags & PUBLIC) == 0)


@once_per_version
def are_untyped_events_sales(state: ServingState) -> bool:
    """Say whether an event without a type is a sale on this site."""
    return has_untyped_sales(state.version.data.events, state.meanings)
