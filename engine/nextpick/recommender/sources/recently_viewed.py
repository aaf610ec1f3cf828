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
    """List the products that the user has looked at, each once, the latest first."""
    variants = find_variants(generator, options)
    latest_first = generator.state.catalogue.representatives(variants)[::-1]
    _, first_positions = np.unique(latest_first, return_index=True)
    return mask.first_allowed(latest_first[np.sort(first_positions)], count)


def find_variants(generator: CandidateGenerator, options: RequestOptions) -> Rows:
    """Return the items of the user's events of interest, and then those of the request's `recent`.

    An event counts whatever its weight, and even if a later one has cancelled it: an item that was
    taken out of the cart was still looked at.
    """
    state = generator.state
    events = user_events(generator)
    is_interest = state.meanings.classify(events.rules, events.values) == INTEREST
    return np.concatenate((events.variants[is_interest], state.catalogue.find_rows(options.recent)))
