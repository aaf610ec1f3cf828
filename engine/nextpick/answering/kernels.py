"""The compiled loops of a request. The tests hold a plain reference for each."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows

F = TypeVar("F", bound=Callable[..., object])
EMPTY = -1


def compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True)(function))


@compiled
def clear_bits(bitmap: Array, rows: Rows) -> None:
    for row in rows:
        if row >= 0:
            bitmap[row >> 3] &= ~(1 << (row & 7))


@compiled
def has_bit(bitmap: Array, row: int) -> bool:
    return (bitmap[row >> 3] >> (row & 7)) & 1 == 1  # type: ignore[no-any-return]


@compiled
def first_allowed(order: Rows, bitmap: Array, count: int) -> Rows:
    found = np.empty(count, np.int32)
    size = 0
    for row in order:
        if size == count:
            break
        if has_bit(bitmap, row):
            found[size] = row
            size += 1
    return found[:size]


@compiled
def best_places(rows: Rows, scores: Array, ties: Ints, count: int) -> Ints:
    """The places of the `count` highest scores, best first, passing over negative rows."""
    best = np.empty(count + 1, np.int64)
    size = 0
    for place in range(len(rows)):
        if rows[place] < 0:
            continue
        score, slot = scores[place], size
        while slot > 0:
            rival = best[slot - 1]
            if scores[rival] > score or (
                scores[rival] == score and ties[rows[rival]] < ties[rows[place]]
            ):
                break
            best[slot] = rival
            slot -= 1
        best[slot] = place
        size = min(size + 1, count)
    return best[:size]


@compiled
def _empty_table(entries: int, items: int) -> Rows:
    """An open-addressed table of rows, so that a sum costs nothing for items it never meets."""
    size = 16
    while size < min(2 * entries, items):
        size *= 2
    table = np.empty(size, np.int32)
    table[:] = EMPTY
    return table


@compiled
def _slot_of(table: Rows, row: int) -> int:
    slot = (row * 40503) & (len(table) - 1)
    while table[slot] != row and table[slot] != EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    table[slot] = row
    return slot


@compiled
def sum_neighbours(
    history: Rows,
    decay: float,
    offsets: Ints,
    neighbours: Rows,
    weights: Floats,
    bitmap: Array,
    ties: Ints,
    count: int,
) -> tuple[Rows, Floats]:
    """The best allowed items by their summed weight from the history, older items decayed."""
    entries = 0
    for item in history:
        if 0 <= item < len(offsets) - 1:
            entries += offsets[item + 1] - offsets[item]
    rows = _empty_table(entries, len(ties))
    scores = np.zeros(len(rows), np.float32)
    recency = 1.0
    for age in range(len(history)):
        item = history[len(history) - 1 - age]
        if 0 <= item < len(offsets) - 1:
            for edge in range(offsets[item], offsets[item + 1]):
                if has_bit(bitmap, neighbours[edge]):
                    scores[_slot_of(rows, neighbours[edge])] += recency * weights[edge]
            recency *= decay
    best = best_places(rows, scores, ties, count)
    return rows[best], scores[best]


@compiled
def reciprocal_rank_fusion(
    candidates: Rows, lengths: Ints, weights: Array, c: float, ties: Ints, count: int
) -> tuple[Rows, Array, Ints]:
    """Merge ranked lists that lie end to end. Bit `i` of an item's sources is list `i`."""
    rows = _empty_table(len(candidates), len(ties))
    scores = np.zeros(len(rows), np.float64)
    sources = np.zeros(len(rows), np.int64)
    start = 0
    for source in range(len(lengths)):
        for place in range(lengths[source]):
            slot = _slot_of(rows, candidates[start + place])
            scores[slot] += weights[source] / (c + place + 1)
            sources[slot] |= 1 << source
        start += lengths[source]
    best = best_places(rows, scores, ties, count)
    return rows[best], scores[best], sources[best]
