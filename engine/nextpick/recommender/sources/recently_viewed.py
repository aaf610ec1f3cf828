"""The source `recently_viewed`: the user's own items, the latest first."""

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Rows
from nextpick.kernels.event_kinds import INTEREST
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.sources.common import user_events


def list_items(
    generator: CandidateGenerator, options: RequestOptions, mask: ItemMask, count: int
) -> Rows:
    """List the items of the request's `recent`, and then those of the user's events of interest.

    An event counts whatever its weight, and even if a later one has cancelled it: an item that was
    taken out of the cart was still looked at.
    """
    state = generator.state
    events = user_events(generator)
    is_interest = state.meanings.classify(events.rules, events.values) == INTEREST
    recent_rows = state.catalogue.representatives(state.catalogue.find_rows(options.recent))
    latest_first = np.concatenate((events.items[is_interest], recent_rows))[::-1]
    _, first_positions = np.unique(latest_first, return_index=True)
    return mask.first_allowed(latest_first[np.sort(first_positions)], count)
