"""When each item was published, from the best evidence that there is for it."""

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import Ints, Rows
from nextpick.data.dataset import ADDED, PUBLISHED
from nextpick.live_stats.window import VoteWindow

UNDATED = 0


def publication_times(
    rows: Rows, catalogue: Catalogue, trained_first_times: Ints, window: VoteWindow | None
) -> Ints:
    """Return each item's publication time in microseconds, or UNDATED.

    It is what `first_known_times` gives, or else the time at which the item joined the catalogue.
    The rows may have any shape, and may include padding.
    """
    times = first_known_times(rows, catalogue, trained_first_times, window)
    is_undated = times == UNDATED
    times[is_undated] = np.nan_to_num(catalogue.columns[ADDED].numbers(rows[is_undated]))
    return times


def first_known_times(
    rows: Rows, catalogue: Catalogue, trained_first_times: Ints, window: VoteWindow | None
) -> Ints:
    """Return the time that a file or the API gave, or else that of the item's first event.

    The ranker reads these, because a replay of a log cannot know when an item joined the catalogue.
    """
    times = np.nan_to_num(catalogue.columns[PUBLISHED].numbers(rows)).astype(np.int64)

    in_training = (times == UNDATED) & (rows >= 0) & (rows < len(trained_first_times))
    times[in_training] = trained_first_times[rows[in_training]]

    is_undated = times == UNDATED
    if window is not None:
        times[is_undated] = _first_vote_times(window, rows[is_undated])
    return times


def _first_vote_times(window: VoteWindow, rows: Rows) -> Ints:
    """Return the times of the items' first votes. One visitor's live vote dates nothing."""
    tables = window.tables
    in_window = (rows >= 0) & (rows < len(tables.items))
    items = tables.items[rows[in_window]]
    live_vote_count = tables.votes["is_live"][items["latest_vote"]]
    times = np.full(len(rows), UNDATED, np.int64)
    times[in_window] = np.where(items["voters"] > live_vote_count, items["first_time"], UNDATED)
    return times
