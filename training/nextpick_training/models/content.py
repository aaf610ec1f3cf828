"""Fitting the `content` path, which finds items with attributes like those in the history.

The similarity comes from the attributes alone. Events only give popularity and tune the options.
"""

from typing import Any

from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import log_user_counts
from nextpick_training.trainer.search import fit_count_model

TIME_SHARE = 0.01
GRID = {
    "popularity": (0.01, 0.0, 0.03),
    "decay": (0.7, 0.4, 0.9),
}


def fit(context: FitContext) -> dict[str, Any]:
    """Save each item's popularity, and tune its weight and the decay of the history."""
    arrays = {"log_counts": log_user_counts(context.events)}
    return fit_count_model(context, GRID, build_arrays=lambda _: arrays)
