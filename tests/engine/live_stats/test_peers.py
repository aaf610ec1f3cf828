"""The kernels that compare a user with an item's latest voters, against plain references."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.data.events import HOUR, SECOND, VISIT_GAP
from nextpick.kernels import peers, segment_votes, sessions, vote_window
from nextpick.kernels.segment_votes import latest_in_segment
from nextpick.live_stats.window import VoteColumns, VoteWindow

START = 1_700_000_000 * SECOND
ITEMS = 6
ALL_ITEMS = np.arange(ITEMS, dtype=np.int32)[None]
ASKER = 0

items = st.integers(0, ITEMS - 1)
logs = st.lists(
    st.tuples(st.integers(0, 5), items, st.integers(0, 7)),
    max_size=25,
    unique_by=lambda vote: vote[:2],
)
histories = st.lists(items, min_size=1, max_size=4)


def window_of(log, gap=600 * SECOND, is_live=False, item_count=ITEMS):
    """`log` has (user, item, segments), in order of time."""
    window = VoteWindow(item_count)
    add(window, log, START, gap, is_live)
    return window


def add(window, log, start, gap=SECOND, is_live=True):
    users, rows, segments = np.array(log, np.int64).reshape(-1, 3).T.copy()
    times = start + gap * np.arange(len(log))
    flags = np.full(len(log), is_live)
    window.add(VoteColumns(users, rows.astype(np.int32), times, flags, segments))


def describe(window, history, stage=peers.SAME_VISIT):
    tables = window.tables
    last_items = np.array([history], np.int32)
    found = peers.find_peers(tables.votes, tables.items, last_items, np.array([ASKER]))
    stages = np.array([stage], np.int32)
    voters = peers.read_latest_voters(tables.votes, tables.items, ALL_ITEMS, VISIT_GAP)
    return found, peers.describe_voters(voters, found, stages)[:, 0]


def offered_by_peers(window, history):
    votes = window.tables.votes
    found, _ = describe(window, history)
    sums = sessions.sum_votes(votes, *peers.latest_votes_of_peers(votes, found))
    return sessions.look_up_sums(sums, ALL_ITEMS)[0, 0]


@given(logs, histories)
def test_the_likeness_of_an_item_s_voters_equals_the_reference(log, history):
    voters = {item: [user for user, voted, _ in log if voted == item] for item in range(ITEMS)}
    likeness = dict.fromkeys(range(6), 0.0)
    for back, item in enumerate(reversed(history)):
        for user in set(voters[item]) - {ASKER}:
            likeness[user] += 0.93**back / math.sqrt(len(voters[item]) + 5)
    expected = [sum(likeness[user] for user in voters[item]) for item in range(ITEMS)]

    window = window_of(log)
    _, sums = describe(window, history)
    assert sums[peers.VOTERS].tolist() == [len(voters[item]) for item in range(ITEMS)]
    assert sums[peers.LIKENESS] == pytest.approx(expected, rel=1e-5)
    assert offered_by_peers(window, history) == pytest.approx(expected, rel=1e-5)


def test_voters_are_counted_by_their_stage():
    window = window_of([(1, 0, 0), (2, 0, 0)])
    add(window, [(1, 1, 0), (1, 2, 0), (2, 2, 0), (3, 2, 0)], START + HOUR, is_live=False)
    by_stage = [describe(window, [5], stage)[1][peers.SAME_STAGE, :3] for stage in range(3)]
    assert by_stage[peers.FIRST_EVENT].tolist() == [2, 0, 1]
    assert by_stage[peers.NEW_VISIT].tolist() == [0, 1, 1]
    assert by_stage[peers.SAME_VISIT].tolist() == [0, 0, 1]


def test_one_live_visitor_who_copies_a_history_adds_no_likeness():
    window = window_of([(1, 4, 0), (2, 4, 0)])
    add(window, [(9, item, 0) for item in (0, 1, 4, 5)], START + HOUR)
    assert not describe(window, [0, 1])[1][peers.LIKENESS].any()
    assert not offered_by_peers(window, [0, 1]).any()
    add(window, [(8, 1, 0), (8, 5, 0)], START + 2 * HOUR)
    assert np.flatnonzero(describe(window, [0, 1])[1][peers.LIKENESS]).tolist() == [1, 5]


@given(logs, st.integers(0, 7))
def test_voters_in_segments_equal_the_reference(log, mask):
    tables = window_of(log).tables
    # The second request's items are in the cache. The third's are unknown, and take their slots.
    rows = np.vstack((ALL_ITEMS, ALL_ITEMS[:, ::-1], ALL_ITEMS + peers.ITEM_CACHE_SIZE))
    voters = peers.read_latest_voters(tables.votes, tables.items, rows, VISIT_GAP)
    counts = peers.count_voters_in_segments(voters, np.array([[mask] * 3]))
    assert counts[0, 1].tolist() == counts[0, 0, ::-1].tolist()
    assert not counts[0, 2].any()
    inside = [item for _, item, bits in log if bits and bits & mask == mask]
    assert counts[0, 0].tolist() == [inside.count(item) for item in range(ITEMS)]

    listed = tables.votes["item"][latest_in_segment(tables.segments, 1)]
    assert listed.tolist() == [item for _, item, bits in reversed(log) if bits & 2]


def test_a_segment_keeps_its_latest_votes():
    window = window_of([(user, user % ITEMS, 1) for user in range(3000)], gap=SECOND)
    listed = window.tables.votes["user"][latest_in_segment(window.tables.segments, 0)]
    assert listed.tolist() == list(range(2999, 2999 - segment_votes.SEGMENT_VOTES, -1))


@pytest.mark.parametrize("gap", [SECOND, 0, -SECOND])
def test_one_visitor_cannot_crowd_a_segment(gap):
    window = window_of([(user, 0, 1) for user in range(2000)], gap=SECOND, item_count=5000)
    add(window, [(-1, item, 1) for item in range(5000)], START + 9 * HOUR, gap)
    listed = window.tables.votes["user"][latest_in_segment(window.tables.segments, 0)]
    assert 0 < (listed == -1).sum() <= segment_votes.MAX_SEGMENT_VOTES_PER_USER


@pytest.mark.parametrize("between", ["retract", "revisit"])
def test_one_visitor_cannot_crowd_a_segment_by_shortening_or_reordering_their_history(between):
    old_votes = [(-1, item, 1) for item in range(20)]
    window = window_of([*old_votes, *((user, 0, 1) for user in range(2000))], gap=SECOND)
    for item in range(20, 220):
        now = START + item * HOUR
        add(window, [(-1, item, 1)], now)
        if between == "revisit":
            add(window, old_votes, now + SECOND)
        else:
            votes = window.tables.votes
            is_own = (votes["user"] == -1) & (votes["item"] != vote_window.REMOVED)
            window.retract(VoteColumns.from_records(votes[is_own]))
    listed = window.tables.votes["user"][latest_in_segment(window.tables.segments, 0)]
    assert (listed == -1).sum() == segment_votes.MAX_SEGMENT_VOTES_PER_USER


def test_an_erased_user_s_votes_leave_their_segment():
    window = window_of([(1, 0, 1), (2, 0, 1), (2, 3, 1)])
    window.transfer(2, into=None)
    numbers = latest_in_segment(window.tables.segments, 0)
    sums = sessions.sum_votes(
        window.tables.votes, np.array([0, 3]), numbers, np.ones(3, np.float32)
    )
    assert sessions.look_up_sums(sums, ALL_ITEMS)[0, 0].tolist() == [1, 0, 0, 0, 0, 0]


def test_a_neighbour_s_item_is_closer_the_sooner_they_had_it():
    window = window_of([(1, 0, 0), (1, 1, 0)], gap=60 * SECOND)
    add(window, [(1, 2, 0)], START + 540 * SECOND, is_live=False)
    tables = window.tables
    last_items = np.array([[0]], np.int32)
    found = sessions.sum_neighbour_sessions(tables.votes, tables.items, last_items, np.array([0]))
    sums = sessions.look_up_sums(found, ALL_ITEMS)[:, 0, 1:3]
    assert sums[sessions.CLOSE_IN_TIME] == pytest.approx([0.25 / 2, 0.25 / 10])
    assert sums[sessions.NEAR_LAST] == pytest.approx([0.25 * 0.8, 0.25 * 0.64])
    assert not sums[sessions.NEAR_EARLIER].any()
