"""Reciprocal rank fusion (Cormack et al., 2009), with a weight for each path."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from nextpick.answering.kernels import reciprocal_rank_fusion
from nextpick.data.arrays import NO_ROWS, Array, Ints, Rows

WEIGHT_FLOOR = 0.002
"""The least weight of a path that takes part. The greatest is 1."""

FALLBACK_C = 10


class Fused(NamedTuple):
    """Best first. Bit `i` of an item's `sources` says that the path `names[i]` found it."""

    rows: Rows
    scores: Array
    sources: Ints
    names: list[str]

    def paths(self) -> list[list[str]]:
        names = list(enumerate(self.names))
        return [[name for bit, name in names if mask >> bit & 1] for mask in self.sources.tolist()]


class Fusion(BaseModel, frozen=True):
    """An item's score is the sum of `weight / (c + rank)` over the paths that found it."""

    weights: dict[str, float]
    c: float = 60.0

    @cached_property
    def paths(self) -> list[str]:
        """Those with any weight, the heaviest first."""
        taking_part = [name for name, weight in self.weights.items() if weight > 0]
        return sorted(taking_part, key=lambda name: (-self.weights[name], name))

    def of_only(self, names: Iterable[str]) -> "Fusion":
        """A path that is asked for takes part even if tuning gave it no weight."""
        weights = {name: max(self.weights.get(name, 0), WEIGHT_FLOOR) for name in names}
        return Fusion(weights=weights, c=self.c)

    def fuse(self, found: Mapping[str, Rows], ties: Ints, count: int) -> Fused:
        lists = [found.get(name, NO_ROWS) for name in self.paths] or [NO_ROWS]
        merged = reciprocal_rank_fusion(
            np.concatenate(lists),
            np.array([len(rows) for rows in lists]),
            np.array([self.weights[name] for name in self.paths] or [0.0]),
            self.c,
            ties,
            count,
        )
        return Fused(*merged, self.paths)


def as_fallback(name: str, rows: Rows, below: float) -> Fused:
    """Scores that fall with the rank."""
    scores = below * FALLBACK_C / (2 * (FALLBACK_C + np.arange(len(rows))))
    return Fused(rows, scores, np.ones(len(rows), np.int64), [name])
