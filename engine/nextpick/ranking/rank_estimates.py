"""Fusion for items that the paths did not list, from the rank that each path's score implies."""

import numpy as np

from nextpick.data.arrays import Array, Bools, Rows
from nextpick.kernels.sparse import look_up_ragged
from nextpick.ranking.fusion import FusedCandidates, Fusion
from nextpick.ranking.pipeline import CandidatesByPath
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.base import Candidates
from nextpick.recall.paths import NON_PERSONAL_PATHS, TRENDING_PATH
from nextpick.recall.paths.trending import MIN_FUSABLE_COUNT

RANK_SAMPLE_SIZE = 512
"""So many evenly spaced items show how a path's scores fall over the rest of the catalogue."""

MIN_FUSABLE_SCORES = {TRENDING_PATH: np.log1p(np.float32(MIN_FUSABLE_COUNT))}
"""An item with a lower score takes no part in the fusion."""

MIN_PERSONAL_PATH_WEIGHT = 0.5
"""Of a personal path. Weights are tuned for the first places, which one path may decide alone.
Further down, that path may know no more of an item than its popularity."""

UNRANKED = np.inf


def estimate_fused_scores(
    fusion: Fusion,
    found: CandidatesByPath,
    rows: Rows,
    allowed: Bools,
    items: int,
    names: tuple[str, ...],
) -> FusedCandidates:
    """The fused score of each of the rows, in their order, in a catalogue of so many items.

    `allowed` marks the rows that the paths were free to list.
    An item's sources are the paths that would list it, and the one that adds most to its score.
    """
    scores = np.zeros(rows.shape)
    sources = np.zeros(rows.shape, np.int64)
    most = np.zeros(rows.shape)
    leader = np.zeros(rows.shape, np.int64)
    for name in fusion.paths:
        if name not in found:
            continue
        bit = 1 << names.index(name)
        ranks = estimate_ranks(
            found[name], rows, allowed, items, MIN_FUSABLE_SCORES.get(name, -np.inf)
        )
        weight = max(
            fusion.weights[name], 0 if name in NON_PERSONAL_PATHS else MIN_PERSONAL_PATH_WEIGHT
        )
        worth = weight / (fusion.c + ranks)
        scores += worth
        sources[ranks <= RECALL_DEPTH] |= bit
        leader[worth > most] = bit
        most = np.maximum(most, worth)
    return FusedCandidates(rows, scores, sources | leader, names)


def estimate_ranks(
    found: Candidates, rows: Rows, allowed: Bools, items: int, least_score: float
) -> Array:
    """[requests, rows]: each item's rank in a path's list, or the rank that its score implies.

    No item's rank depends on the other rows. A path that found nothing ranks nothing.
    """
    listed = found.fusable_rows
    sample = np.linspace(0, items - 1, min(items, RANK_SAMPLE_SIZE)).astype(np.int32)
    joined = np.hstack((listed, np.tile(sample, (len(rows), 1)), rows))
    ranks = _listed_ranks(listed, joined)
    own = slice(listed.shape[1])
    sampled = slice(own.stop, own.stop + len(sample))
    wanted = slice(sampled.stop, None)
    if found.signals is None:
        return ranks[:, wanted]
    scores = np.asarray(found.signals(joined)[0], np.float64)
    for at in np.flatnonzero(listed[:, 0] >= 0):
        unlisted = (ranks[at] == UNRANKED) & (scores[at] >= least_score)
        best = scores[at, own][listed[at] >= 0]
        rest = scores[at, sampled][unlisted[sampled]]
        implied = _implied_ranks(scores[at, wanted], best, rest, items / len(sample))
        # An item that the path passed over comes after its list, though a prior may lift its score.
        passed_over = allowed[at] & (implied <= RECALL_DEPTH)
        implied[passed_over] = RECALL_DEPTH + implied[passed_over] / RECALL_DEPTH
        ranks[at, wanted] = np.where(unlisted[wanted], implied, ranks[at, wanted])
    return ranks[:, wanted]


def _listed_ranks(listed: Rows, rows: Rows) -> Array:
    requests, depth = listed.shape
    starts = np.arange(requests + 1) * depth
    places = np.tile(np.arange(1, depth + 1, dtype=np.float32), requests)
    return look_up_ragged(starts, listed.ravel(), places, rows, UNRANKED).astype(np.float64)


def _implied_ranks(scores: Array, best: Array, rest: Array, step: float) -> Array:
    """Interpolate among the scores of the `best` items and of a sample of the `rest`.

    Each of the sample stands for `step` items. Equal scores share the worst of their ranks.
    """
    rest = rest[rest <= best.min()]
    known, counts = np.unique(np.concatenate((best, rest)), return_counts=True)
    at_least = np.cumsum(counts[::-1])[::-1]
    ranks = np.minimum(at_least, len(best)) + step * np.maximum(at_least - len(best), 0)
    # Past either end the rank still moves with the score, so that such items do not tie.
    spread = known[-1] - known[0] or 1.0
    above = np.maximum(scores - known[-1], 0) / spread
    below = np.maximum(known[0] - scores, 0) / spread
    return np.asarray(np.interp(scores, known, ranks) * (1 + below) / (1 + above))
