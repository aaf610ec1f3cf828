"""Sums for each item, kept in hash tables so that items which are never met cost nothing.

Results of uneven length lie end to end: request `r` has the run `starts[r]:starts[r + 1]`.
"""

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import NO_TIME
from nextpick.kernels import EMPTY, compiled, compiled_helper

MAX_DENSE_ITEMS_PER_ENTRY = 6
"""With up to so many items for each term of a sum, a plain array is quicker than a table."""

LOOKUP_SLOTS_PER_KEY = 32
"""Slots for each key in a table that is mostly asked for keys which it lacks."""


@compiled_helper
def _table_for(slots: int) -> Rows:
    size = 16
    while size < slots:
        size *= 2
    table = np.empty(size, np.int32)
    table[:] = EMPTY
    return table


@compiled_helper
def _slot_of(table: Rows, key: int) -> np.uint32:
    """The slot that holds a key, or the free one that would. A table is never full."""
    slot = np.uint32((key * 40503) & (len(table) - 1))
    while (table[slot] != key) & (table[slot] != EMPTY):
        slot = np.uint32((slot + 1) & (len(table) - 1))
    return slot


@compiled_helper
def _claim(table: Rows, key: int) -> np.uint32:
    slot = _slot_of(table, key)
    table[slot] = key
    return slot


@compiled_helper
def _edges(offsets: Ints, source: int) -> tuple[int, int]:
    return (offsets[source], offsets[source + 1]) if 0 <= source < len(offsets) - 1 else (0, 0)


@compiled
def sum_neighbours(
    sources: Rows, strengths: Floats, offsets: Ints, neighbours: Rows, weights: Floats, items: int
) -> tuple[Ints, Rows, Floats]:
    """Runs of the sources' neighbours, with each one's sum of strength times weight, if not 0."""
    entries, room = np.zeros(len(sources), np.int64), 1
    for at in range(len(sources)):
        for source in sources[at]:
            first, last = _edges(offsets, source)
            entries[at] += last - first
        room += min(entries[at], items)
    starts = np.zeros(len(sources) + 1, np.int64)
    rows, sums, size = np.empty(room, np.int32), np.empty(room, np.float32), 0
    for at in range(len(sources)):
        plain = items <= MAX_DENSE_ITEMS_PER_ENTRY * entries[at]
        table = _table_for(0 if plain else 2 * entries[at])
        own = np.zeros(items if plain else len(table), np.float32)
        for place, source in enumerate(sources[at]):
            (first, last), strength = _edges(offsets, source), strengths[at, place]
            others, shares = neighbours[first:last], weights[first:last]
            if plain:
                for edge in range(len(others)):
                    own[np.uint32(others[edge])] += strength * shares[edge]
            elif strength != 0:
                for edge in range(len(others)):
                    own[_claim(table, others[edge])] += strength * shares[edge]
        for slot in range(len(own)):
            rows[np.uint32(size)] = slot if plain else table[slot]
            sums[np.uint32(size)] = own[slot]
            size += own[slot] != 0
        starts[at + 1] = size
    return starts, rows[:size], sums[:size]


@compiled_helper
def _enter(table: Rows, rows: Rows, slots: Array, values: Floats, start: float) -> None:
    """Give each row a slot, whose value begins at `start`."""
    for place, row in enumerate(rows):
        slots[place] = _claim(table, row)
        values[slots[place]] = start


@compiled_helper
def _collect(table: Rows, slots: Array, values: Floats, found: Floats) -> None:
    """Read the slots' values, and leave the table empty for the next request."""
    for place, slot in enumerate(slots):
        found[place], table[slot] = values[slot], EMPTY


@compiled
def sum_neighbours_for_items(
    sources: Rows, strengths: Floats, offsets: Ints, neighbours: Rows, weights: Floats, wanted: Rows
) -> Floats:
    """What `sum_neighbours` gives the wanted items. Any other's terms go to a free slot."""
    found = np.zeros(wanted.shape, np.float32)
    table, slots = (
        _table_for(LOOKUP_SLOTS_PER_KEY * wanted.shape[1]),
        np.empty(wanted.shape[1], np.uint32),
    )
    sums = np.zeros(len(table), np.float32)
    for at in range(len(sources)):
        _enter(table, wanted[at], slots, sums, 0.0)
        for place, source in enumerate(sources[at]):
            (first, last), strength = _edges(offsets, source), strengths[at, place]
            others, shares = neighbours[first:last], weights[first:last]
            for edge in range(len(others)):
                sums[_slot_of(table, others[edge])] += strength * shares[edge]
        _collect(table, slots, sums, found[at])
    return found


@compiled
def look_up_ragged(
    starts: Ints, rows: Rows, values: Floats, wanted: Rows, missing: float
) -> Floats:
    """The value that each request's run has for each of its wanted items."""
    found = np.empty(wanted.shape, np.float32)
    table, slots = (
        _table_for(LOOKUP_SLOTS_PER_KEY * wanted.shape[1]),
        np.empty(wanted.shape[1], np.uint32),
    )
    held = np.empty(len(table), np.float32)
    for at in range(len(wanted)):
        _enter(table, wanted[at], slots, held, missing)
        own, figures = rows[starts[at] : starts[at + 1]], values[starts[at] : starts[at + 1]]
        for place in range(len(own)):
            held[_slot_of(table, own[place])] = figures[place]
        _collect(table, slots, held, found[at])
    return found


@compiled
def sum_visits(
    offsets: Ints, items: Rows, times: Ints, weights: Floats, half_life: float, decay: float
) -> tuple[Ints, Rows, Floats]:
    """Runs of each history's distinct items, and five rows of figures on them.

    They are: visits weighed by recency and by any `weights`, visits, their share of all the
    user's visits, and the visits and the time that have passed since the latest.
    """
    starts, size = np.zeros(len(offsets), np.int64), 0
    rows, sums = np.empty(len(items), np.int32), np.zeros((5, len(items)), np.float32)
    counted = np.full(len(items), -1)
    for history in range(len(offsets) - 1):
        first, last = offsets[history], offsets[history + 1]
        table = _table_for(2 * (last - first))
        places, latest = (
            np.empty(len(table), np.int64),
            times[first:last].max() if last > first else 0,
        )
        visit, faded, weight = -1, 1.0, 1.0
        for at in range(last - 1, first - 1, -1):
            waited = 0 if times[at] == NO_TIME else latest - times[at]
            if visit < 0 or times[at] == NO_TIME or times[at] != times[at + 1]:
                visit, weight, faded = (
                    visit + 1,
                    faded * np.exp2(-waited / half_life),
                    faded * decay,
                )
            if items[at] < 0:
                continue
            slot = _slot_of(table, items[at])
            if table[slot] == EMPTY:
                table[slot], places[slot], rows[size] = items[at], size, items[at]
                sums[3, size], sums[4, size] = visit, waited
                size += 1
            place = places[slot]
            if counted[place] != visit:
                counted[place] = visit
                sums[0, place] += weight * (weights[at] if len(weights) else 1)
                sums[1, place] += 1
        for place in range(starts[history], size):
            sums[2, place] = sums[1, place] / (visit + 1)
        starts[history + 1] = size
    return starts, rows, sums


@compiled
def sparse_cosines(tokens: Rows, weights: Floats, items: Rows, others: Rows) -> Floats:
    """[requests, others, items]: the dot products of rows given as tokens with weights."""
    slots, width = tokens.shape[1], items.shape[1]
    cosines = np.zeros((len(items), others.shape[1], width), np.float32)
    for at in range(len(items)):
        table = _table_for(4 * width * slots)
        held = np.zeros((len(table), width), np.float32)
        for place, item in enumerate(items[at]):
            for slot in range(slots if item >= 0 else 0):
                if weights[item, slot] != 0:
                    held[_claim(table, tokens[item, slot]), place] += weights[item, slot]
        for column, other in enumerate(others[at]):
            for slot in range(slots if other >= 0 else 0):
                weight = weights[other, slot]
                if weight != 0:
                    home = _slot_of(table, tokens[other, slot])
                    for place in range(width):
                        cosines[at, column, place] += held[home, place] * weight
    return cosines


@compiled
def reciprocal_rank_fusion(lists: Rows, worths: Array, bits: Ints) -> tuple[Rows, Array, Ints]:
    """Each request's distinct items, with the sum of their places' worths and of their bits."""
    rows, scores = np.full(lists.shape, EMPTY, np.int32), np.zeros(lists.shape, np.float64)
    sources = np.zeros(lists.shape, np.int64)
    table = _table_for(8 * lists.shape[1])
    places = np.empty(len(table), np.uint32)
    for at in range(len(lists)):
        table[:], size = EMPTY, np.uint32(0)
        for column, row in enumerate(lists[at]):
            if row >= 0:
                slot = _slot_of(table, row)
                is_new = table[slot] == EMPTY
                place = size if is_new else places[slot]
                table[slot], places[slot], rows[at, place] = row, place, row
                scores[at, place] += worths[column]
                sources[at, place] |= bits[column]
                size = np.uint32(size + is_new)
    return rows, scores, sources
