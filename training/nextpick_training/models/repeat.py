"""Fitting the `repeat` path, which recommends items from the user's history again."""

from typing import Any

import numpy as np

from nextpick.data.arrays import Array
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import log_user_counts
from nextpick_training.trainer.search import Hyperparameters, fit_count_model

TIME_SHARE = 0.005
GRID = {
    "half_life_days": (120.0, 3650.0, 30.0, 7.0, 1.0),
    "decay": (0.99, 1.0, 0.9, 0.7),
    "popularity": (0.01, 0.05, 0.2),
}


def fit(context: FitContext) -> dict[str, Any]:
    """Tune how fast a user's earlier items fade, and how much their popularity counts."""
    popularity = log_user_counts(context.events)

    def build_arrays(options: Hyperparameters) -> dict[str, Array]:
        return {"prior": np.float32(options["popularity"]) * popularity}

    # The path lists only seen items, so it can be scored only where those are allowed.
    return fit_count_model(context, GRID, build_arrays, seen="allow")
