"""Fitting the `trending` path, which ranks by live counts.

Training gives it only each item's usual share of demand, so that it can tell a rise from steady
demand.
"""

from typing import Any

import numpy as np

from nextpick.data.arrays import save_arrays
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import event_age_days, latest_user_item_events

TIME_SHARE = 0.0
HALF_LIFE_DAYS = 30.0


def fit(context: FitContext) -> dict[str, Any]:
    """Save each item's share of all the users' time-decayed votes."""
    log = context.events
    # As in the live counts, a user has one vote for an item, at its latest time.
    latest_events, _ = latest_user_item_events(log)
    votes = 0.5 ** (event_age_days(log)[latest_events] / HALF_LIFE_DAYS)
    counts = np.bincount(log.items[latest_events], weights=votes)
    shares = counts / max(counts.sum(), 1e-9)
    # The extra last share is that of any item without events.
    save_arrays(context.folder, shares=np.append(shares, 0).astype(np.float32))
    return {}
