"""Giving a draft a pipeline for short histories, if its other pipelines have met too few of them.

In a shop with large orders, a customer's first order is already a long history. Nothing then tells
the rankers of `/recommend` how much one click says. `/similar` is tuned on exactly that question:
a few items of an order or a visit are given, and the others are to be found.
"""

import shutil
from collections.abc import Sequence

import numpy as np

from nextpick.data.events import EventLog
from nextpick.recall.paths.together import Together
from nextpick.registry.layout import VersionLayout
from nextpick_training.common.splits import HeldOutCase

FIRST_EVENTS = 3
"""A case that follows at most this many events shows a ranker what a visitor's first clicks say.

It is below the length that the pipeline serves, because a small first order does not show that.
"""

MIN_SHORT_HISTORY_SHARE = 0.05
"""With this share of such cases in validation, a ranker learns short histories itself."""


def short_history_share(log: EventLog, cases: Sequence[HeldOutCase]) -> float:
    """Return the share of the cases that follow only a few events, or 0 if there are no cases."""
    if not cases:
        return 0.0
    history_lengths = log.positions[[case.start for case in cases]]
    return float(np.mean(history_lengths <= FIRST_EVENTS))


def add_short_history_pipeline(draft: VersionLayout, share: float) -> None:
    """Copy the tuned default pipeline of `/similar`, if the `short_history_share` calls for it.

    A log without orders gets none. Its items come in sequence, which that pipeline ignores.
    """
    source = draft.similar_pipeline("default")
    has_orders = Together.name in draft.path_names()
    if share < MIN_SHORT_HISTORY_SHARE and has_orders and source.exists():
        shutil.copytree(source, draft.short_history_pipeline)
