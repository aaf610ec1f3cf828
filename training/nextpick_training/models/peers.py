"""The `peers` path learns from the window of recent votes, so there is nothing to fit."""

from typing import Any

from nextpick_training.common.context import FitContext
from nextpick_training.trainer.search import search_hyperparameters

TIME_SHARE = 0.0


def fit(context: FitContext) -> dict[str, Any]:
    """Save an empty file of options, which shows that the version has this path."""
    search_hyperparameters(context, grid={}, score=None)
    return {}
