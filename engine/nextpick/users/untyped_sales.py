"""Deciding whether events without a type are sales, for training and for the built-in scenarios."""

import numpy as np

from nextpick.data.events import NO_KEY, NO_TYPE, PUBLIC, EventLog
from nextpick.users.event_meanings import EventMeanings

MIN_LIVE_BUYERS = 3
"""Live events show that a site has a purchase type once this many users have sent it."""


def has_untyped_sales(log: EventLog, meanings: EventMeanings) -> bool:
    """Say whether an event without a type is a sale, as it is in a log without purchase types.

    The event files decide where they can. So an export of orders is still read as sales after
    live events of the type `purchase` have joined it.
    """

    def means_purchase(name: str) -> bool:
        return meanings.rule_for_type(name).means == "purchase"

    types = log.extra_column("types")
    purchase_codes = [code for code, name in enumerate(log.type_names) if means_purchase(name)]
    is_purchase = np.isin(types, purchase_codes) & ((log.extra_column("flags") & PUBLIC) == 0)
    is_only_exported = log.extra_column("prints") == NO_KEY
    if (is_only_exported & is_purchase).any():
        return False
    if (is_only_exported & (types == NO_TYPE)).any():
        return True
    if any(map(means_purchase, meanings.rules.types)):
        return False
    buyers = np.unique(log.users_of(np.flatnonzero(is_purchase)))
    return len(buyers) < MIN_LIVE_BUYERS
