"""Choose how fast a user's own items fade."""

from typing import Any

import numpy as np

from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import log_user_counts
from nextpick_training.trainer.search import fit_count_model

TIME_SHARE = 0.005
GRID = {
    "half_life_days": (120.0, 3650.0, 30.0, 7.0, 1.0),
    "decay": (0.99, 1.0, 0.9, 0.7),
    "popularity": (0.01, 0.05, 0.2),
}


def fit(context: FitContext) -> dict[str, Any]:
    counts = log_user_counts(context.events)
    return fit_count_model(
        context,
        GRID,
        lambda options: {"prior": np.float32(options["popularity"]) * counts},
        "allow",
    )
