"""Searching for the reciprocal rank fusion that does best on the validation cases.

An item's fused score is the sum, over the paths that list it, of `weight / (c + rank)`. The search
chooses each path's weight and the constant `c`. It maximises the *gain*: the mean NDCG@K, with a
little added for targets just past rank K.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows, lengths_to_offsets
from nextpick.kernels import compiled
from nextpick.ranking.fusion import MIN_FUSION_WEIGHT, Fusion
from nextpick_training.common.metrics import K, rank_discounts
from nextpick_training.common.splits import HeldOutCase, case_weights

RRF_CONSTANTS = (2.0, 5.0, 10.0, 25.0, 60.0)
WEIGHT_GRID = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
WEIGHT_SEARCH_ROUNDS = 2
MIN_RELATIVE_GAIN = 0.01
"""A search over this many settings finds about such an improvement by chance."""

TAIL_DEPTH = 30
TAIL_WEIGHT = 0.5
"""Ranks from K to TAIL_DEPTH count for this much, which steadies the choice with few cases."""

NOT_LISTED = np.inf
"""The rank of a candidate in a path that does not list it."""

ListsByPath = Mapping[str, Rows]
"""One case's ranked items from each recall path, without padding."""


def tune_fusion(
    lists: Sequence[ListsByPath], cases: list[HeldOutCase], optional: Collection[str]
) -> Fusion:
    """Return the fusion with the highest gain. `lists` has an entry for each case.

    The search starts from the best path all but alone and, for each `c`, improves one weight at a
    time. Only an `optional` path can end with a weight of zero.
    """
    table = RankTable(lists, cases)
    min_weights = np.array(
        [0 if name in optional else MIN_FUSION_WEIGHT for name in table.paths], np.float32
    )

    # Each path is scored wholly alone. Otherwise one that finds nothing would get the credit for
    # the others' lists, and with it the weight of 1 by which all least weights are set.
    solo_weights = np.eye(len(min_weights), dtype=np.float32)
    best_c = min(RRF_CONSTANTS)
    reciprocals = table.reciprocal_ranks(best_c)
    solo_gains = np.array([table.gain(reciprocals, weights) for weights in solo_weights])
    best_path, *other_paths = np.argsort(-solo_gains, kind="stable").tolist()

    # With their least weights and the least `c`, the others cannot move that path's first items.
    initial_weights = np.maximum(solo_weights[best_path], min_weights)
    best_weights = initial_weights
    gain_to_beat = (1 + MIN_RELATIVE_GAIN) * table.gain(reciprocals, initial_weights)
    for c in RRF_CONSTANTS:
        reciprocals = table.reciprocal_ranks(c)
        gain, weights = _coordinate_ascent(table, reciprocals, initial_weights, other_paths)
        if gain > gain_to_beat:
            gain_to_beat = gain
            best_weights = weights
            best_c = c

    droppable = [path for path in other_paths if table.paths[path] in optional]
    best_weights = _prune_paths(table, table.reciprocal_ranks(best_c), best_weights, droppable)
    rounded = [round(weight, 4) for weight in best_weights.tolist()]
    return Fusion(weights=dict(zip(table.paths, rounded, strict=True)), c=best_c)


class RankTable:
    """Every candidate's rank in every path, laid out so that a fusion's gain is quick to compute.

    The table is [candidates, paths]. Each case has a run of rows, with its targets first. Cases in
    which no path found a target are left out, since no weights can help them.
    """

    def __init__(self, lists: Sequence[ListsByPath], cases: list[HeldOutCase]) -> None:
        self.paths = list(lists[0])
        case_tables = []
        hit_counts = []
        kept_cases = []
        for index, (case_lists, case) in enumerate(zip(lists, cases, strict=True)):
            ranks, hit_count = self._rank_candidates(case_lists, case)
            if hit_count:
                case_tables.append(ranks)
                hit_counts.append(hit_count)
                kept_cases.append(index)

        no_rows = np.empty((0, len(self.paths)), np.float32)
        self._ranks = np.concatenate([no_rows, *case_tables])
        self._offsets = lengths_to_offsets([len(ranks) for ranks in case_tables])
        self._hit_counts = np.array(hit_counts, np.int64)

        ideal_lengths = np.array([min(len(case.targets), K) for case in cases])
        ideal_dcg = np.cumsum(rank_discounts(K))[ideal_lengths - 1]
        self._case_scales = (case_weights(cases) / ideal_dcg)[kept_cases]
        tail_weights = np.where(np.arange(TAIL_DEPTH) < K, 1, TAIL_WEIGHT)
        self._rank_gains = rank_discounts(TAIL_DEPTH) * tail_weights

    def reciprocal_ranks(self, c: float) -> Array:
        """Return [candidates, paths]: 1 / (c + rank), or 0 where the path does not list it."""
        return np.asarray(1 / (np.float32(c) + self._ranks))

    def gain(self, reciprocals: Array, weights: Array) -> float:
        """Return the gain of fusing these reciprocal ranks with these weights, [paths]."""
        scores = reciprocals @ weights
        return _total_gain(
            scores, self._offsets, self._hit_counts, self._case_scales, self._rank_gains
        )

    def _rank_candidates(self, lists: ListsByPath, case: HeldOutCase) -> tuple[Array, int]:
        """Return one case's rows of the table, and how many of them are targets."""
        candidates = np.unique(np.concatenate(list(lists.values())))
        ranks = np.full((len(candidates), len(self.paths)), NOT_LISTED, np.float32)
        for column, name in enumerate(self.paths):
            ranked = lists[name]
            ranks[candidates.searchsorted(ranked), column] = np.arange(1, len(ranked) + 1)
        is_target = np.isin(candidates, case.targets)
        targets_first = np.concatenate((ranks[is_target], ranks[~is_target]))
        return targets_first, int(is_target.sum())


def _coordinate_ascent(
    table: RankTable, reciprocals: Array, initial_weights: Array, paths: list[int]
) -> tuple[float, Array]:
    """Try each weight for each of `paths` in turn, and return the best gain and its weights."""
    best_weights = initial_weights
    best_gain = table.gain(reciprocals, best_weights)
    for _ in range(WEIGHT_SEARCH_ROUNDS):
        for path in paths:
            for weight in (initial_weights[path], *WEIGHT_GRID):
                if weight == best_weights[path]:
                    continue
                weights = _with_weight(best_weights, path, weight)
                gain = table.gain(reciprocals, weights)
                if gain > best_gain:
                    best_gain = gain
                    best_weights = weights
    return best_gain, best_weights


def _prune_paths(
    table: RankTable, reciprocals: Array, weights: Array, droppable: list[int]
) -> Array:
    """Set to zero the weights of the paths that add no more than chance would.

    Each path costs time in every request. `droppable` is best first, so the worst is tried first.
    """
    required_gain = table.gain(reciprocals, weights) / (1 + MIN_RELATIVE_GAIN)
    for path in reversed(droppable):
        without_path = _with_weight(weights, path, weight=0)
        if table.gain(reciprocals, without_path) >= required_gain:
            weights = without_path
    return weights


def _with_weight(weights: Array, path: int, weight: float) -> Array:
    changed = weights.copy()
    changed[path] = weight
    return changed


@compiled
def _total_gain(
    scores: Array, offsets: Ints, hit_counts: Ints, case_scales: Array, rank_gains: Array
) -> float:
    """Add up the gain at each target's rank, which is found by counting rather than sorting.

    Case `c` has the scores `offsets[c]:offsets[c + 1]`. The first `hit_counts[c]` are its targets'.
    """
    total = 0.0
    for case in range(len(hit_counts)):
        case_scores = scores[offsets[case] : offsets[case + 1]]
        for target_score in case_scores[: hit_counts[case]]:
            higher = 0
            higher_or_tied = 0
            for score in case_scores:
                higher_or_tied += score >= target_score
                higher += score > target_score
            # A hash orders equal scores, so a tied target gets the mean gain of the tied ranks.
            if target_score > 0 and higher < len(rank_gains):
                tied_gains = rank_gains[higher:higher_or_tied].sum()
                total += case_scales[case] * tied_gains / (higher_or_tied - higher)
    return total
