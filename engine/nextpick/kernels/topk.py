"""Kernels that pick the highest-scoring items that a mask allows.

A mask is a bitmap with one bit for each item row, lowest bit first. `bitmaps` is [requests, bytes].
Equal scores are ordered by a tie breaker, a number for each item row, of which the lowest wins.
"""

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.kernels import EMPTY, compiled, compiled_helper

SCORE_BANDS = 256
MAX_INSERTION_SORT_SIZE = 300
LANES_PER_ITEM = 4
BISECTION_STEPS = 8
LOWEST_FLOAT32 = float(np.finfo(np.float32).min)
SCORE_LIMIT_BY_BIT = np.array([-np.inf, np.inf], np.float32)
"""The highest score of an item whose bit in a mask is 0, and of one whose bit is 1."""
ROUNDING_TOLERANCE = 1e-5
"""A matrix product rounds differently for each size of batch, so a shortlist keeps this margin."""


@compiled
def clear_bits(bitmap: Array, rows: Rows) -> Array:
    """Return a copy of the bitmap without these rows. Negative rows are ignored."""
    cleared = bitmap.copy()
    for row in rows:
        if row >= 0:
            cleared[row >> 3] &= ~(1 << (row & 7))
    return cleared


@compiled_helper
def _allows(bitmap: Array, row: int) -> bool:
    return (bitmap[np.uint32(row >> 3)] >> (row & 7)) & 1 == 1  # type: ignore[no-any-return]


@compiled
def first_allowed(order: Rows, bitmaps: Array, count: int) -> Rows:
    """Return the first rows of `order` that each bitmap allows, as [requests, count]."""
    allowed = np.full((len(bitmaps), count), EMPTY, np.int32)
    for request, bitmap in enumerate(bitmaps):
        size = 0
        for row in order:
            if size == count:
                break
            if row >= 0 and _allows(bitmap, row):
                allowed[request, size] = row
                size += 1
    return allowed


@compiled
def all_allowed(rows: Rows, bitmaps: Array) -> bool:
    """Say whether each request's bitmap allows all of its rows, which are [requests, items]."""
    allowed = True
    for request, bitmap in enumerate(bitmaps):
        for row in rows[request]:
            allowed &= row < 0 or _allows(bitmap, row)
    return allowed


@compiled_helper
def _sort_into_bands(rows: Rows, scores: Array, count: int) -> Rows:
    """Return indices that include those of the `count` best scores, roughly best first.

    It is a counting sort into equal bands of score, cut after the band that completes `count`.
    """
    low = np.inf
    high = -np.inf
    for index in range(len(rows)):
        if rows[index] >= 0:
            low = min(low, scores[index])
            high = max(high, scores[index])
    scale = (SCORE_BANDS - 1) / (high - low) if high > low else 0.0
    bands = np.empty(len(rows), np.uint32)
    starts = np.zeros(SCORE_BANDS + 2, np.uint32)
    for index in range(len(rows)):
        band = (high - scores[index]) * scale
        if rows[index] < 0:
            bands[index] = SCORE_BANDS  # Padding goes to an extra band, which is never kept.
        elif 0 <= band < SCORE_BANDS:
            bands[index] = int(band)
        else:
            bands[index] = SCORE_BANDS - 1  # Infinite scores make `band` NaN.
        starts[bands[index] + 1] += 1
    kept_bands = 0
    while kept_bands < SCORE_BANDS and starts[kept_bands] < count:
        kept_bands += 1
        starts[kept_bands] += starts[kept_bands - 1]
    indices = np.empty(starts[kept_bands], np.int32)
    for index in range(len(rows)):
        if bands[index] < kept_bands:
            indices[starts[bands[index]]] = index
            starts[bands[index]] += 1
    return indices


@compiled_helper
def _top_k_indices(rows: Rows, scores: Array, tie_breakers: Ints, count: int) -> Rows:
    """Return the indices of the `count` best scores, best first.

    A Shell sort finishes the rough order. A short list needs only the last pass, with a gap of 1.
    """
    indices = _sort_into_bands(rows, scores, count)
    gap = len(indices) // 4 if len(indices) > MAX_INSERTION_SORT_SIZE else 1
    while gap:
        for position in range(gap, len(indices)):
            index = indices[position]
            slot = position
            score = scores[np.uint32(index)]
            while slot >= gap:
                earlier = indices[np.uint32(slot - gap)]
                if scores[np.uint32(earlier)] > score or (
                    scores[earlier] == score
                    and tie_breakers[rows[earlier]] < tie_breakers[rows[index]]
                ):
                    break
                indices[np.uint32(slot)] = earlier
                slot -= gap
            indices[np.uint32(slot)] = index
        gap = 0 if gap == 1 else (gap // 3) | 1
    return indices[:count]


@compiled
def top_k(rows: Rows, scores: Array, tie_breakers: Ints, count: int) -> tuple[Rows, Array, Rows]:
    """Return the rows, scores and input columns of each request's best items, best first.

    `rows` and `scores` are [requests, candidates]. The three results are [requests, count].
    """
    shape = (len(rows), count)
    best_rows = np.full(shape, EMPTY, np.int32)
    best_scores = np.zeros(shape, scores.dtype)
    best_columns = np.zeros(shape, np.int32)
    for request in range(len(rows)):
        columns = _top_k_indices(rows[request], scores[request], tie_breakers, count)
        for rank, column in enumerate(columns):
            best_rows[request, rank] = rows[request, column]
            best_scores[request, rank] = scores[request, column]
            best_columns[request, rank] = column
    return best_rows, best_scores, best_columns


@compiled_helper
def _find_threshold(peaks: Floats, count: int) -> float:
    """Find, by bisection, a threshold that `count` of the peaks reach, and not many more.

    If fewer peaks than that are finite, return a threshold that all the finite ones reach.
    """
    low = np.float32(np.inf)
    high = np.float32(-np.inf)
    finite_count = 0
    for peak in peaks:
        if peak > -np.inf:
            low = min(low, peak)
            high = max(high, peak)
            finite_count += 1
    if finite_count < count:
        return LOWEST_FLOAT32
    margin = ROUNDING_TOLERANCE * max(abs(low), abs(high))
    for _ in range(BISECTION_STEPS):
        middle = np.float32((low + high) / 2)
        reaching = np.int32(0)
        for lane in range(len(peaks)):
            reaching += np.int32(peaks[lane] >= middle)
        if reaching >= count:
            low = middle
        else:
            high = middle
    return max(float(low - margin), LOWEST_FLOAT32)


@compiled_helper
def _shortlist(scores: Floats, count: int, out: Rows) -> int:
    """Write into `out` rising indices that include the `count` best scores and their ties.

    Return how many there are. `out` must be one longer than `scores`.

    Score `i` belongs to lane `i % lanes`, and a lane's peak is its highest score. If `count` peaks
    reach a threshold, then so do the `count` best scores, and no other lane needs a second look.
    """
    peaks = np.full(LANES_PER_ITEM * count, -np.inf, np.float32)
    for start in range(0, len(scores), len(peaks)):
        chunk = scores[start : start + len(peaks)]
        for lane in range(len(chunk)):
            peaks[lane] = chunk[lane] if chunk[lane] > peaks[lane] else peaks[lane]
    threshold = np.float32(_find_threshold(peaks, count))
    # The two loops below always write, and advance only past what they keep, to save a branch.
    kept_lanes = np.empty(len(peaks) + 1, np.uint32)
    kept_lane_count = 0
    for lane in range(len(peaks)):
        kept_lanes[np.uint32(kept_lane_count)] = lane
        kept_lane_count += peaks[lane] >= threshold
    size = 0
    for start in range(0, len(scores), len(peaks)):
        for kept_lane in kept_lanes[:kept_lane_count]:
            index = np.uint32(start + kept_lane)
            if index < len(scores):
                out[np.uint32(size)] = index
                size += scores[index] >= threshold
    return size


@compiled_helper
def _mask_scores(scores: Floats, bitmap: Array) -> None:
    """Set score `i` to minus infinity if the bitmap has a bit `i` that is clear.

    The blocked items lie at random, so both loops do without a branch that depends on them.
    """
    blocking_bytes = np.empty(len(bitmap) + 1, np.uint32)
    size = 0
    for byte in range(len(bitmap)):
        blocking_bytes[np.uint32(size)] = byte
        size += bitmap[byte] != 0xFF
    for byte in blocking_bytes[:size]:
        bits = bitmap[byte]
        for bit in range(8):
            index = np.uint32(8 * byte + bit)
            scores[index] = min(scores[index], SCORE_LIMIT_BY_BIT[(bits >> bit) & 1])


@compiled
def shortlist_top_k(rows: Rows, scores: Floats, bitmaps: Array, count: int) -> Rows:
    """Return, for each request, allowed items that include the `count` best, not sorted by score.

    `rows` is sorted and shared by all requests. `scores` is [requests, rows], and the scores of
    items that are not allowed are overwritten. The result is [requests, the longest shortlist].
    """
    indices = np.empty((len(scores), len(rows) + 1), np.int32)
    sizes = np.zeros(len(scores), np.int64)
    max_size = 0
    # If the rows are 0, 1, 2, ..., each byte of a bitmap covers eight neighbouring scores.
    aligned_bytes = len(rows) // 8 if len(rows) and rows[-1] == len(rows) - 1 else 0
    for request, bitmap in enumerate(bitmaps):
        request_scores = scores[request]
        _mask_scores(request_scores, bitmap[:aligned_bytes])
        for index in range(8 * aligned_bytes, len(rows)):
            if not _allows(bitmap, rows[index]):
                request_scores[index] = -np.inf
        sizes[request] = _shortlist(request_scores, count, indices[request])
        max_size = max(max_size, sizes[request])
    shortlists = np.full((len(scores), max_size), EMPTY, np.int32)
    for request, size in enumerate(sizes):
        for slot in range(size):
            shortlists[request, slot] = rows[indices[request, slot]]
    return shortlists


@compiled
def top_k_ragged(
    starts: Ints,
    rows: Rows,
    sums: Floats,
    prior: Floats,
    bitmaps: Array,
    tie_breakers: Ints,
    count: int,
) -> tuple[Rows, Floats]:
    """Return the rows and scores of each request's best allowed items, as [requests, count].

    Request `r` has the candidates `starts[r]:starts[r + 1]` of `rows` and `sums`. An item's score
    is its sum plus its `prior`, or the sum alone if its row lies past the end of `prior`.
    """
    shape = (len(bitmaps), count)
    best_rows = np.full(shape, EMPTY, np.int32)
    best_scores = np.zeros(shape, np.float32)
    for request, bitmap in enumerate(bitmaps):
        candidates = rows[starts[request] : starts[request + 1]]
        candidate_sums = sums[starts[request] : starts[request + 1]]
        scores = np.empty(len(candidates), np.float32)
        shortlist = np.empty(len(candidates) + 1, np.int32)
        for index, row in enumerate(candidates):
            score = candidate_sums[index]
            if row < len(prior):
                score = score + prior[np.uint32(row)]
            scores[index] = min(score, SCORE_LIMIT_BY_BIT[np.uint32(_allows(bitmap, row))])
        size = _shortlist(scores, count, shortlist)
        # Move the shortlisted scores to the front, and turn the shortlist's indices into rows.
        # The indices rise, so no score is overwritten before it is read.
        for slot in range(size):
            scores[slot] = scores[shortlist[slot]]
            shortlist[slot] = candidates[shortlist[slot]]
        best_slots = _top_k_indices(shortlist[:size], scores[:size], tie_breakers, count)
        for rank, best_slot in enumerate(best_slots):
            best_rows[request, rank] = shortlist[best_slot]
            best_scores[request, rank] = scores[best_slot]
    return best_rows, best_scores
