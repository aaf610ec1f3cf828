"""The window of votes, against a dictionary from a user and an item to the vote."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.data.events import HOUR, SECOND, VISIT_GAP
from nextpick.kernels import sessions
from nextpick.kernels.vote_window import HALF_LIVES, item_statistics
from nextpick.live_stats.window import VoteColumns, VoteWindow

START = 1_700_000_000 * SECOND
ITEMS = 6
ALL_ITEMS = np.arange(ITEMS, dtype=np.int32)[None]
STRANGER = np.array([-99])

users = st.integers(-2, 3)
votes = st.tuples(users, st.integers(0, ITEMS - 1), st.integers(0, 3000), st.booleans())
transfers = st.tuples(users, st.none() | users)


def add(window, *votes):
    user, item, time, is_live = zip(*votes, strict=True)
    columns = np.array(user), np.array(item, np.int32), np.array(time), np.array(is_live)
    window.add(VoteColumns(*columns, segments=np.zeros(len(columns[0]), np.int64)))


def play(steps):
    """Return the window and the reference after the steps. No two votes have the same time."""
    window = VoteWindow(item_count=2)
    reference = {}

    def remember(user, item, time, is_live):
        reference[user, item] = max(reference.get((user, item), (0, False)), (time, is_live))

    for number, step in enumerate(steps):
        if len(step) == 4:
            user, item, seconds, is_live = step
            vote = user, item, START + 10 * seconds * SECOND + number, is_live
            add(window, vote)
            remember(*vote)
        else:
            user, into = step
            window.transfer(user, into)
            moved = {key: reference.pop(key) for key in list(reference) if key[0] == user}
            for (_, item), vote in moved.items() if into is not None else ():
                remember(into, item, *vote)
    return window, reference


def reference_count(reference, item, now, half_life):
    own = sorted(vote for (_, voted), vote in reference.items() if voted == item)
    weights = [0.5 ** ((now - time) / half_life) for time, _ in own]
    if own and own[-1][1]:
        weights[-1] = min(weights[-1], sum(weights[:-1]))
    return sum(weights)


@given(st.lists(votes | transfers, max_size=40))
def test_counts_people_and_leaders_equal_the_reference(steps):
    window, reference = play(steps)
    now = START + 9 * HOUR
    counts, _, _ = item_statistics(window.tables, ALL_ITEMS, np.array([now]))
    latest = {}
    for (user, _), (time, _) in reference.items():
        latest[user] = max(time, latest.get(user, 0))
    for index, half_life in enumerate(HALF_LIVES):
        expected = [reference_count(reference, item, now, half_life) for item in range(ITEMS)]
        assert counts[index, 0] == pytest.approx(expected, rel=1e-4, abs=1e-5)
        people = sum(0.5 ** ((now - time) / half_life) for time in latest.values())
        assert window.people(now)[index] == pytest.approx(people, abs=1e-6)

    leader_counts = counts[window.leader_half_life, 0]
    leaders = window.tables.leaders[window.tables.leaders >= 0]
    assert sorted(leaders) == np.flatnonzero(leader_counts > 0).tolist()
    assert (np.diff(leader_counts[leaders]) <= 1e-6).all()


@given(st.lists(votes.map(lambda vote: (*vote[:3], False)) | transfers, max_size=40))
def test_what_follows_an_item_equals_the_reference(steps):
    window, reference = play(steps)
    expected = np.zeros(ITEMS)
    for user in {user for user, _ in reference}:
        history = sorted((vote, item) for (voter, item), vote in reference.items() if voter == user)
        items = [item for _, item in history]
        if 0 in items:
            for step, item in enumerate(items[items.index(0) + 1 :], start=1):
                expected[item] += step == 1
    assert following(window, 0)[sessions.NEXT].tolist() == expected.tolist()


def following(window, item, user=STRANGER):
    tables = window.tables
    last_items = np.array([[-1, item]], np.int32)
    sums = sessions.sum_following(
        tables.votes, tables.items, last_items, user, np.array([START]), VISIT_GAP
    )
    return sessions.look_up_sums(sums, ALL_ITEMS)[:, 0]


def from_neighbours(window, *history):
    tables = window.tables
    last_items = np.array([history], np.int32)
    sums = sessions.sum_neighbour_sessions(tables.votes, tables.items, last_items, STRANGER)
    return sessions.look_up_sums(sums, ALL_ITEMS)[:, 0]


def visit(window, user, items, is_live=True):
    add(window, *((user, item, START + step, is_live) for step, item in enumerate(items)))


def test_one_live_user_adds_nothing_and_a_second_makes_it_count():
    window = VoteWindow(ITEMS)
    visit(window, 1, [0, 1, 2, 3])
    assert not following(window, 1).any()
    assert not from_neighbours(window, 0, 1).any()
    assert (window.tables.leaders < 0).all()
    visit(window, 2, [1, 2])
    assert np.flatnonzero(following(window, 1)[sessions.FOLLOWS]).tolist() == [2]
    assert np.flatnonzero(from_neighbours(window, 0, 1)[sessions.ANYWHERE]).tolist() == [1, 2]


def test_a_user_s_own_votes_are_left_out():
    window = VoteWindow(ITEMS)
    visit(window, 1, [0, 1], is_live=False)
    assert following(window, 0)[sessions.NEXT, 1] == 1
    assert not following(window, 0, user=np.array([1])).any()


def test_a_neighbour_who_shares_more_recent_items_weighs_more():
    window = VoteWindow(ITEMS)
    for user, items in enumerate([[0, 1, 3], [2, 1, 4], [2, 0, 5]]):
        visit(window, user, items, is_live=False)
    sums = from_neighbours(window, 0, 1)
    assert sums[sessions.BEST_SIMILARITY, 3:].tolist() == [1.5, 1, 0.5]


def test_a_backdated_live_vote_does_not_age_an_item():
    window = VoteWindow(ITEMS)
    add(window, (1, 0, START, True), (2, 0, START + 1, True), (3, 0, START - 40 * HOUR, True))
    _, _, (first_times, _) = item_statistics(window.tables, ALL_ITEMS, np.array([START]))
    assert first_times[0, 0] == START


def test_a_full_window_drops_its_oldest_votes_and_keeps_each_item_s_age():
    window = VoteWindow(ITEMS, max_votes=63)
    add(window, *((user, user % 2, START + user, False) for user in range(1000)))
    _, voters, (first_times, _) = item_statistics(window.tables, ALL_ITEMS, np.array([START]))
    assert len(window.tables.votes) == 64
    assert 47 <= voters.sum() <= 63
    assert first_times[0, :2].tolist() == [START, START + 1]
