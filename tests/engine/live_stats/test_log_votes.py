"""A window that starts from a log holds the same votes as a replay of that log."""

import numpy as np
import pytest

from nextpick.config.rules import EventRules
from nextpick.data.events import SECOND
from nextpick.data.segments import Segments
from nextpick.live_stats import log_votes
from nextpick.live_stats.window import VoteWindow
from nextpick.users.event_meanings import EventMeanings
from tests.support import shop

TYPES = ("buy", "dislike", "refund")
MEANINGS = EventMeanings(EventRules())


def started(data, now):
    window = VoteWindow(len(data.items))
    log_votes.fill_from_snapshot(window, data, MEANINGS, Segments(), now)
    return window


def replayed(data, now):
    window = VoteWindow(len(data.items))
    votes = log_votes.votes_in_log(data, MEANINGS)
    retractions = log_votes.retractions_in_log(data, MEANINGS)
    replay = log_votes.VoteReplay(votes, now, window, retractions)
    for time in range(shop.START * SECOND, now + 1, SECOND):
        replay.advance_to(time + 1)
    return window


def voters(fill, rows, seconds):
    """Of each item, after rows of (user, item, type) that come a second apart."""
    types = np.array([TYPES.index(row[2]) for row in rows], np.int32)
    timed = [(user, item, shop.START + n) for n, (user, item, _) in enumerate(rows, start=1)]
    data = shop.dataset_of(timed, extras={"types": types}, type_names=TYPES)
    counts = fill(data, (shop.START + seconds) * SECOND).tables.items["voters"]
    return {data.items.ids.id(row): counts[row] for row in np.flatnonzero(counts).tolist()}


@pytest.mark.parametrize("fill", [started, replayed])
def test_a_dislike_or_a_refund_takes_back_a_vote_from_then_on(fill):
    rows = [
        ("ann", "a", "buy"),
        ("bob", "a", "buy"),
        ("ann", "a", "refund"),
        ("cat", "a", "dislike"),
        ("bob", "a", "dislike"),
        ("ann", "a", "buy"),
    ]
    counts = [voters(fill, rows, seconds).get("a", 0) for seconds in range(1, 7)]
    assert counts == [1, 2, 1, 1, 0, 1]


@pytest.mark.parametrize("fill", [started, replayed])
def test_a_flood_from_one_user_hides_nobody(fill, monkeypatch):
    monkeypatch.setattr(log_votes, "MAX_STARTING_VOTES", 8)
    monkeypatch.setattr(log_votes, "MAX_KEPT_PER_USER", 2)
    rows = [(f"reader {n}", "read", "buy") for n in range(10)]
    rows += [("flooder", f"junk {n}", "buy") for n in range(30)]
    assert voters(fill, rows, len(rows)) == {"read": 6, "junk 28": 1, "junk 29": 1}
