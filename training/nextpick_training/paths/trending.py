"""Trending learns only each item's usual share of votes, to tell a rise from steady demand."""

from typing import Any

import numpy as np

from nextpick.data.arrays import save_arrays
from nextpick_training.job import Job
from nextpick_training.learning.counts import days_old, pairs_of

TIME_SHARE = 0.0
HALF_LIFE_DAYS = 30.0


def fit(job: Job) -> dict[str, Any]:
    log = job.events
    # As in the live counts, a user has one vote for an item, at its latest time.
    latest, _ = pairs_of(log)
    counts = np.bincount(log.items[latest], 0.5 ** (days_old(log)[latest] / HALF_LIFE_DAYS))
    # The last share is that of any item without events.
    save_arrays(
        job.folder, shares=np.append(counts / max(counts.sum(), 1e-9), 0).astype(np.float32)
    )
    return {}
