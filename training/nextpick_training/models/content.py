"""Content similarity learns nothing from events but how much to favour popular items."""

from typing import Any

from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import log_user_counts
from nextpick_training.trainer.search import fit_count_model

TIME_SHARE = 0.01
GRID = {"popularity": (0.01, 0.0, 0.03), "decay": (0.7, 0.4, 0.9)}


def fit(context: FitContext) -> dict[str, Any]:
    arrays = {"log_counts": log_user_counts(context.events)}
    return fit_count_model(context, GRID, lambda _: arrays)
