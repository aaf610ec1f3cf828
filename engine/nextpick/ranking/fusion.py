"""Reciprocal rank fusion (Cormack et al., 2009), with a weight for each path."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from nextpick.data.arrays import Array, Ints, Rows
from nextpick.kernels import EMPTY
from nextpick.kernels.sparse import reciprocal_rank_fusion
from nextpick.kernels.topk import top_k

MIN_FUSION_WEIGHT = 0.002
"""The lowest weight of a path that takes part in a fusion. The highest is 1."""

MAX_CACHED_COLUMNS = 2000
"""The rank scores of wider inputs are not cached, so that the cache stays small."""


class FusedCandidates(NamedTuple):
    """The merged candidates of several paths. The arrays are [requests, items], padded by EMPTY."""

    rows: Rows
    scores: Array
    path_bits: Ints
    """Bit `i` is set if the path `path_names[i]` found the item."""
    path_names: tuple[str, ...]

    def top_k(self, tie_breakers: Ints, count: int) -> "FusedCandidates":
        """Keep each request's `count` best items, best first, and pad shorter lists."""
        rows, scores, positions = top_k(self.rows, self.scores, tie_breakers, count)
        requests = np.arange(len(rows))[:, None]
        return FusedCandidates(rows, scores, self.path_bits[requests, positions], self.path_names)


class Fusion(BaseModel, frozen=True):
    """Merges the ranked lists of several paths into one.

    An item's score is the sum of `weight / (c + rank)` over the paths that found it.
    """

    weights: dict[str, float]
    c: float = 60.0

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """The paths with a weight above 0, the heaviest first."""
        names = [name for name, weight in self.weights.items() if weight > 0]
        return tuple(sorted(names, key=lambda name: (-self.weights[name], name)))

    def restrict_to(self, names: Iterable[str]) -> "Fusion":
        """Return a fusion of exactly these paths, even those that tuning gave no weight."""
        weights = {name: max(self.weights.get(name, 0), MIN_FUSION_WEIGHT) for name in names}
        return Fusion(weights=weights, c=self.c)

    def fuse(
        self,
        rows_by_path: Mapping[str, Rows],
        request_count: int,
        tie_breakers: Ints,
        count: int,
        path_names: tuple[str, ...] | None = None,
    ) -> FusedCandidates:
        """Merge the paths' lists, each [requests, items], and keep the best `count` items.

        The last argument gives the order of the result's `path_bits`. By default it is `paths`.
        """
        path_names = path_names or self.paths
        present_paths = [path for path in self.paths if path in rows_by_path]
        layout = tuple(
            (self.weights[path], rows_by_path[path].shape[1], path_names.index(path))
            for path in present_paths
        )
        lists = [rows_by_path[path] for path in present_paths]
        # A column of padding gives the kernel an array to read even if no path is present.
        lists.append(np.full((request_count, 1), EMPTY, np.int32))
        joined = np.concatenate(lists, axis=1)
        if joined.shape[1] <= MAX_CACHED_COLUMNS:
            column_scores, column_bits = _cached_column_scores_and_bits(layout, self.c)
        else:
            column_scores, column_bits = _column_scores_and_bits(layout, self.c)
        rows, scores, path_bits = reciprocal_rank_fusion(joined, column_scores, column_bits)
        return FusedCandidates(rows, scores, path_bits, path_names).top_k(tie_breakers, count)


def _column_scores_and_bits(
    layout: tuple[tuple[float, int, int], ...], c: float
) -> tuple[Array, Ints]:
    """Compute the score and the path bit that each column of the joined lists gives its item.

    `layout` has each list's weight, length and bit number. The last column is the padding.
    """
    scores = [weight / (c + np.arange(1, length + 1)) for weight, length, _ in layout]
    bits = [np.full(length, 1 << bit) for _, length, bit in layout]
    return np.concatenate([*scores, [0.0]]), np.concatenate([*bits, [0]])


_cached_column_scores_and_bits = lru_cache(maxsize=256)(_column_scores_and_bits)
