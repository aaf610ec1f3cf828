"""Putting into words what the window of recent votes shows about an item."""

from collections.abc import Collection

import numpy as np

from nextpick.data.arrays import Array
from nextpick.kernels.sessions import NEIGHBOUR_COUNT, NEXT, look_up_sums
from nextpick.kernels.vote_window import item_statistics
from nextpick.live_stats.window import VoteWindow
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths.follows import Follows
from nextpick.recall.paths.peers import Peers, count_peers_with_item
from nextpick.recall.paths.rising import HALF_LIFE_NAMES, Rising
from nextpick.recall.paths.segment import Segment
from nextpick.recall.paths.sessions import Sessions
from nextpick.recall.session_paths import SessionPath
from nextpick.recommender.state import ServingState

RISING = "rising in the last hour"
POPULAR_NOW = "popular right now"
CHOSEN_NEXT = "often chosen next"
SIMILAR_VISITS = "chosen in similar visits"
SIMILAR_PEOPLE = "chosen lately by similar people"
POPULAR_IN_CONTEXT = "popular in the visitor's context"

MIN_PEOPLE = 3
"""What fewer people did is given as no reason."""
MIN_RISE = 1.5
"""An item is rising if its share of the last hour's people is this many times its longer share."""
POPULAR_RANKS = 10

LAST_HOUR = HALF_LIFE_NAMES.index("30m")
LAST_HOURS = HALF_LIFE_NAMES.index("2h")
LONGER = HALF_LIFE_NAMES.index("8h")

SESSION_REASONS = (
    (Follows.name, NEXT, CHOSEN_NEXT),
    (Sessions.name, NEIGHBOUR_COUNT, SIMILAR_VISITS),
)
"""A path, the one of its sums that counts people, and the reason that enough of them give."""


def find_live_reasons(
    state: ServingState, context: RecallContext, row: int, ranks: dict[str, int]
) -> list[str]:
    """Return the reasons for which the live paths in `ranks` offered an item.

    A path offers its best items however little they have, so a rank alone is no reason.
    """
    window = context.vote_window
    if window is None:
        return []
    rows = np.array([[row]], np.int32)
    batch = Batch([context])
    reasons = _session_reasons(state, window, batch, rows, ranks)
    if Peers.name in ranks and count_peers_with_item(window, batch, row) >= MIN_PEOPLE:
        reasons.append(SIMILAR_PEOPLE)
    if ranks.get(Segment.name, np.inf) <= POPULAR_RANKS:
        path = state.version.paths[Segment.name]
        assert isinstance(path, Segment)
        if path.count_votes(window, context.segments, row) >= MIN_PEOPLE:
            reasons.append(POPULAR_IN_CONTEXT)
    if Rising.name in ranks:
        counts, _, _ = item_statistics(window.tables, rows, np.array([context.now], np.int64))
        reasons += _count_reasons(counts[:, 0, 0], window.people(context.now), ranks[Rising.name])
    return reasons


def _session_reasons(
    state: ServingState, window: VoteWindow, batch: Batch, rows: Array, paths: Collection[str]
) -> list[str]:
    reasons = []
    for name, people_sum, reason in SESSION_REASONS:
        path = state.version.paths.get(name)
        if name in paths and isinstance(path, SessionPath):
            sums = look_up_sums(path.sum_items(window, batch), rows)
            if sums[people_sum, 0, 0] >= MIN_PEOPLE:
                reasons.append(reason)
    return reasons


def _count_reasons(counts: Array, people: Array, rank: int) -> list[str]:
    """`counts` are the item's and `people` the whole site's, at each half-life."""
    if counts[LAST_HOUR] >= MIN_PEOPLE:
        expected_count = people[LAST_HOUR] * counts[LONGER] / people[LONGER]
        if counts[LAST_HOUR] >= MIN_RISE * expected_count:
            return [RISING]
    if rank <= POPULAR_RANKS and counts[LAST_HOURS] >= MIN_PEOPLE:
        return [POPULAR_NOW]
    return []
