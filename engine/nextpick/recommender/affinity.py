"""A cheap estimate of how well one item suits every user, from the items in their histories.

It is the first stage of finding an audience. It runs no network, and treats a whole log at once.
"""

import numpy as np

from nextpick.data.arrays import Array, Bools, Rows
from nextpick.data.events import EventLog
from nextpick.ranking.pipeline import UNTUNED_FUSION_C
from nextpick.recall.base import RecallPath
from nextpick.recall.vectors import VectorPath
from nextpick.recommender.state import ServingState

ITEMS_PER_CALL = 2**15
"""The catalogue is compared with the item in parts of this size, which bounds the memory."""

HISTORY_DECAYS = (0.5, 0.95)
"""A history is averaged once for each: for the last few items, and for lasting taste."""


def links_to_item(state: ServingState, row: int) -> Array:
    """Say how strongly each item of the catalogue leads to this one, from 0 to 1.

    The paths' strengths have different scales, so they are merged by reciprocal rank fusion.
    """
    all_rows = np.arange(len(state.catalogue), dtype=np.int32)
    representatives = state.catalogue.representatives(all_rows)
    row = int(representatives[row])
    parts = np.split(all_rows, range(ITEMS_PER_CALL, len(all_rows), ITEMS_PER_CALL))
    links = np.zeros(len(all_rows))
    for path in state.version.paths.values():
        if not path.has_item_neighbours or not _are_known(path, all_rows[row : row + 1])[0]:
            continue
        strengths = np.concatenate([path.link_strengths(part, row) for part in parts])
        linked_rows = np.flatnonzero((strengths > 0) & _are_known(path, all_rows))
        links[linked_rows] += 1 / (UNTUNED_FUSION_C + _ranks(strengths[linked_rows]))
    return np.asarray(links[representatives] / (links.max() or 1.0))


def user_affinities(log: EventLog, is_positive: Bools, links: Array) -> Array:
    """Return each user's mean link to the item, in which later events weigh more, from 0 to 1.

    `is_positive` marks the log's events that show interest. Any other event links to nothing.
    """
    user_count = log.user_count
    users = np.repeat(np.arange(user_count, dtype=np.int32), log.lengths)
    later_events = log.offsets[1:][users] - np.arange(1, len(log) + 1)
    event_links = links[log.items] * is_positive
    affinities = np.zeros(user_count)
    for decay in HISTORY_DECAYS:
        weights = decay**later_events
        totals = np.bincount(users, weights, user_count).clip(min=1)
        affinities += np.bincount(users, weights * event_links, user_count) / totals
    return affinities / len(HISTORY_DECAYS)


def _are_known(path: RecallPath, rows: Rows) -> Bools:
    """Mark the items whose links mean something. A network has one vector for all the others."""
    if isinstance(path, VectorPath):
        return np.asarray(path.take_rows("searchable", rows))
    return np.ones(len(rows), bool)


def _ranks(strengths: Array) -> Array:
    """Return each strength's rank, from 1. Equal strengths share the worst of their ranks."""
    _, codes, counts = np.unique(-strengths, return_inverse=True, return_counts=True)
    return np.asarray(np.cumsum(counts)[codes])
