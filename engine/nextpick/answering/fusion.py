"""Reciprocal rank fusion (Cormack et al., 2009), with a weight for each path."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from nextpick.answering.kernels import reciprocal_rank_fusion
from nextpick.data.arrays import Ints, Rows

WEIGHT_FLOOR = 0.02
"""The least weight of a path that takes part. The greatest is 1."""


class Fused(NamedTuple):
    """Best first, with the paths that found each item."""

    rows: Rows
    scores: list[float]
    paths: list[list[str]]


class Fusion(BaseModel, frozen=True):
    """An item's score is the sum of `weight / (c + rank)` over the paths that found it."""

    weights: dict[str, float]
    c: float = 60.0

    @property
    def paths(self) -> list[str]:
        """The paths that take part unless a request names others."""
        return [name for name, weight in self.weights.items() if weight > 0]

    def fuse(self, found: Mapping[str, Rows], ties: Ints, count: int) -> Fused:
        if not found:
            return Fused(np.empty(0, np.int32), [], [])
        names = sorted(found, key=lambda name: (-self.weights[name], name))
        rows, scores, sources = reciprocal_rank_fusion(
            np.concatenate([found[name] for name in names]),
            np.array([len(found[name]) for name in names]),
            np.array([max(self.weights[name], WEIGHT_FLOOR) for name in names]),
            self.c,
            ties,
            count,
        )
        paths = [
            [name for bit, name in enumerate(names) if mask >> bit & 1] for mask in sources.tolist()
        ]
        return Fused(rows, scores.tolist(), paths)

    def fallback_score(self, depth: int, rank: int) -> float:
        """Falls with the rank, and lies below any score of lists that are `depth` long."""
        return WEIGHT_FLOOR / (self.c + depth + rank)
