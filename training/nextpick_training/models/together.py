"""Fitting the `together` path, which counts the pairs of items in orders."""

from typing import Any

from nextpick_training.common.context import FitContext
from nextpick_training.models.pair_counts import fit_pair_path
from nextpick_training.sampling.groups import GroupedLog

TIME_SHARE = 0.01


def fit(context: FitContext) -> dict[str, Any]:
    """Save the items that are bought with each item, and tune how they are counted."""
    return fit_pair_path(context, GroupedLog(context.events, context.rules).orders)
