"""Fitting the `segment` path, which counts live votes within a request's context.

Training tells it which of a request's segments to count in, and how large each usually is.
"""

from typing import Any

import numpy as np

from nextpick.data.arrays import save_arrays
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import latest_user_item_events
from nextpick_training.sampling.segment_counts import estimate_segments

TIME_SHARE = 0.0

MAX_VOTES = 200_000
"""The latest votes are enough to tell which segments differ from the site."""


def fit(context: FitContext) -> dict[str, Any]:
    """Save each segment's information and share. Without segments, the path is left out."""
    segment_count = len(context.segments)
    if not segment_count:
        return {}
    log = context.events
    events, _ = latest_user_item_events(log)
    events = events[np.argsort(log.times[events], kind="stable")][-MAX_VOTES:]
    bits = context.segments.event_bits(log, events)

    estimates = estimate_segments(log.items[events], np.ones(len(events)), bits, segment_count)
    sizes = np.array([np.count_nonzero(bits & (1 << segment)) for segment in range(segment_count)])
    save_arrays(
        context.folder,
        information=np.array([estimate.information for estimate in estimates]),
        shares=(sizes + 1) / (np.count_nonzero(bits) + 1),
    )
    return {}
