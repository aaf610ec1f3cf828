"""Picking the best items that a gate's bitmap allows. Unsigned indices skip a check for sign."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.kernels import EMPTY, compiled, compiled_helper

SCORE_BANDS, MAX_INSERTION_SORT_SIZE = 256, 300
LANES_PER_ITEM, BISECTION_STEPS = 4, 8
LOWEST_FLOAT32 = float(np.finfo(np.float32).min)
ROUNDING_TOLERANCE = 1e-5
"""A matrix product rounds differently for each size of batch, so a shortlist errs on this side."""


@compiled
def clear_bits(bitmap: Array, rows: Rows) -> Array:
    left = bitmap.copy()
    for row in rows:
        if row >= 0:
            left[row >> 3] &= ~(1 << (row & 7))
    return left


@compiled_helper
def _allows(bitmap: Array, row: int) -> bool:
    return (bitmap[np.uint32(row >> 3)] >> (row & 7)) & 1 == 1  # type: ignore[no-any-return]


@compiled
def first_allowed(order: Rows, bitmaps: Array, count: int) -> Rows:
    found = np.full((len(bitmaps), count), EMPTY, np.int32)
    for at, bitmap in enumerate(bitmaps):
        size = 0
        for row in order:
            if size == count:
                break
            if row >= 0 and _allows(bitmap, row):
                found[at, size] = row
                size += 1
    return found


@compiled
def all_allowed(rows: Rows, bitmaps: Array) -> bool:
    allowed = True
    for at, bitmap in enumerate(bitmaps):
        for row in rows[at]:
            allowed &= row < 0 or _allows(bitmap, row)
    return allowed


@compiled_helper
def _roughly_best(rows: Rows, scores: Array, count: int) -> Rows:
    """A counting sort into bands of score, cut after the band that completes `count`."""
    low, high = np.inf, -np.inf
    for place in range(len(rows)):
        if rows[place] >= 0:
            low, high = min(low, scores[place]), max(high, scores[place])
    scale = (SCORE_BANDS - 1) / (high - low) if high > low else 0.0
    bands, starts = np.empty(len(rows), np.uint32), np.zeros(SCORE_BANDS + 2, np.uint32)
    for place in range(len(rows)):
        band = (high - scores[place]) * scale
        bands[place] = (
            SCORE_BANDS
            if rows[place] < 0
            else int(band)
            if 0 <= band < SCORE_BANDS
            else SCORE_BANDS - 1
        )
        starts[bands[place] + 1] += 1
    kept = 0
    while kept < SCORE_BANDS and starts[kept] < count:
        kept += 1
        starts[kept] += starts[kept - 1]
    places = np.empty(starts[kept], np.int32)
    for place in range(len(rows)):
        if bands[place] < kept:
            places[starts[bands[place]]] = place
            starts[bands[place]] += 1
    return places


@compiled_helper
def _best_places(rows: Rows, scores: Array, ties: Ints, count: int) -> Rows:
    """Shell's sort of places that are roughly in order. Few need only its last pass."""
    places = _roughly_best(rows, scores, count)
    gap = len(places) // 4 if len(places) > MAX_INSERTION_SORT_SIZE else 1
    while gap:
        for at in range(gap, len(places)):
            place, slot = places[at], at
            score = scores[np.uint32(place)]
            while slot >= gap:
                rival = places[np.uint32(slot - gap)]
                if scores[np.uint32(rival)] > score or (
                    scores[rival] == score and ties[rows[rival]] < ties[rows[place]]
                ):
                    break
                places[np.uint32(slot)] = rival
                slot -= gap
            places[np.uint32(slot)] = place
        gap = 0 if gap == 1 else gap // 3 | 1
    return places[:count]


@compiled
def top_k(rows: Rows, scores: Array, ties: Ints, count: int) -> tuple[Rows, Array, Rows]:
    """Each request's `count` highest scores, best first: their rows, scores and places."""
    shape = len(rows), count
    best, values = np.full(shape, EMPTY, np.int32), np.zeros(shape, scores.dtype)
    places = np.zeros(shape, np.int32)
    for at in range(len(rows)):
        for slot, place in enumerate(_best_places(rows[at], scores[at], ties, count)):
            best[at, slot], values[at, slot] = rows[at, place], scores[at, place]
            places[at, slot] = place
    return best, values, places


@compiled_helper
def _bar_reached_by(peaks: Floats, count: int) -> float:
    """A bar that `count` of the finite peaks reach, and not many more; or one that all do."""
    low, high, finite = np.float32(np.inf), np.float32(-np.inf), 0
    for peak in peaks:
        if peak > -np.inf:
            low, high, finite = min(low, peak), max(high, peak), finite + 1
    if finite < count:
        return LOWEST_FLOAT32
    slack = ROUNDING_TOLERANCE * max(abs(low), abs(high))
    for _ in range(BISECTION_STEPS):
        middle, reaching = np.float32((low + high) / 2), np.int32(0)
        for place in range(len(peaks)):
            reaching += np.int32(peaks[place] >= middle)
        low, high = (middle, high) if reaching >= count else (low, middle)
    return max(float(low - slack), LOWEST_FLOAT32)


@compiled_helper
def _shortlist(scores: Floats, count: int, places: Rows) -> int:
    """Write rising places that include the `count` best and their ties, and say how many.

    The scores are dealt into lanes. If `count` lanes each have a score that reaches some bar, then
    so do the `count` best, and no other lane needs a second look.
    """
    peaks = np.full(LANES_PER_ITEM * count, -np.inf, np.float32)
    for start in range(0, len(scores), len(peaks)):
        dealt = scores[start : start + len(peaks)]
        for lane in range(len(dealt)):
            peaks[lane] = dealt[lane] if dealt[lane] > peaks[lane] else peaks[lane]
    bar = np.float32(_bar_reached_by(peaks, count))
    lanes, reaching, size = np.empty(len(peaks) + 1, np.uint32), 0, 0
    for lane in range(len(peaks)):
        lanes[np.uint32(reaching)] = lane
        reaching += peaks[lane] >= bar
    for start in range(0, len(scores), len(peaks)):
        for each in lanes[:reaching]:
            place = np.uint32(start + each)
            if place < len(scores):
                places[np.uint32(size)] = place
                size += scores[place] >= bar
    return size


@compiled
def shortlist_top_k(rows: Rows, scores: Floats, bitmaps: Array, count: int) -> Rows:
    """Allowed items among which are the `count` best, in no order. Spoils `scores`.

    `scores` is [requests, rows], and the rows are sorted.
    """
    places, sizes = (
        np.empty((len(scores), len(rows) + 1), np.int32),
        np.zeros(len(scores), np.int64),
    )
    widest = 0
    in_place = len(rows) // 8 if len(rows) and rows[-1] == len(rows) - 1 else 0
    for at, bitmap in enumerate(bitmaps):
        own = scores[at]
        for byte in range(in_place):
            if bitmap[byte] != 0xFF:
                eight = own[8 * byte : 8 * byte + 8]
                for bit in range(8):
                    eight[bit] = eight[bit] if bitmap[byte] >> bit & 1 else -np.inf
        for place in range(8 * in_place, len(rows)):
            if not _allows(bitmap, rows[place]):
                own[place] = -np.inf
        sizes[at] = _shortlist(own, count, places[at])
        widest = max(widest, sizes[at])
    found = np.full((len(scores), widest), EMPTY, np.int32)
    for at, size in enumerate(sizes):
        for slot in range(size):
            found[at, slot] = rows[places[at, slot]]
    return found


@compiled
def top_k_ragged(
    starts: Ints, rows: Rows, sums: Floats, prior: Floats, bitmaps: Array, ties: Ints, count: int
) -> tuple[Rows, Floats]:
    """From each request's run of items, the allowed ones with the highest sum plus prior."""
    shape = len(bitmaps), count
    best, values = np.full(shape, EMPTY, np.int32), np.zeros(shape, np.float32)
    for at, bitmap in enumerate(bitmaps):
        own, summed = rows[starts[at] : starts[at + 1]], sums[starts[at] : starts[at + 1]]
        scores, places = np.empty(len(own), np.float32), np.empty(len(own) + 1, np.int32)
        for place, row in enumerate(own):
            score = summed[place] + prior[np.uint32(row)] if row < len(prior) else summed[place]
            scores[place] = score if _allows(bitmap, row) else -np.inf
        size = _shortlist(scores, count, places)
        for slot in range(size):  # The places rise, so none is overwritten before it is read.
            scores[slot], places[slot] = scores[places[slot]], own[places[slot]]
        for slot, place in enumerate(_best_places(places[:size], scores[:size], ties, count)):
            best[at, slot], values[at, slot] = places[place], scores[place]
    return best, values
