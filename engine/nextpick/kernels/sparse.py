"""Kernels that sum values by item in hash tables, so that their cost ignores the catalogue's size.

A hash table is an array of keys with linear probing. Its values lie in a second array, at the same
slots. Results of uneven length are ragged arrays: request `r` has `starts[r]:starts[r + 1]`.
"""

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import NO_TIME
from nextpick.kernels import EMPTY, compiled, compiled_helper

MAX_DENSE_ITEMS_PER_ENTRY = 6
"""With up to this many items for each term of a sum, a dense array is quicker than a hash table."""

LOOKUP_SLOTS_PER_KEY = 32
"""Slots for each key in a table that is mostly asked for keys which it lacks."""

MIN_TABLE_SIZE = 16
HASH_MULTIPLIER = 40503
"""Knuth's multiplicative hash: 2**16 divided by the golden ratio."""

VISIT_STAT_COUNT = 5
DECAYED_VISITS, VISITS, VISIT_SHARE, VISITS_SINCE, TIME_SINCE = range(VISIT_STAT_COUNT)
"""The rows of the statistics that `sum_visits` returns."""


@compiled_helper
def _new_table(slots: int) -> Rows:
    """Return an empty hash table with at least this many slots. Its size is a power of two."""
    size = MIN_TABLE_SIZE
    while size < slots:
        size *= 2
    table = np.empty(size, np.int32)
    table[:] = EMPTY
    return table


@compiled_helper
def _find_slot(table: Rows, key: int) -> np.uint32:
    """Return the slot that holds a key, or the free one that would. A table is never full."""
    slot = np.uint32((key * HASH_MULTIPLIER) & (len(table) - 1))
    while (table[slot] != key) & (table[slot] != EMPTY):
        slot = np.uint32((slot + 1) & (len(table) - 1))
    return slot


@compiled_helper
def _insert(table: Rows, key: int) -> np.uint32:
    """Add a key unless it is already there, and return its slot."""
    slot = _find_slot(table, key)
    table[slot] = key
    return slot


@compiled_helper
def _edge_range(offsets: Ints, source: int) -> tuple[int, int]:
    """Return where an item's edges start and end. An item outside the graph has none."""
    if 0 <= source < len(offsets) - 1:
        return offsets[source], offsets[source + 1]
    return 0, 0


@compiled
def sum_neighbours(
    sources: Rows, strengths: Floats, offsets: Ints, neighbours: Rows, weights: Floats, items: int
) -> tuple[Ints, Rows, Floats]:
    """Score the neighbours of each request's source items by the sum of strength times weight.

    `sources` and `strengths` are [requests, sources]. `offsets`, `neighbours` and `weights` are the
    item graph in CSR form, and `items` is the number of items. The result is the ragged array
    `(starts, rows, sums)`, without the items whose sum is 0.
    """
    edge_counts = np.zeros(len(sources), np.int64)
    capacity = 1  # A sum of 0 is written before it is dropped, which needs one more entry.
    for request in range(len(sources)):
        for source in sources[request]:
            first, last = _edge_range(offsets, source)
            edge_counts[request] += last - first
        capacity += min(edge_counts[request], items)
    starts = np.zeros(len(sources) + 1, np.int64)
    rows = np.empty(capacity, np.int32)
    sums = np.empty(capacity, np.float32)
    size = 0
    for request in range(len(sources)):
        is_dense = items <= MAX_DENSE_ITEMS_PER_ENTRY * edge_counts[request]
        table = _new_table(0 if is_dense else 2 * edge_counts[request])
        totals = np.zeros(items if is_dense else len(table), np.float32)
        for column, source in enumerate(sources[request]):
            first, last = _edge_range(offsets, source)
            strength = strengths[request, column]
            targets = neighbours[first:last]
            edge_weights = weights[first:last]
            if is_dense:
                for edge in range(len(targets)):
                    totals[np.uint32(targets[edge])] += strength * edge_weights[edge]
            elif strength != 0:
                for edge in range(len(targets)):
                    totals[_insert(table, targets[edge])] += strength * edge_weights[edge]
        for slot in range(len(totals)):
            # Always writing, and advancing only past a sum that is not 0, saves a branch.
            rows[np.uint32(size)] = slot if is_dense else table[slot]
            sums[np.uint32(size)] = totals[slot]
            size += totals[slot] != 0
        starts[request + 1] = size
    return starts, rows[:size], sums[:size]


@compiled_helper
def _insert_all(table: Rows, rows: Rows, slots: Array, values: Floats, initial: float) -> None:
    """Insert each row with an initial value, and write its slot into `slots`."""
    for index, row in enumerate(rows):
        slots[index] = _insert(table, row)
        values[slots[index]] = initial


@compiled_helper
def _read_and_clear(table: Rows, slots: Array, values: Floats, out: Floats) -> None:
    """Copy the slots' values into `out`, and leave the table empty for the next request."""
    for index, slot in enumerate(slots):
        out[index] = values[slot]
        table[slot] = EMPTY


@compiled
def sum_neighbours_for_items(
    sources: Rows, strengths: Floats, offsets: Ints, neighbours: Rows, weights: Floats, wanted: Rows
) -> Floats:
    """Return the sums of `sum_neighbours` for the `wanted` items only, as [requests, wanted]."""
    scores = np.zeros(wanted.shape, np.float32)
    table = _new_table(LOOKUP_SLOTS_PER_KEY * wanted.shape[1])
    slots = np.empty(wanted.shape[1], np.uint32)
    sums = np.zeros(len(table), np.float32)
    for request in range(len(sources)):
        _insert_all(table, wanted[request], slots, sums, 0.0)
        for column, source in enumerate(sources[request]):
            first, last = _edge_range(offsets, source)
            strength = strengths[request, column]
            targets = neighbours[first:last]
            edge_weights = weights[first:last]
            for edge in range(len(targets)):
                # The term of an item that is not wanted goes to a free slot, which is never read.
                sums[_find_slot(table, targets[edge])] += strength * edge_weights[edge]
        _read_and_clear(table, slots, sums, scores[request])
    return scores


@compiled
def look_up_ragged(
    starts: Ints, rows: Rows, values: Floats, wanted: Rows, missing: float
) -> Floats:
    """Look up each request's `wanted` items in its part of a ragged array of rows and values.

    The result is [requests, wanted]. An item that is not there gets `missing`.
    """
    results = np.empty(wanted.shape, np.float32)
    table = _new_table(LOOKUP_SLOTS_PER_KEY * wanted.shape[1])
    slots = np.empty(wanted.shape[1], np.uint32)
    slot_values = np.empty(len(table), np.float32)
    for request in range(len(wanted)):
        _insert_all(table, wanted[request], slots, slot_values, missing)
        request_rows = rows[starts[request] : starts[request + 1]]
        request_values = values[starts[request] : starts[request + 1]]
        for index in range(len(request_rows)):
            slot_values[_find_slot(table, request_rows[index])] = request_values[index]
        _read_and_clear(table, slots, slot_values, results[request])
    return results


@compiled
def sum_visits(
    offsets: Ints, items: Rows, times: Ints, weights: Floats, half_life: float, decay: float
) -> tuple[Ints, Rows, Floats]:
    """Count the visits in which each history met each of its distinct items.

    A visit is a run of events with the same time, or a single event without a time. The result is
    the ragged array `(starts, rows, stats)`, where `stats` is [5, events] and its rows are:

    - DECAYED_VISITS: the item's visits, weighted by recency and by any `weights`
    - VISITS: the number of the item's visits
    - VISIT_SHARE: their share of all the history's visits
    - VISITS_SINCE, TIME_SINCE: the visits and the time that have passed since the item's latest

    The recency weight shrinks by `decay` with each visit, and halves with each `half_life`.
    """
    starts = np.zeros(len(offsets), np.int64)
    size = 0
    rows = np.empty(len(items), np.int32)
    stats = np.zeros((VISIT_STAT_COUNT, len(items)), np.float32)
    last_counted_visit = np.full(len(items), -1)
    for history in range(len(offsets) - 1):
        start = offsets[history]
        end = offsets[history + 1]
        table = _new_table(2 * (end - start))
        slot_columns = np.empty(len(table), np.int64)
        latest_time = times[start:end].max() if end > start else 0
        visit = -1  # Visits are numbered from the newest, which is 0.
        visit_decay = 1.0
        visit_weight = 1.0
        for event in range(end - 1, start - 1, -1):
            age = 0 if times[event] == NO_TIME else latest_time - times[event]
            if visit < 0 or times[event] == NO_TIME or times[event] != times[event + 1]:
                visit += 1
                visit_weight = visit_decay * np.exp2(-age / half_life)
                visit_decay = visit_decay * decay
            if items[event] < 0:
                continue
            slot = _find_slot(table, items[event])
            if table[slot] == EMPTY:
                table[slot] = items[event]
                slot_columns[slot] = size
                rows[size] = items[event]
                stats[VISITS_SINCE, size] = visit
                stats[TIME_SINCE, size] = age
                size += 1
            column = slot_columns[slot]
            if last_counted_visit[column] != visit:
                last_counted_visit[column] = visit
                event_weight = weights[event] if len(weights) else 1
                stats[DECAYED_VISITS, column] += visit_weight * event_weight
                stats[VISITS, column] += 1
        for column in range(starts[history], size):
            stats[VISIT_SHARE, column] = stats[VISITS, column] / (visit + 1)
        starts[history + 1] = size
    return starts, rows, stats


@compiled
def sparse_cosines(tokens: Rows, weights: Floats, items: Rows, others: Rows) -> Floats:
    """Return the dot products of each request's `others` with its `items`, as sparse vectors.

    `tokens` and `weights` are [catalogue items, tokens per item], and the products are cosines if
    their rows have unit length. The result is [requests, others, items].
    """
    tokens_per_item = tokens.shape[1]
    width = items.shape[1]
    cosines = np.zeros((len(items), others.shape[1], width), np.float32)
    for request in range(len(items)):
        # An inverted index: each token's weight in each of the request's items.
        table = _new_table(4 * width * tokens_per_item)
        postings = np.zeros((len(table), width), np.float32)
        for column, item in enumerate(items[request]):
            if item < 0:
                continue
            for index in range(tokens_per_item):
                if weights[item, index] != 0:
                    postings[_insert(table, tokens[item, index]), column] += weights[item, index]
        for other_column, other in enumerate(others[request]):
            if other < 0:
                continue
            for index in range(tokens_per_item):
                weight = weights[other, index]
                if weight != 0:
                    slot = _find_slot(table, tokens[other, index])
                    for column in range(width):
                        cosines[request, other_column, column] += postings[slot, column] * weight
    return cosines


@compiled
def reciprocal_rank_fusion(
    lists: Rows, column_scores: Array, column_bits: Ints
) -> tuple[Rows, Array, Ints]:
    """Merge the recall paths' lists into each request's distinct items, scores and path bits.

    `lists` is [requests, columns], with the paths' lists side by side. The other two arguments give
    each column's score and its path's bit. An item gets the sum of its columns' scores and the
    union of their bits. The results have the shape of `lists`, and are not sorted by score.
    """
    rows = np.full(lists.shape, EMPTY, np.int32)
    scores = np.zeros(lists.shape, np.float64)
    path_bits = np.zeros(lists.shape, np.int64)
    table = _new_table(8 * lists.shape[1])
    slot_positions = np.empty(len(table), np.uint32)
    for request in range(len(lists)):
        table[:] = EMPTY
        size = np.uint32(0)
        for column, row in enumerate(lists[request]):
            if row >= 0:
                slot = _find_slot(table, row)
                is_new = table[slot] == EMPTY
                position = size if is_new else slot_positions[slot]
                table[slot] = row
                slot_positions[slot] = position
                rows[request, position] = row
                scores[request, position] += column_scores[column]
                path_bits[request, position] |= column_bits[column]
                size = np.uint32(size + is_new)
    return rows, scores, path_bits
