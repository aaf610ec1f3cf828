"""One visitor cannot fill the window, and so push everybody else out of it."""

import numpy as np

from nextpick.live_stats.window import VoteColumns, VoteWindow

MAX_VOTES = 2**13 - 1


def live_votes(users, items):
    times = items.astype(np.int64) + 1
    return VoteColumns(
        users,
        items.astype(np.int32),
        times,
        np.ones(len(items), bool),
        np.zeros(len(items), np.int64),
    )


def test_a_full_window_drops_the_votes_of_a_visitor_who_has_too_many():
    window = VoteWindow(item_count=1, max_votes=MAX_VOTES)
    window.add(live_votes(np.arange(100), np.zeros(100)))
    flood = np.arange(1, 3 * MAX_VOTES)
    window.add(live_votes(np.full(len(flood), -1), flood))
    voters = window.tables.items["voters"]
    assert (voters[0], voters[flood[0]], voters[flood[-1]]) == (100, 0, 1)
    assert len(window.tables.votes) == MAX_VOTES + 1
