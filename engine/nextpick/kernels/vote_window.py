"""Kernels that keep a window of recent votes, and each item's time-decayed counts of them.

A vote is one user's latest positive event on one item. Each vote is in two doubly linked lists,
both in order of time: that of its user and that of its item. The session kernels walk those lists,
so no table of item pairs is kept, and removing a user's votes removes all their influence.

A vote is *live* if it came through the API since training. An item's latest vote, if it is live,
counts for no more than all its other votes together. One visitor therefore cannot put an item
into anybody's list.
"""

import math
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import DAY, HOUR, SECOND
from nextpick.kernels import compiled_helper, compiled_inner_helper, compiled_with_gil
from nextpick.kernels.segment_votes import SegmentBuffers

HALF_LIVES = (360 * SECOND, 1800 * SECOND, 2 * HOUR, 8 * HOUR, 32 * HOUR, 7 * DAY)
HALF_LIFE_COUNT = len(HALF_LIVES)

NO_VOTE = 0
"""Ends a list. Votes are numbered from 1, so that arrays of zeros are empty tables."""
REMOVED = -1
"""The item of a vote that has been removed."""

MAX_REORDER_STEPS = 64
"""A vote that arrives late is put at most this many places back in its lists."""
MIN_COUNT = 1e-6
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class VoteTables(NamedTuple):
    """The arrays of a window of votes."""

    votes: Array  # [capacity + 1] of VOTE
    by_user: Rows
    """A hash table from a user to their latest vote. Its size is a power of two."""
    by_pair: Rows
    """A hash table from a user and an item to the vote."""
    items: Array  # [items] of ITEM
    earlier_counts: Floats  # [items, half-lives]
    """The sum of an item's votes other than the latest, decayed to the latest one's time."""
    people: Array  # [half-lives]
    """The number of users, each decayed from their latest vote to `people_time`."""
    leaders: Rows
    """The items with the highest counts at one half-life, best first, and then padding."""
    leader_keys: Array
    """The log of each leader's count, decayed back to time 0. Passing time keeps their order."""
    segments: SegmentBuffers
    summary: Array  # [1] of SUMMARY


@compiled_with_gil
def add_votes(
    tables: VoteTables, users: Ints, items: Rows, times: Ints, is_live: Array, segments: Ints
) -> Rows:
    """Add votes, for which the tables must have room. A user's earlier vote on an item moves.

    It returns the number of each vote that was new and its user's latest, and otherwise NO_VOTE.
    """
    votes = tables.votes
    new_numbers = np.zeros(len(users), np.int32)
    for index in range(len(users)):
        user = users[index]
        item = items[index]
        time = times[index]
        pair_slot = _pair_slot(tables, user, item)
        number = tables.by_pair[pair_slot]
        if number == NO_VOTE:
            tables.summary[0].vote_count += 1
            number = tables.summary[0].vote_count
            tables.by_pair[pair_slot] = number
            votes[number].user = user
            votes[number].item = item
            votes[number].time = time
            votes[number].is_live = is_live[index]
            _link_to_item(tables, number)
            _link_to_user(tables, number)
            if votes[number].later_by_user == NO_VOTE:
                new_numbers[index] = number
        elif time > votes[number].time:
            _move_vote(tables, number, time, is_live[index])
        else:
            continue
        votes[number].segments = segments[index]
        _update_leaders(tables, item)
    return new_numbers


@compiled_with_gil
def remove_user(tables: VoteTables, user: int, until: int) -> Array:
    """Remove a user's votes up to a time, and return copies of them, the latest first."""
    votes = tables.votes
    numbers = []
    number = tables.by_user[_user_slot(tables, user)]
    while number != NO_VOTE and votes[number].item != REMOVED:
        if votes[number].time <= until:
            numbers.append(number)
        number = votes[number].earlier_by_user

    removed = np.empty(len(numbers), votes.dtype)
    for index, number in enumerate(numbers):
        removed[index] = votes[number]
        item = votes[number].item
        _unlink_from_user(tables, number)
        _unlink_from_item(tables, number)
        _update_leaders(tables, item)
        votes[number].item = REMOVED
    return removed


@compiled_with_gil
def retract_votes(tables: VoteTables, users: Ints, items: Rows, times: Ints) -> None:
    """Remove each user's vote on an item, unless it is later than the time. No item is negative."""
    for index in range(len(users)):
        item = items[index]
        number = tables.by_pair[_pair_slot(tables, users[index], item)]
        if number == NO_VOTE or tables.votes[number].time > times[index]:
            continue
        _unlink_from_user(tables, number)
        _unlink_from_item(tables, number)
        _update_leaders(tables, item)
        tables.votes[number].item = REMOVED


@compiled_with_gil
def decayed_people(summary: Array, counts: Array, now: int) -> Array:
    """Return the number of users with votes, decayed to `now` at each half-life.

    It takes the tables `summary` and `people` alone, because passing all costs more than the work.
    """
    people = np.empty(HALF_LIFE_COUNT)
    for half_life in range(HALF_LIFE_COUNT):
        age = now - summary[0].people_time
        people[half_life] = max(counts[half_life], 0.0) * _decay(age, half_life)
    return people


@compiled_with_gil
def item_statistics(tables: VoteTables, rows: Rows, now: Ints) -> tuple[Floats, Floats, Ints]:
    """Read the statistics of `rows` [requests, items] at each request's time.

    It returns the counts [half-lives, requests, items], the numbers of voters [requests, items],
    and the times of the first and the latest vote [2, requests, items]. An item that has no vote
    that counts has zeros.
    """
    request_count, width = rows.shape
    counts = np.zeros((HALF_LIFE_COUNT, request_count, width), np.float32)
    voters = np.zeros((request_count, width), np.float32)
    times = np.zeros((2, request_count, width), np.int64)
    for request in range(request_count):
        for column in range(width):
            item = rows[request, column]
            if item < 0 or item >= len(tables.items) or tables.items[item].voters == 0:
                continue
            latest = tables.votes[tables.items[item].latest_vote]
            if latest.is_live and tables.items[item].voters == 1:
                continue
            voters[request, column] = tables.items[item].voters
            times[0, request, column] = tables.items[item].first_time
            times[1, request, column] = latest.time
            for half_life in range(HALF_LIFE_COUNT):
                decay = _decay(now[request] - latest.time, half_life)
                counts[half_life, request, column] = _count(tables, item, half_life) * decay
    return counts, voters, times


@compiled_helper
def _decay(age: int, half_life: int) -> float:
    return math.exp(-math.log(2.0) * max(age, 0) / HALF_LIVES[half_life])


@compiled_inner_helper
def _count(tables: VoteTables, item: int, half_life: int) -> float:
    """Return an item's count at the time of its latest vote."""
    earlier = tables.earlier_counts[item, half_life]
    if tables.votes[tables.items[item].latest_vote].is_live:
        return float(earlier + min(earlier, 1.0))
    return float(earlier + 1.0)


@compiled_helper
def _first_slot(key: int, size: int) -> int:
    return int((np.uint64(key) * HASH_MULTIPLIER) >> np.uint64(32)) & (size - 1)


@compiled_inner_helper
def _user_slot(tables: VoteTables, user: int) -> int:
    """Return the slot of `by_user` that has this user, or else the free one where they belong."""
    table = tables.by_user
    slot = _first_slot(user, len(table))
    while table[slot] != NO_VOTE and tables.votes[table[slot]].user != user:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compiled_inner_helper
def _pair_slot(tables: VoteTables, user: int, item: int) -> int:
    """Return the slot of `by_pair` that has this vote, or else the free one where it belongs."""
    table = tables.by_pair
    slot = _first_slot(user ^ (item << 20), len(table))
    while table[slot] != NO_VOTE:
        vote = tables.votes[table[slot]]
        if vote.user == user and vote.item == item:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compiled_inner_helper
def _move_vote(tables: VoteTables, number: int, time: int, is_live: bool) -> None:
    vote = tables.votes[number]
    _unlink_from_user(tables, number)
    if tables.items[vote.item].latest_vote == number:
        for half_life in range(HALF_LIFE_COUNT):
            tables.earlier_counts[vote.item, half_life] *= _decay(time - vote.time, half_life)
        vote.time = time
        vote.is_live = is_live
    else:
        _unlink_from_item(tables, number)
        vote.time = time
        vote.is_live = is_live
        _link_to_item(tables, number)
    _link_to_user(tables, number)


@compiled_inner_helper
def _link_to_item(tables: VoteTables, number: int) -> None:
    votes = tables.votes
    vote = votes[number]
    item = tables.items[vote.item]
    later = NO_VOTE
    earlier = item.latest_vote
    for _ in range(MAX_REORDER_STEPS):
        if earlier == NO_VOTE or votes[earlier].time <= vote.time:
            break
        later = earlier
        earlier = votes[earlier].earlier_on_item

    if item.voters == 0:
        item.first_time = vote.time
    else:
        if not vote.is_live:  # One backdated event must not make an item old for everybody.
            item.first_time = min(item.first_time, vote.time)
        gap = vote.time - votes[item.latest_vote].time
        for half_life in range(HALF_LIFE_COUNT):
            count = tables.earlier_counts[vote.item, half_life]
            if later == NO_VOTE:
                count = (count + 1) * _decay(gap, half_life)
            else:
                count += _decay(-gap, half_life)
            tables.earlier_counts[vote.item, half_life] = count

    item.voters += 1
    vote.earlier_on_item = earlier
    vote.later_on_item = later
    votes[earlier].later_on_item = number  # For NO_VOTE this writes to a record that is never read.
    if later == NO_VOTE:
        item.latest_vote = number
    else:
        votes[later].earlier_on_item = number


@compiled_inner_helper
def _unlink_from_item(tables: VoteTables, number: int) -> None:
    votes = tables.votes
    vote = votes[number]
    item = tables.items[vote.item]
    counts = tables.earlier_counts[vote.item]
    item.voters -= 1
    votes[vote.earlier_on_item].later_on_item = vote.later_on_item
    if vote.later_on_item != NO_VOTE:
        votes[vote.later_on_item].earlier_on_item = vote.earlier_on_item
        age = votes[item.latest_vote].time - vote.time
        for half_life in range(HALF_LIFE_COUNT):
            remaining = max(counts[half_life] - _decay(age, half_life), 0.0)
            counts[half_life] = remaining if item.voters > 1 else 0.0
        return

    # The counts were decayed to this vote's time, which has lost their precision. They are redone.
    item.latest_vote = vote.earlier_on_item
    for half_life in range(HALF_LIFE_COUNT):
        counts[half_life] = 0
    earlier = votes[item.latest_vote].earlier_on_item if item.voters else NO_VOTE
    while earlier != NO_VOTE:
        age = votes[item.latest_vote].time - votes[earlier].time
        for half_life in range(HALF_LIFE_COUNT):
            counts[half_life] += _decay(age, half_life)
        earlier = votes[earlier].earlier_on_item


@compiled_inner_helper
def _link_to_user(tables: VoteTables, number: int) -> None:
    votes = tables.votes
    vote = votes[number]
    slot = _user_slot(tables, vote.user)
    latest = tables.by_user[slot]
    # A user who has no vote left keeps their slot, which still names the last one that they had.
    if latest == number or votes[latest].item == REMOVED:
        latest = NO_VOTE
    later = NO_VOTE
    earlier = latest
    for _ in range(MAX_REORDER_STEPS):
        if earlier == NO_VOTE or votes[earlier].time <= vote.time:
            break
        later = earlier
        earlier = votes[earlier].earlier_by_user

    vote.earlier_by_user = earlier
    vote.later_by_user = later
    votes[earlier].later_by_user = number
    if later != NO_VOTE:
        votes[later].earlier_by_user = number
        return
    tables.by_user[slot] = number
    if latest != NO_VOTE:
        _count_person(tables, votes[latest].time, -1.0)
    _count_person(tables, vote.time, 1.0)


@compiled_inner_helper
def _unlink_from_user(tables: VoteTables, number: int) -> None:
    votes = tables.votes
    vote = votes[number]
    votes[vote.earlier_by_user].later_by_user = vote.later_by_user
    if vote.later_by_user != NO_VOTE:
        votes[vote.later_by_user].earlier_by_user = vote.earlier_by_user
        return
    _count_person(tables, vote.time, -1.0)
    if vote.earlier_by_user != NO_VOTE:
        tables.by_user[_user_slot(tables, vote.user)] = vote.earlier_by_user
        _count_person(tables, votes[vote.earlier_by_user].time, 1.0)


@compiled_inner_helper
def _count_person(tables: VoteTables, time: int, sign: float) -> None:
    summary = tables.summary[0]
    gap = time - summary.people_time
    for half_life in range(HALF_LIFE_COUNT):
        if gap > 0:
            tables.people[half_life] = tables.people[half_life] * _decay(gap, half_life) + sign
        else:
            tables.people[half_life] += sign * _decay(-gap, half_life)
    summary.people_time = max(summary.people_time, time)


@compiled_inner_helper
def _update_leaders(tables: VoteTables, item: int) -> None:
    """Move an item to its place among the leaders, after its count has changed."""
    leaders = tables.leaders
    keys = tables.leader_keys
    half_life = tables.summary[0].leader_half_life
    key = -np.inf
    if tables.items[item].voters:
        count = _count(tables, item, half_life)
        if count > MIN_COUNT:
            time = tables.votes[tables.items[item].latest_vote].time
            key = math.log2(count) + time / HALF_LIVES[half_life]

    last = len(leaders) - 1
    position = 0
    while position < last and leaders[position] != item:
        position += 1
    if leaders[position] != item and key <= keys[last]:
        return
    while position > 0 and keys[position - 1] < key:
        leaders[position] = leaders[position - 1]
        keys[position] = keys[position - 1]
        position -= 1
    while position < last and keys[position + 1] > key:
        leaders[position] = leaders[position + 1]
        keys[position] = keys[position + 1]
        position += 1
    leaders[position] = item if key > -np.inf else -1
    keys[position] = key
