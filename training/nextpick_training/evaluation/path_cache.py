"""Caches what recall paths find, so that several pipelines can be scored on one search."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import Batch, RecallContext
from nextpick.recommender.state import ServingState


class _CachedRecall(NamedTuple):
    batch: Batch
    candidate_count: int
    candidates: Candidates


class CachedPath:
    """Wraps a recall path so that it searches only once for the same batch of requests."""

    def __init__(self, path: RecallPath) -> None:
        self._path = path
        self._cache: list[_CachedRecall] = []

    def recall(self, batch: Batch, count: int) -> Candidates:
        """Return the candidates of an earlier, equal call, or else ask the path."""
        for cached in self._cache:
            if count == cached.candidate_count and _is_same_batch(batch, cached.batch):
                return cached.candidates
        candidates = self._path.recall(batch, count)
        self._cache.append(_CachedRecall(batch, count, candidates))
        return candidates


def with_cached_paths(state: ServingState) -> ServingState:
    """Return a copy of the state whose recall paths cache their results.

    Nothing is evicted, and only `recall` is offered, so use it for one batch of plain requests.
    """
    paths = {name: cast(RecallPath, CachedPath(path)) for name, path in state.version.paths.items()}
    return replace(state, version=replace(state.version, paths=paths))


def _is_same_batch(first: Batch, second: Batch) -> bool:
    if len(first) != len(second) or first.bitmaps.tobytes() != second.bitmaps.tobytes():
        return False
    return all(map(_is_same_context, first.contexts, second.contexts))


def _is_same_context(first: RecallContext, second: RecallContext) -> bool:
    """Say whether two contexts come from the same case.

    Identity is not enough, because each request may make a copy with unknown items blanked.
    """
    if first is second:
        return True
    return (
        first.times is second.times
        and first.trend is second.trend
        and np.array_equal(first.items, second.items)
    )
