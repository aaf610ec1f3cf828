"""Kernels that compare the requesting user with the people who have had an item lately.

A *peer* is another user who has had some of the items of the request's history. The kernels walk
the linked lists of `vote_window`, and leave out the requesting user's own votes.
"""

import math
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Ints, Rows
from nextpick.kernels import compiled, compiled_helper, compiled_inner_helper, compiled_with_gil

NO_VOTE = 0

HISTORY_ITEMS = 20
HISTORY_DECAY = 0.93
MAX_MATCHES = 1000
"""How many votes are read for one request. The items of its history share them equally."""
MAX_MATCHES_PER_ITEM = 300
PRIOR_VOTERS = 5.0

TABLE_SIZE = 16384
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

CLOSEST_PEERS = 40
PEER_VOTES = 8
MAX_FORWARD_STEPS = 24

DESCRIBED_VOTERS = 50
LATEST_WEIGHTS = 0.9 ** np.arange(DESCRIBED_VOTERS)
"""The voters' weights in the sums over the very latest of them."""
ITEM_CACHE_SIZE = 4096
ENTRIES_READ_TOGETHER = 16

FIRST_EVENT, NEW_VISIT, SAME_VISIT = range(3)
"""The stages that a user can be at: with no earlier event, back after a pause, or in a visit."""

VOTERS, LIKENESS, SQUARED_LIKENESS, SAME_STAGE, LATEST, LATEST_LIKENESS, LATEST_SAME_STAGE = range(
    7
)
"""The rows of the sums that `describe_voters` returns."""


class Peers(NamedTuple):
    """The peers of each request. Request `r` has the first `counts[r]` entries of each row."""

    counts: Rows  # [requests]
    users: Ints  # [requests, MAX_MATCHES]
    matches: Rows  # [requests, MAX_MATCHES]: each one's vote on the latest item that they share
    likeness: Floats  # [requests, MAX_MATCHES]
    tables: Array  # [requests, TABLE_SIZE]: hash tables from a user to 1 + their entry


class LatestVoters(NamedTuple):
    """The latest voters of some items, the latest first. Entry `e` has `counts[e]` of them."""

    entries: Rows  # [requests, items]: each item's row in the other arrays
    counts: Rows  # [entries]
    users: Ints  # [entries, DESCRIBED_VOTERS]
    segments: Ints  # [entries, DESCRIBED_VOTERS]
    stages: Array  # [entries, DESCRIBED_VOTERS]
    is_live: Bools  # [entries, DESCRIBED_VOTERS]


@compiled_with_gil
def find_peers(votes: Array, items: Array, last_items: Rows, users: Ints) -> Peers:
    """Find the latest voters of `last_items`, which is [requests, items] with the latest last.

    Each shared item adds to a peer's likeness, and adds more if it is recent or has few voters.
    """
    shape = (len(users), MAX_MATCHES)
    peers = Peers(
        np.zeros(len(users), np.int32),
        np.empty(shape, np.int64),
        np.empty(shape, np.int32),
        np.empty(shape, np.float32),
        np.zeros((len(users), TABLE_SIZE), np.int16),
    )
    for request in range(len(users)):
        known_count = 0
        for item in last_items[request]:
            known_count += 0 <= item < len(items)
        voter_limit = min(MAX_MATCHES // max(known_count, 1), MAX_MATCHES_PER_ITEM)

        recency = 1.0
        for item in last_items[request, ::-1]:
            if not 0 <= item < len(items):
                continue
            voter_count = min(items[item].voters, voter_limit)
            weight = recency / math.sqrt(voter_count + PRIOR_VOTERS)
            recency *= HISTORY_DECAY
            number = items[item].latest_vote
            for _ in range(voter_count):
                vote = votes[number]
                if vote.user != users[request]:
                    peers.likeness[request, _entry(peers, request, vote.user, number)] += weight
                number = vote.earlier_on_item
    return peers


@compiled_with_gil
def latest_votes_of_peers(votes: Array, peers: Peers) -> tuple[Ints, Rows, Floats]:
    """Return the latest votes of each request's closest peers, each with its peer's likeness.

    The result is the ragged array `(starts, vote numbers, weights)`.
    """
    starts = np.zeros(len(peers.counts) + 1, np.int64)
    numbers = np.empty(len(peers.counts) * CLOSEST_PEERS * PEER_VOTES, np.int32)
    weights = np.empty(len(numbers), np.float32)
    size = 0
    for request in range(len(peers.counts)):
        likeness = peers.likeness[request, : peers.counts[request]]
        for peer in _highest(likeness, CLOSEST_PEERS):
            number = peers.matches[request, peer]
            for _ in range(MAX_FORWARD_STEPS):
                if votes[number].later_by_user == NO_VOTE:
                    break
                number = votes[number].later_by_user
            for _ in range(PEER_VOTES):
                if number == NO_VOTE:
                    break
                numbers[size] = number
                weights[size] = likeness[peer]
                size += 1
                number = votes[number].earlier_by_user
        starts[request + 1] = size
    return starts, numbers, weights


@compiled_with_gil
def read_latest_voters(votes: Array, items: Array, rows: Rows, visit_gap: int) -> LatestVoters:
    """Copy out the latest voters of `rows` [requests, items].

    Following the links is slow and requests share many candidates, so each item is read once.
    """
    shape = (rows.size, DESCRIBED_VOTERS)
    voters = LatestVoters(
        np.empty(rows.shape, np.int32),
        np.zeros(rows.size, np.int32),
        np.empty(shape, np.int64),
        np.empty(shape, np.int64),
        np.empty(shape, np.int8),
        np.empty(shape, np.bool_),
    )
    # A small cache by the item's last bits. An item that is not found there is read again.
    cached_items = np.full(ITEM_CACHE_SIZE, -2, np.int32)
    cached_entries = np.empty(ITEM_CACHE_SIZE, np.int32)
    latest_votes = np.empty(rows.size, np.int32)
    entry = 0
    for request in range(len(rows)):
        for column in range(rows.shape[1]):
            item = rows[request, column]
            slot = item & (ITEM_CACHE_SIZE - 1)
            if cached_items[slot] != item:
                cached_items[slot] = item
                cached_entries[slot] = entry
                if _has_counted_votes(votes, items, item):
                    voters.counts[entry] = min(items[item].voters, DESCRIBED_VOTERS)
                    latest_votes[entry] = items[item].latest_vote
                entry += 1
            voters.entries[request, column] = cached_entries[slot]
    for first in range(0, entry, ENTRIES_READ_TOGETHER):
        end = min(first + ENTRIES_READ_TOGETHER, entry)
        _read_voters(votes, latest_votes, voters, first, end, visit_gap)
    return voters


@compiled
def describe_voters(voters: LatestVoters, peers: Peers, stages: Rows) -> Floats:
    """Sum over each item's latest voters, and return [sums, requests, items].

    `stages` has the stage of each request. One user's live vote adds to an item's likeness no more
    than all other users add together.
    """
    sums = np.zeros((LATEST_SAME_STAGE + 1, *voters.entries.shape), np.float32)
    for request in range(len(stages)):
        for column, entry in enumerate(voters.entries[request]):
            count = voters.counts[entry]
            same_stage = latest_same_stage = latest = 0.0
            for voter in range(count):
                is_same_stage = voters.stages[entry, voter] == stages[request]
                same_stage += is_same_stage
                latest_same_stage += LATEST_WEIGHTS[voter] * is_same_stage
                latest += LATEST_WEIGHTS[voter]

            total = squares = latest_total = largest_live = 0.0
            for voter in range(count if peers.counts[request] else 0):
                peer = peers.tables[request, _slot(peers, request, voters.users[entry, voter])] - 1
                if peer >= 0:
                    likeness = peers.likeness[request, peer]
                    total += likeness
                    squares += likeness * likeness
                    latest_total += LATEST_WEIGHTS[voter] * likeness
                    largest_live = max(largest_live, likeness * voters.is_live[entry, voter])

            factor = 2 * (total - largest_live) / total if 2 * largest_live > total else 1.0
            sums[VOTERS, request, column] = count
            sums[LIKENESS, request, column] = factor * total
            sums[SQUARED_LIKENESS, request, column] = factor * factor * squares
            sums[SAME_STAGE, request, column] = same_stage
            sums[LATEST, request, column] = latest
            sums[LATEST_LIKENESS, request, column] = factor * latest_total
            sums[LATEST_SAME_STAGE, request, column] = latest_same_stage
    return sums


@compiled
def count_voters_in_segments(voters: LatestVoters, masks: Ints) -> Floats:
    """Count each item's latest voters who are in all the segments of a mask.

    `masks` is [masks, requests], and the result is [masks, requests, items]. Only the voters who
    are in some segment are counted, so the mask 0 gives the number of those.
    """
    counts = np.zeros((len(masks), *voters.entries.shape), np.float32)
    for request in range(masks.shape[1]):
        for column, entry in enumerate(voters.entries[request]):
            for index in range(len(masks)):
                mask = masks[index, request]
                count = 0
                for voter in range(voters.counts[entry]):
                    segments = voters.segments[entry, voter]
                    count += (segments != 0) & (segments & mask == mask)
                counts[index, request, column] = count
    return counts


@compiled_inner_helper
def _read_voters(
    votes: Array, next_votes: Rows, voters: LatestVoters, first: int, end: int, visit_gap: int
) -> None:
    """Fill the entries `first:end`, each starting from its vote in `next_votes`.

    All the entries take each step together, so that the processor can wait for many reads at once.
    """
    for voter in range(DESCRIBED_VOTERS):
        for entry in range(first, end):
            if voter < voters.counts[entry]:
                vote = votes[next_votes[entry]]
                voters.users[entry, voter] = vote.user
                voters.segments[entry, voter] = vote.segments
                voters.stages[entry, voter] = _stage(votes, vote, visit_gap)
                voters.is_live[entry, voter] = vote.is_live
                next_votes[entry] = vote.earlier_on_item


@compiled_inner_helper
def _has_counted_votes(votes: Array, items: Array, item: int) -> bool:
    """Say whether an item has more than one user's live vote, or a vote from training."""
    if not 0 <= item < len(items):
        return False
    return bool(items[item].voters > votes[items[item].latest_vote].is_live)


@compiled_inner_helper
def _stage(votes: Array, vote: np.record, visit_gap: int) -> int:
    """Return the voter's stage. It has no branch, which would stall the reads that follow."""
    is_in_visit = vote.time - votes[vote.earlier_by_user].time <= visit_gap
    return int((vote.earlier_by_user != NO_VOTE) * (NEW_VISIT + is_in_visit))


@compiled_inner_helper
def _slot(peers: Peers, request: int, user: int) -> int:
    """Return the slot that has this user, or else the free one where they belong."""
    slot = int((np.uint64(user) * HASH_MULTIPLIER) >> np.uint64(32)) & (TABLE_SIZE - 1)
    while peers.tables[request, slot]:
        if peers.users[request, peers.tables[request, slot] - 1] == user:
            break
        slot = (slot + 1) & (TABLE_SIZE - 1)
    return slot


@compiled_inner_helper
def _entry(peers: Peers, request: int, user: int, match: int) -> int:
    """Return a user's entry. If they have none, one is added with the vote `match`."""
    slot = _slot(peers, request, user)
    if not peers.tables[request, slot]:
        entry = peers.counts[request]
        peers.counts[request] += 1
        peers.tables[request, slot] = entry + 1
        peers.users[request, entry] = user
        peers.matches[request, entry] = match
        peers.likeness[request, entry] = 0
    return int(peers.tables[request, slot] - 1)


@compiled_helper
def _highest(values: Floats, count: int) -> Rows:
    """Return the indices of the `count` highest values, highest first and earliest among equals."""
    best = np.empty(count + 1, np.int32)
    size = 0
    for index in range(len(values)):
        position = size
        while position and values[best[position - 1]] < values[index]:
            best[position] = best[position - 1]
            position -= 1
        best[position] = index
        size = min(size + 1, count)
    return best[:size]
