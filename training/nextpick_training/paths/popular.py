"""Count each item's users, weighing each by how lately they came."""

from typing import Any

import numpy as np

from nextpick.data.arrays import save_arrays
from nextpick.data.events import SECOND
from nextpick.paths.popular import HALF_LIVES_IN_DAYS
from nextpick_training.job import Job

TIME_SHARE = 0.0
DAY = 86_400 * SECOND
LEAST_WEIGHT = 1e-9
"""However old they are, two users count for more than one."""


def fit(job: Job) -> dict[str, Any]:
    log = job.events
    # One vote for each user and item, at its latest time, so that no one person can make a hit.
    pairs = log.users.astype(np.int64) << 32 | log.items
    latest = len(log) - 1 - np.unique(pairs[::-1], return_index=True)[1]
    # Not the very latest time: one mistyped year would make every other event ancient.
    now = np.quantile(log.times, 0.999, method="lower")
    days = (now - log.times[latest]).clip(min=0) / DAY
    counts = [
        np.bincount(log.items[latest], np.maximum(0.5 ** (days / half_life), LEAST_WEIGHT))
        for half_life in HALF_LIVES_IN_DAYS
    ]
    save_arrays(
        job.folder, counts=np.array(counts, np.float32), half_lives=np.array(HALF_LIVES_IN_DAYS)
    )
    return {}
