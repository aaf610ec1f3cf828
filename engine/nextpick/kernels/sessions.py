"""Kernels that score items from what other users had around the items of a request's history.

They walk the linked lists of `vote_window`, from an item to its latest voters, and from each of
those to their other votes. The requesting user's own votes are left out.

A user's live votes add to an item's scores no more than all other users add together.
"""

import math
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import HOUR, SECOND
from nextpick.kernels import compiled, compiled_helper, compiled_inner_helper, compiled_with_gil

NO_VOTE = 0

MAX_SCORED_ITEMS = 1024
"""The most items that are scored for one request. The latest voters' items are met first."""
TABLE_SIZE = 2 * MAX_SCORED_ITEMS
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

FOLLOWED_VOTERS = 200
FORWARD_STEPS = 6
BACKWARD_STEPS = 2
SECOND_LAST_WEIGHT = 0.3
RECENT_HALF_LIFE = 2 * HOUR

FOLLOWS, NEXT, RECENTLY, IN_VISIT, BEFORE, AFTER_SECOND_LAST = range(6)
"""The rows of the sums that `sum_following` returns."""

SESSION_ITEMS = 5
SESSION_ITEM_DECAY = 0.5
MATCHED_VOTERS = 200
NEIGHBOURS = 100
NEIGHBOUR_REACH = 8
NEARNESS = 0.8 ** np.arange(NEIGHBOUR_REACH + 1)
"""The weight of a neighbour's vote by its distance from their match."""

PRIOR_VOTERS = 3.0
CLOSE_GAP = 60 * SECOND

NEAR_MATCH, ANYWHERE, BEST_SIMILARITY, NEAR_LAST, NEAR_EARLIER, CLOSE_IN_TIME, NEIGHBOUR_COUNT = (
    range(7)
)
"""The rows of the sums that `sum_neighbour_sessions` returns."""


class ItemSums(NamedTuple):
    """Several sums for each item that a batch of requests has met."""

    starts: Ints
    """Request `r` has the entries `starts[r]:starts[r + 1]`."""
    rows: Rows  # [entries]
    sums: Floats  # [sums, entries]
    tables: Rows  # [requests, TABLE_SIZE]: hash tables from an item to 1 + its entry
    voters: Floats  # [requests]: how many users the sums come from


@compiled_with_gil
def sum_following(
    votes: Array, items: Array, last_items: Rows, users: Ints, now: Ints, visit_gap: int
) -> ItemSums:
    """Sum, for each request, over the users who had its last item, what they had next.

    `last_items` is [requests, 2], the latest last. An item that came `d` steps later gets `1 / d`.
    FOLLOWS also has a part of the same sum from the second last item.
    """
    result = _empty_sums(len(users), AFTER_SECOND_LAST + 1)
    sums = result.sums
    largest_live = np.zeros(len(result.rows), np.float32)
    for request in range(len(users)):
        result.starts[request + 1] = result.starts[request]
        for is_last in (True, False):
            number = _latest_vote(items, last_items[request, 1 if is_last else 0])
            for _ in range(FOLLOWED_VOTERS if is_last else FOLLOWED_VOTERS // 2):
                if number == NO_VOTE:
                    break
                source = votes[number]
                number = source.earlier_on_item
                if source.user == users[request]:
                    continue
                result.voters[request] += is_last
                age = max(now[request] - source.time, 0)
                freshness = math.exp(-math.log(2.0) * age / RECENT_HALF_LIFE)

                later = source.later_by_user
                for step in range(1, FORWARD_STEPS + 1):
                    if later == NO_VOTE:
                        break
                    target = votes[later]
                    later = target.later_by_user
                    entry = _entry(result, request, target.item)
                    if entry < 0:
                        continue
                    weight = 1.0 / step
                    if is_last:
                        sums[NEXT, entry] += step == 1
                        sums[RECENTLY, entry] += weight * freshness
                        sums[IN_VISIT, entry] += weight * (target.time - source.time < visit_gap)
                    else:
                        sums[AFTER_SECOND_LAST, entry] += weight
                        weight *= SECOND_LAST_WEIGHT
                    sums[FOLLOWS, entry] += weight
                    if source.is_live or target.is_live:
                        largest_live[entry] = _largest_by_one_user(
                            largest_live[entry], weight, is_last
                        )

                earlier = source.earlier_by_user if is_last else NO_VOTE
                for step in range(1, BACKWARD_STEPS + 1):
                    if earlier == NO_VOTE:
                        break
                    target = votes[earlier]
                    earlier = target.earlier_by_user
                    entry = _entry(result, request, target.item)
                    if entry >= 0:
                        weight = SECOND_LAST_WEIGHT / step
                        sums[BEFORE, entry] += 1.0 / step
                        sums[FOLLOWS, entry] += weight
                        if source.is_live or target.is_live:
                            largest_live[entry] = max(largest_live[entry], weight)
    _limit_live_users(result, largest_live)
    return result


@compiled_with_gil
def sum_neighbour_sessions(votes: Array, items: Array, last_items: Rows, users: Ints) -> ItemSums:
    """Find each request's most similar users, and sum over them the items near their match.

    This is session kNN with an index from items to their latest users, as in VMIS-kNN (Kersbergen
    et al., 2022). `last_items` is [requests, SESSION_ITEMS], the latest last. A user's similarity
    is the sum of the weights of the items that they share, which halve with each step back.

    NEAR_LAST, NEAR_EARLIER and CLOSE_IN_TIME are shares of the shared items' voters, so that a
    rare item in common counts for more than a popular one.
    """
    result = _empty_sums(len(users), NEIGHBOUR_COUNT + 1)
    sums = result.sums
    largest_live = np.zeros(len(result.rows), np.float32)
    for request in range(len(users)):
        result.starts[request + 1] = result.starts[request]
        shared, similarities = _match_users(votes, items, last_items[request], users[request])
        shares = _share_of_one_voter(items, last_items[request])
        neighbours = _most_similar(similarities)
        result.voters[request] = len(neighbours)
        for neighbour in neighbours:
            match = _latest_shared(shared[neighbour])
            similarity = similarities[neighbour]
            first, distance, length = _reach_around(votes, match)
            weight = similarity * similarity / math.sqrt(length)
            number = first
            for position in range(length):
                vote = votes[number]
                number = vote.later_by_user
                entry = _entry(result, request, vote.item)
                if entry < 0:
                    continue
                nearness = NEARNESS[abs(position - distance)]
                for back in range(len(shares)):
                    if shared[neighbour, back] != NO_VOTE:
                        gap = abs(vote.time - votes[shared[neighbour, back]].time)
                        sums[CLOSE_IN_TIME, entry] += shares[back] * CLOSE_GAP / (CLOSE_GAP + gap)
                        sums[NEAR_EARLIER if back else NEAR_LAST, entry] += shares[back] * nearness
                near_weight = weight * nearness
                sums[NEAR_MATCH, entry] += near_weight
                sums[ANYWHERE, entry] += weight
                sums[BEST_SIMILARITY, entry] = max(sums[BEST_SIMILARITY, entry], similarity)
                sums[NEIGHBOUR_COUNT, entry] += 1
                if vote.is_live or votes[match].is_live:
                    largest_live[entry] = max(largest_live[entry], near_weight)
    _limit_live_users(result, largest_live)
    return result


@compiled_with_gil
def sum_votes(votes: Array, starts: Ints, numbers: Rows, weights: Floats) -> ItemSums:
    """Sum the weights of distinct votes by item. Request `r` has `starts[r]:starts[r + 1]`."""
    result = _empty_sums(len(starts) - 1, 1)
    largest_live = np.zeros(len(result.rows), np.float32)
    for request in range(len(starts) - 1):
        result.starts[request + 1] = result.starts[request]
        for index in range(starts[request], starts[request + 1]):
            vote = votes[numbers[index]]
            entry = _entry(result, request, vote.item) if vote.item >= 0 else -1
            if entry >= 0:
                result.sums[0, entry] += weights[index]
                largest_live[entry] = max(largest_live[entry], weights[index] * vote.is_live)
    _limit_live_users(result, largest_live)
    return result


@compiled
def look_up_sums(item_sums: ItemSums, rows: Rows) -> Floats:
    """Return the sums of `rows` [requests, items] as [sums, requests, items], 0 if not met."""
    found = np.zeros((len(item_sums.sums), *rows.shape), np.float32)
    for request in range(len(rows)):
        for column in range(rows.shape[1]):
            slot = _item_slot(item_sums, request, rows[request, column])
            entry = item_sums.tables[request, slot] - 1
            if entry >= 0:
                for index in range(len(found)):
                    found[index, request, column] = item_sums.sums[index, entry]
    return found


@compiled_helper
def _largest_by_one_user(largest: float, weight: float, is_last: bool) -> float:
    """Bound one user's part of a sum, to which they may add from each of the last two items."""
    return max(largest, weight) if is_last else min(largest + weight, 1 + SECOND_LAST_WEIGHT)


@compiled_helper
def _empty_sums(request_count: int, sum_count: int) -> ItemSums:
    capacity = request_count * MAX_SCORED_ITEMS
    return ItemSums(
        np.zeros(request_count + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty((sum_count, capacity), np.float32),
        np.zeros((request_count, TABLE_SIZE), np.int32),
        np.zeros(request_count, np.float32),
    )


@compiled_inner_helper
def _latest_vote(items: Array, item: int) -> int:
    return int(items[item].latest_vote) if 0 <= item < len(items) else NO_VOTE


@compiled_helper
def _first_slot(key: int) -> int:
    return int((np.uint64(key) * HASH_MULTIPLIER) >> np.uint64(32)) & (TABLE_SIZE - 1)


@compiled_inner_helper
def _item_slot(result: ItemSums, request: int, item: int) -> int:
    slot = _first_slot(item)
    while result.tables[request, slot] and result.rows[result.tables[request, slot] - 1] != item:
        slot = (slot + 1) & (TABLE_SIZE - 1)
    return slot


@compiled_inner_helper
def _entry(result: ItemSums, request: int, item: int) -> int:
    """Return an item's entry, which is added if need be, or -1 if the request has no room left."""
    slot = _item_slot(result, request, item)
    if result.tables[request, slot]:
        return int(result.tables[request, slot] - 1)
    entry = result.starts[request + 1]
    if entry - result.starts[request] == MAX_SCORED_ITEMS:
        return -1
    result.starts[request + 1] += 1
    result.tables[request, slot] = entry + 1
    result.rows[entry] = item
    for index in range(len(result.sums)):
        result.sums[index, entry] = 0
    return int(entry)


@compiled_inner_helper
def _limit_live_users(result: ItemSums, largest_live: Floats) -> None:
    """Scale each entry's sums down, if one user's live votes make up over half of the first."""
    for entry in range(result.starts[-1]):
        total = result.sums[0, entry]
        if 2 * largest_live[entry] > total:
            others = total - largest_live[entry]
            factor = 2 * others / total if others > 1e-5 * total else 0.0
            for index in range(len(result.sums)):
                result.sums[index, entry] *= factor


@compiled_helper
def _match_users(votes: Array, items: Array, last_items: Rows, user: int) -> tuple[Rows, Floats]:
    """Return the votes and the similarity of each user who shares any of the items.

    The votes are [users, items], the latest item first, and NO_VOTE for an item that is not shared.
    """
    matches = np.empty(len(last_items) * MATCHED_VOTERS, np.int32)
    shared = np.zeros((len(matches), len(last_items)), np.int32)
    similarities = np.zeros(len(matches), np.float32)
    table = np.zeros(TABLE_SIZE, np.int32)
    count = 0
    weight = 1.0
    for position in range(len(last_items) - 1, -1, -1):
        number = _latest_vote(items, last_items[position])
        for later in range(position + 1, len(last_items)):
            if last_items[later] == last_items[position]:
                number = NO_VOTE
        for _ in range(MATCHED_VOTERS):
            if number == NO_VOTE:
                break
            voter = votes[number].user
            if voter != user:
                slot = _first_slot(voter)
                while table[slot] and votes[matches[table[slot] - 1]].user != voter:
                    slot = (slot + 1) & (TABLE_SIZE - 1)
                if not table[slot]:
                    matches[count] = number
                    count += 1
                    table[slot] = count
                shared[table[slot] - 1, len(last_items) - 1 - position] = number
                similarities[table[slot] - 1] += weight
            number = votes[number].earlier_on_item
        weight *= SESSION_ITEM_DECAY
    return shared[:count], similarities[:count]


@compiled_helper
def _most_similar(similarities: Floats) -> Rows:
    """Return the indices of the NEIGHBOURS highest. Among equals, the latest match comes first.

    Similarities take few distinct values, so there is one pass for each of the highest.
    """
    best = np.empty(min(len(similarities), NEIGHBOURS), np.int32)
    size = 0
    level = np.inf
    while size < len(best):
        next_level = 0.0
        for index in range(len(similarities)):
            if similarities[index] == level and size < len(best):
                best[size] = index
                size += 1
            if similarities[index] < level:
                next_level = max(next_level, similarities[index])
        level = next_level
    return best


@compiled_inner_helper
def _latest_shared(shared_votes: Rows) -> int:
    back = 0
    while shared_votes[back] == NO_VOTE:
        back += 1
    return int(shared_votes[back])


@compiled_helper
def _share_of_one_voter(items: Array, last_items: Rows) -> Floats:
    """Return each item's weight over its number of neighbours, the latest item first."""
    shares = np.zeros(len(last_items), np.float32)
    for back in range(len(last_items)):
        item = last_items[len(last_items) - 1 - back]
        if 0 <= item < len(items):
            voter_count = min(items[item].voters, NEIGHBOURS)
            shares[back] = SESSION_ITEM_DECAY**back / (voter_count + PRIOR_VOTERS)
    return shares


@compiled_inner_helper
def _reach_around(votes: Array, match: int) -> tuple[int, int, int]:
    """Return the first of a user's votes near `match`, its distance from it, and their number."""
    first = match
    distance = 0
    while distance < NEIGHBOUR_REACH and votes[first].earlier_by_user != NO_VOTE:
        first = votes[first].earlier_by_user
        distance += 1
    last = match
    following = 0
    while following < NEIGHBOUR_REACH and votes[last].later_by_user != NO_VOTE:
        last = votes[last].later_by_user
        following += 1
    return first, distance, distance + 1 + following
