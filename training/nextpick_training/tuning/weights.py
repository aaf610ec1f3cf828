"""The fusion weights and `c` that give the best validation NDCG."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nextpick.answering.fusion import MIN_FUSION_WEIGHT, Fusion
from nextpick.data.arrays import Array, Ints, Rows, lengths_to_offsets
from nextpick.kernels import compiled
from nextpick_training.evaluation.metrics import K, rank_discounts
from nextpick_training.evaluation.splits import HeldOutCase, case_weights

RRF_CONSTANTS = (2.0, 5.0, 10.0, 25.0, 60.0)
WEIGHT_GRID = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
WEIGHT_SEARCH_ROUNDS = 2
MIN_RELATIVE_GAIN = 0.01
"""A search over this many settings finds about such a gain by chance."""

NOT_FOUND = np.inf
TAIL_DEPTH, TAIL_WEIGHT = 30, 0.5
"""Ranks just past K count for a little, which steadies the choice when there are few cases."""


@compiled
def _total_gain(scores: Array, offsets: Ints, targets: Ints, worths: Array, gains: Array) -> float:
    """Case `c` has the candidates `offsets[c]:offsets[c + 1]`; the first `targets[c]` are hits."""
    total = 0.0
    for case in range(len(targets)):
        rivals = scores[offsets[case] : offsets[case + 1]]
        for score in rivals[: targets[case]]:
            at_least, above = 0, 0
            for rival in rivals:
                at_least += rival >= score
                above += rival > score
            # A hash orders equal scores, so a tied target gets the mean of the tied ranks.
            if score > 0 and above < len(gains):
                total += worths[case] * gains[above:at_least].sum() / (at_least - above)
    return total


class RankTable:
    """Every candidate's rank in every path, for the cases in which some path found a target."""

    def __init__(self, found: Sequence[Mapping[str, Rows]], cases: list[HeldOutCase]) -> None:
        self.paths = list(found[0])
        tables, targets = zip(*map(self._ranks, found, cases), strict=True)
        useful = np.flatnonzero(targets)
        self._table = np.concatenate([tables[0][:0], *(tables[case] for case in useful)])
        self._offsets = lengths_to_offsets([len(tables[case]) for case in useful])
        self._targets = np.array(targets, np.int64)[useful]
        ideal = np.cumsum(rank_discounts(K))[[min(len(case.targets), K) - 1 for case in cases]]
        self._worths = (case_weights(cases) / ideal)[useful]
        self._gains = rank_discounts(TAIL_DEPTH) * np.where(
            np.arange(TAIL_DEPTH) < K, 1, TAIL_WEIGHT
        )

    def _ranks(self, found: Mapping[str, Rows], case: HeldOutCase) -> tuple[Array, int]:
        items = np.unique(np.concatenate(list(found.values())))
        ranks = np.full((len(items), len(self.paths)), NOT_FOUND, np.float32)
        for column, name in enumerate(self.paths):
            ranks[items.searchsorted(found[name]), column] = np.arange(1, len(found[name]) + 1)
        wanted = np.isin(items, case.targets)
        return np.concatenate((ranks[wanted], ranks[~wanted])), int(wanted.sum())

    def reciprocal_ranks(self, c: float) -> Array:
        return np.asarray(1 / (np.float32(c) + self._table))

    def gain(self, reciprocals: Array, weights: Array) -> float:
        scores = reciprocals @ weights
        return _total_gain(scores, self._offsets, self._targets, self._worths, self._gains)


def tune_fusion(
    found: Sequence[Mapping[str, Rows]], cases: list[HeldOutCase], optional: Collection[str]
) -> Fusion:
    """Start from the best path all but alone and, for each `c`, improve one weight at a time."""
    table = RankTable(found, cases)
    least = np.array(
        [0 if name in optional else MIN_FUSION_WEIGHT for name in table.paths], np.float32
    )
    # With the least `c` and weights, the other paths cannot move the leader's first items.
    starts, c = np.maximum(np.eye(len(least), dtype=np.float32), least), min(RRF_CONSTANTS)
    alone = np.array([table.gain(table.reciprocal_ranks(c), weights) for weights in starts])
    leader, *others = np.argsort(-alone, kind="stable").tolist()
    best, weights = (1 + MIN_RELATIVE_GAIN) * alone[leader], starts[leader]
    for constant in RRF_CONSTANTS:
        gain, climbed = _climb(table, table.reciprocal_ranks(constant), starts[leader], others)
        if gain > best:
            best, weights, c = gain, climbed, constant
    weights = _pruned(
        table, table.reciprocal_ranks(c), weights, [p for p in others if not least[p]]
    )
    rounded = [round(weight, 4) for weight in weights.tolist()]
    return Fusion(weights=dict(zip(table.paths, rounded, strict=True)), c=c)


def _pruned(table: RankTable, reciprocals: Array, weights: Array, optional: list[int]) -> Array:
    """Each path costs every request, so one that adds no more than chance would is left out."""
    enough = table.gain(reciprocals, weights) / (1 + MIN_RELATIVE_GAIN)
    for path in reversed(optional):
        trial = weights.copy()
        trial[path] = 0
        if table.gain(reciprocals, trial) >= enough:
            weights = trial
    return weights


def _climb(
    table: RankTable, reciprocals: Array, start: Array, paths: list[int]
) -> tuple[float, Array]:
    best, weights = table.gain(reciprocals, start), start
    for path in paths * WEIGHT_SEARCH_ROUNDS:
        for weight in (start[path], *WEIGHT_GRID):
            trial = weights.copy()
            trial[path] = weight
            if weight != weights[path] and (gain := table.gain(reciprocals, trial)) > best:
                best, weights = gain, trial
    return best, weights
