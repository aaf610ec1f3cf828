"""Estimating the fused score of items that the recall paths did not return.

Fusion needs ranks, but a path ranks only its best candidates. It can score any item, though, so
the rank of another item is estimated by comparing its score with a sample of the catalogue.
"""

import numpy as np

from nextpick.data.arrays import Array, Bools, Rows
from nextpick.kernels.sparse import look_up_ragged
from nextpick.ranking.fusion import FusedCandidates, Fusion
from nextpick.ranking.pipeline import CandidatesByPath
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.base import Candidates
from nextpick.recall.paths import NON_PERSONAL_PATHS, PATHS

RANK_SAMPLE_SIZE = 512
"""The number of evenly spaced items that show how a path's scores fall over the catalogue."""

MIN_PERSONAL_PATH_WEIGHT = 0.5
"""The lowest weight of a personal path in an estimate.

Weights are tuned for the top of a list, which one path may decide alone. Further down, that path
may know no more about an item than its popularity.
"""

UNRANKED = np.inf


def estimate_fused_scores(
    fusion: Fusion,
    candidates: CandidatesByPath,
    rows: Rows,
    is_allowed: Bools,
    item_count: int,
    path_names: tuple[str, ...],
) -> FusedCandidates:
    """Estimate the fused score of each of `rows` [requests, items], and keep their order.

    `is_allowed` marks the rows that the paths were free to return, and `item_count` is the size of
    the catalogue. An item's `path_bits` mark the paths that would return it, and the one that adds
    most to its score.
    """
    scores = np.zeros(rows.shape)
    path_bits = np.zeros(rows.shape, np.int64)
    best_contribution = np.zeros(rows.shape)
    best_path_bit = np.zeros(rows.shape, np.int64)
    for name in fusion.paths:
        if name not in candidates:
            continue
        bit = 1 << path_names.index(name)
        min_score = PATHS[name].min_fusable_score
        ranks = estimate_ranks(candidates[name], rows, is_allowed, item_count, min_score)
        weight = fusion.weights[name]
        if name not in NON_PERSONAL_PATHS:
            weight = max(weight, MIN_PERSONAL_PATH_WEIGHT)
        contribution = weight / (fusion.c + ranks)
        scores += contribution
        path_bits[ranks <= RECALL_DEPTH] |= bit
        best_path_bit[contribution > best_contribution] = bit
        best_contribution = np.maximum(best_contribution, contribution)
    return FusedCandidates(rows, scores, path_bits | best_path_bit, path_names)


def estimate_ranks(
    candidates: Candidates, rows: Rows, is_allowed: Bools, item_count: int, min_score: float
) -> Array:
    """Return each item's rank in one path's list, or else the rank that its score implies.

    The result has the shape of `rows`, and no item's rank depends on the other rows. An item is
    UNRANKED if it is not in the list and scores below `min_score`, or if the path found nothing.
    """
    listed = candidates.fusable_rows
    sample_size = min(item_count, RANK_SAMPLE_SIZE)
    sample = np.linspace(0, item_count - 1, sample_size).astype(np.int32)
    # The path's list, the sample and the wanted rows are scored in one call, side by side.
    joined = np.hstack((listed, np.tile(sample, (len(rows), 1)), rows))
    listed_part = slice(listed.shape[1])
    sample_part = slice(listed_part.stop, listed_part.stop + sample_size)
    wanted_part = slice(sample_part.stop, None)
    joined_ranks = _listed_ranks(listed, joined)
    ranks = joined_ranks[:, wanted_part]
    if candidates.signals is None:
        return ranks

    joined_scores = np.asarray(candidates.signals(joined)[0], np.float64)
    for request in np.flatnonzero(listed[:, 0] >= 0):
        scores = joined_scores[request]
        needs_estimate = (joined_ranks[request] == UNRANKED) & (scores >= min_score)
        implied = _implied_ranks(
            scores[wanted_part],
            listed_scores=scores[listed_part][listed[request] >= 0],
            sample_scores=scores[sample_part][needs_estimate[sample_part]],
            items_per_sample=item_count / sample_size,
        )
        # An item that the path passed over comes after its list, though a prior may lift its score.
        passed_over = is_allowed[request] & (implied <= RECALL_DEPTH)
        implied[passed_over] = RECALL_DEPTH + implied[passed_over] / RECALL_DEPTH
        ranks[request] = np.where(needs_estimate[wanted_part], implied, ranks[request])
    return ranks


def _listed_ranks(listed: Rows, rows: Rows) -> Array:
    """Return the rank, from 1, of each of `rows` in its request's list, or UNRANKED."""
    request_count, depth = listed.shape
    starts = np.arange(request_count + 1) * depth
    ranks = np.tile(np.arange(1, depth + 1, dtype=np.float32), request_count)
    return look_up_ragged(starts, listed.ravel(), ranks, rows, UNRANKED).astype(np.float64)


def _implied_ranks(
    scores: Array, listed_scores: Array, sample_scores: Array, items_per_sample: float
) -> Array:
    """Turn scores into ranks by interpolating among the listed items and a sample of the rest.

    Equal scores share the worst of their ranks.
    """
    sample_scores = sample_scores[sample_scores <= listed_scores.min()]
    all_scores = np.concatenate((listed_scores, sample_scores))
    known_scores, counts = np.unique(all_scores, return_counts=True)  # rising
    as_good_count = np.cumsum(counts[::-1])[::-1]
    listed_as_good = np.minimum(as_good_count, len(listed_scores))
    sampled_as_good = np.maximum(as_good_count - len(listed_scores), 0)
    known_ranks = listed_as_good + items_per_sample * sampled_as_good
    ranks = np.interp(scores, known_scores, known_ranks)
    # Past either end the rank still moves with the score, so that such items do not tie.
    spread = (known_scores[-1] - known_scores[0]) or 1.0
    above = np.maximum(scores - known_scores[-1], 0) / spread
    below = np.maximum(known_scores[0] - scores, 0) / spread
    return np.asarray(ranks * (1 + below) / (1 + above))
