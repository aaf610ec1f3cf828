"""Reciprocal rank fusion (Cormack et al., 2009), with a weight for each path."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from nextpick.data.arrays import Array, Ints, Rows
from nextpick.kernels.sparse import reciprocal_rank_fusion
from nextpick.kernels.topk import top_k

MIN_FUSION_WEIGHT = 0.002
"""The least weight of a path that takes part. The greatest is 1."""


MAX_CACHED_COLUMNS = 2000


class FusedCandidates(NamedTuple):
    """[requests, items]. Bit `i` of an item's `sources` says that the path `names[i]` found it."""

    rows: Rows
    scores: Array
    path_bits: Ints
    path_names: tuple[str, ...]

    def top_k(self, ties: Ints, count: int) -> "FusedCandidates":
        """Best first, and padded to `count`."""
        rows, scores, places = top_k(self.rows, self.scores, ties, count)
        return FusedCandidates(
            rows, scores, self.path_bits[np.arange(len(rows))[:, None], places], self.path_names
        )


class Fusion(BaseModel, frozen=True):
    """An item's score is the sum of `weight / (c + rank)` over the paths that found it."""

    weights: dict[str, float]
    c: float = 60.0

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """Those with any weight, the heaviest first."""
        taking_part = [name for name, weight in self.weights.items() if weight > 0]
        return tuple(sorted(taking_part, key=lambda name: (-self.weights[name], name)))

    def restrict_to(self, names: Iterable[str]) -> "Fusion":
        """A path that is asked for takes part even if tuning gave it no weight."""
        weights = {name: max(self.weights.get(name, 0), MIN_FUSION_WEIGHT) for name in names}
        return Fusion(weights=weights, c=self.c)

    def fuse(
        self,
        found: Mapping[str, Rows],
        requests: int,
        ties: Ints,
        count: int,
        names: tuple[str, ...] | None = None,
    ) -> FusedCandidates:
        names = names or self.paths
        taking_part = [name for name in self.paths if name in found]
        layout = tuple((self.weights[n], found[n].shape[1], names.index(n)) for n in taking_part)
        lists = [*(found[name] for name in taking_part), np.full((requests, 1), -1, np.int32)]
        joined = np.concatenate(lists, axis=1)
        columns = _usual_columns if joined.shape[1] <= MAX_CACHED_COLUMNS else _columns
        merged = reciprocal_rank_fusion(joined, *columns(layout, self.c))
        return FusedCandidates(*merged, names).top_k(ties, count)


def _columns(layout: tuple[tuple[float, int, int], ...], c: float) -> tuple[Array, Ints]:
    """The worth and the bit of each place in lists of these weights, lengths and bits."""
    worths = [weight / (c + np.arange(1, size + 1)) for weight, size, _ in layout]
    bits = [np.full(size, 1 << bit) for _, size, bit in layout]
    return np.concatenate([*worths, [0.0]]), np.concatenate([*bits, [0]])


_usual_columns = lru_cache(256)(_columns)
