"""The compiled loops of a request. The tests hold a plain reference for each."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import NO_TIME

F = TypeVar("F", bound=Callable[..., object])
EMPTY = -1
BANDS = 512
HALVINGS = 8
FEW_ITEMS = 20_000
"""A sum for each of so few items is cleared sooner than a table is probed."""


def compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True)(function))


@compiled
def clear_bits(bitmap: Array, rows: Rows) -> None:
    for row in rows:
        if row >= 0:
            bitmap[row >> 3] &= ~(1 << (row & 7))


@compiled
def has_bit(bitmap: Array, row: int | np.uint32) -> bool:
    return (bitmap[row >> 3] >> (row & 7)) & 1 == 1  # type: ignore[no-any-return]


@compiled
def first_allowed(order: Rows, bitmap: Array, count: int) -> Rows:
    found = np.empty(count, np.int32)
    size = 0
    for row in order:
        if size == count:
            break
        if row >= 0 and has_bit(bitmap, row):
            found[size] = row
            size += 1
    return found[:size]


@compiled
def _roughly_best(rows: Rows, scores: Array, count: int) -> Ints:
    """A counting sort into bands of score, cut after the band that completes `count`."""
    low, high = np.inf, -np.inf
    for place in range(len(rows)):
        if rows[place] >= 0:
            low, high = min(low, scores[place]), max(high, scores[place])
    scale = (BANDS - 1) / (high - low) if high > low else 0.0
    bands, starts = np.empty(len(rows), np.int32), np.zeros(BANDS + 2, np.int64)
    for place in range(len(rows)):
        band = (high - scores[place]) * scale
        bands[place] = BANDS if rows[place] < 0 else int(band) if 0 <= band < BANDS else BANDS - 1
        starts[bands[place] + 1] += 1
    kept = 0
    while kept < BANDS and starts[kept] < count:
        kept += 1
        starts[kept] += starts[kept - 1]
    places = np.empty(starts[kept], np.int64)
    for place in range(len(rows)):
        if bands[place] < kept:
            places[starts[bands[place]]] = place
            starts[bands[place]] += 1
    return places


@compiled
def best_places(rows: Rows, scores: Array, ties: Ints, count: int) -> Ints:
    """The places of the `count` highest scores, best first, passing over negative rows."""
    best = np.empty(count + 1, np.int64)
    size = 0
    for place in _roughly_best(rows, scores, count):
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
def shortlist(rows: Rows, scores: Floats, bitmap: Array, count: int) -> tuple[Rows, Floats]:
    """Allowed items that include the `count` best and all that tie with them. Spoils `scores`.

    The scores are dealt into lanes. If `count` lanes each have a score that reaches some bar, then
    so do the `count` best.
    """
    for place, row in enumerate(rows):
        if not has_bit(bitmap, np.uint32(row)):
            scores[place] = -np.inf
    peaks = np.full(4 * count, -np.inf, np.float32)
    for start in range(0, len(scores), len(peaks)):
        dealt = scores[start : start + len(peaks)]
        for lane in range(len(dealt)):
            peaks[lane] = dealt[lane] if dealt[lane] > peaks[lane] else peaks[lane]
    bar = max(_reached_by(peaks, count), np.finfo(np.float32).min)
    places, size = np.empty(len(scores) + 1, np.int32), 0
    for place in range(len(scores)):
        places[size] = place
        size += scores[place] >= bar
    return rows[places[:size]], scores[places[:size]]


@compiled
def _reached_by(values: Floats, count: int) -> float:
    """A bar that `count` of the values reach, and not many more."""
    low, high = values.min(), values.max()
    for _ in range(HALVINGS):
        middle, reaching = np.float32((low + high) / 2), 0
        for place in range(len(values)):
            reaching += values[place] >= middle
        low, high = (middle, high) if reaching >= count else (low, middle)
    return float(low)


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
def _home(table: Rows, row: int) -> int:
    return (row * 40503) & (len(table) - 1)


@compiled
def _slot_of(table: Rows, row: int) -> int:
    """The slot that holds a row, taken now if none did."""
    slot = _home(table, row)
    while (table[slot] != row) & (table[slot] != EMPTY):
        slot = (slot + 1) & (len(table) - 1)
    table[slot] = row
    return slot


@compiled
def _find(table: Rows, row: int) -> int:
    """The slot that holds a row, or EMPTY."""
    slot = _home(table, row)
    for _ in range(len(table)):
        if table[slot] == row:
            return slot
        if table[slot] == EMPTY:
            break
        slot = (slot + 1) & (len(table) - 1)
    return EMPTY


@compiled
def sum_neighbours(
    sources: Rows, strengths: Floats, offsets: Ints, neighbours: Rows, weights: Floats, items: int
) -> tuple[Rows, Floats]:
    """A table of the sources' neighbours, and each one's sum of strength times weight."""
    entries = 0
    for source in sources:
        if source < len(offsets) - 1:
            entries += offsets[source + 1] - offsets[source]
    table = _empty_table(entries, items)
    sums = np.zeros(len(table), np.float32)
    for place, source in enumerate(sources):
        if source < len(offsets) - 1 and strengths[place] != 0:
            for edge in range(offsets[source], offsets[source + 1]):
                sums[_slot_of(table, neighbours[edge])] += strengths[place] * weights[edge]
    return table, sums


@compiled
def best_sums(
    table: Rows, sums: Floats, prior: Floats, bitmap: Array, ties: Ints, count: int
) -> tuple[Rows, Floats]:
    """The allowed items of a table with the highest sum plus prior. The prior may be short."""
    rows, scores = np.empty(len(table) + 1, np.int32), np.empty(len(table) + 1, np.float32)
    size = 0
    for slot, row in enumerate(table):
        rows[size], scores[size] = row, sums[slot]
        size += row != EMPTY
    for place in range(size):
        if rows[place] < len(prior):
            scores[place] += prior[rows[place]]
    rows, scores = shortlist(rows[:size], scores[:size], bitmap, count)
    best = best_places(rows, scores, ties, count)
    return rows[best], scores[best]


@compiled
def look_up(table: Rows, sums: Floats, prior: Floats, rows: Rows) -> Floats:
    scores = np.zeros(len(rows), np.float32)
    for place, row in enumerate(rows):
        slot = _find(table, row)
        if slot != EMPTY:
            scores[place] = sums[slot]
        if row < len(prior):
            scores[place] += prior[row]
    return scores


@compiled
def sums_at(
    sources: Rows,
    strengths: Floats,
    offsets: Ints,
    neighbours: Rows,
    weights: Floats,
    items: int,
    rows: Rows,
) -> Floats:
    """What `sum_neighbours` gives these rows."""
    if items > FEW_ITEMS:
        table, sums = sum_neighbours(sources, strengths, offsets, neighbours, weights, items)
        return look_up(table, sums, sums[:0], rows)
    sums = np.zeros(items, np.float32)
    for place, source in enumerate(sources):
        if source < len(offsets) - 1:
            for edge in range(offsets[source], offsets[source + 1]):
                sums[neighbours[edge]] += strengths[place] * weights[edge]
    return sums[rows]


@compiled
def beside_usual(
    figures: Floats, items: Rows, recency: Floats, rows: Rows
) -> tuple[Floats, Floats]:
    """The rows' columns and the items' weighted mean. The last column stands for any later."""
    last, total = figures.shape[1] - 1, max(recency.sum(), 1)
    own, usual = np.empty((len(figures), len(rows)), np.float32), np.zeros(len(figures), np.float32)
    for figure in range(len(figures)):
        for place, item in enumerate(items):
            usual[figure] += figures[figure, min(item, last)] * recency[place] / total
        for place, row in enumerate(rows):
            own[figure, place] = figures[figure, min(row, last)]
    return own, usual


@compiled
def sum_visits(
    history: Rows, times: Ints, weights: Floats, half_life: float, decay: float, items: int
) -> tuple[Rows, Floats]:
    """A table of the history's items, and five rows of figures on them.

    They are: visits weighed by recency and by any `weights`, visits, their share of all the
    user's visits, and the visits and the time that have passed since the latest.
    """
    table = _empty_table(len(history), items)
    sums = np.zeros((5, len(table)), np.float32)
    counted = np.full(len(table), -1)
    latest, visit, weight = times.max(), -1, 1.0
    for at in range(len(history) - 1, -1, -1):
        waited = 0 if times[at] == NO_TIME else latest - times[at]
        if visit < 0 or times[at] == NO_TIME or times[at] != times[at + 1]:
            visit += 1
            weight = decay**visit * 0.5 ** (waited / half_life)
        if history[at] < 0:
            continue
        slot = _slot_of(table, history[at])
        if counted[slot] != visit:
            if counted[slot] < 0:
                sums[3, slot], sums[4, slot] = visit, waited
            counted[slot] = visit
            sums[0, slot] += weight * (weights[at] if len(weights) else 1)
            sums[1, slot] += 1
    for slot in range(len(table)):
        sums[2, slot] = sums[1, slot] / (visit + 1)
    return table, sums


@compiled
def sparse_cosines(tokens: Rows, weights: Floats, items: Rows, others: Rows) -> Floats:
    """[items, others]: the dot products of rows given as tokens with weights."""
    slots = tokens.shape[1]
    table = _empty_table(len(items) * slots, 2**31)
    held = np.zeros((len(table), len(items)), np.float32)
    for place, item in enumerate(items):
        for slot in range(slots):
            if weights[item, slot] != 0:
                held[_slot_of(table, tokens[item, slot]), place] += weights[item, slot]
    cosines = np.zeros((len(items), len(others)), np.float32)
    for column, other in enumerate(others):
        for slot in range(slots):
            at = EMPTY if weights[other, slot] == 0 else _find(table, tokens[other, slot])
            if at != EMPTY:
                for place in range(len(items)):
                    cosines[place, column] += held[at, place] * weights[other, slot]
    return cosines


@compiled
def by_rank(ranked: Rows, rows: Rows, values: Floats) -> Floats:
    """For each row, the value at its place in a list. The last is for any later place, or none."""
    ranked = ranked[: len(values) - 1]
    table = _empty_table(4 * (len(ranked) + len(rows)), 2**31)
    held = np.full(len(table), values[-1])
    for place, row in enumerate(ranked):
        held[_slot_of(table, row)] = values[place]
    found = np.empty(len(rows), np.float32)
    for place, row in enumerate(rows):
        found[place] = held[_slot_of(table, row)]
    return found


@compiled
def sum_trees(features: Floats, splits: Rows, thresholds: Array, leaves: Floats) -> Floats:
    """All items go down a tree together, so that no step waits for the one before."""
    items, inner = features.shape[1], splits.shape[1]
    sums, nodes = np.zeros(items, np.float32), np.empty(items, np.uint32)
    for tree in range(len(splits)):
        split, threshold, leaf = splits[tree], thresholds[tree], leaves[tree]
        nodes[:] = 0
        while items and nodes[0] < inner:
            for item in range(items):
                node = nodes[item]
                nodes[item] = (
                    2 * node + 1 + (features[np.uint32(split[node]), item] > threshold[node])
                )
        for item in range(items):
            sums[item] += leaf[nodes[item] - inner]
    return sums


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
