"""Letting the many lists that are scored for one batch of cases share each path's search."""

from dataclasses import replace
from typing import cast

import numpy as np

from nextpick.answering.batch import Batch
from nextpick.answering.history import RecallContext
from nextpick.answering.view import ServingState
from nextpick.paths.base import Candidates, RecallPath


class CachedPath:
    """A path that does not search again when it is asked about the same requests."""

    def __init__(self, path: RecallPath) -> None:
        self._path = path
        self._results: list[tuple[Batch, int, Candidates]] = []

    def recall(self, batch: Batch, count: int) -> Candidates:
        for earlier, earlier_count, found in self._results:
            if count == earlier_count and _are_same(batch, earlier):
                return found
        found = self._path.recall(batch, count)
        self._results.append((batch, count, found))
        return found


def with_cached_paths(state: ServingState) -> ServingState:
    """A view for one batch of plain requests. It keeps all that its paths find."""
    paths = {name: cast(RecallPath, CachedPath(path)) for name, path in state.version.paths.items()}
    return replace(state, version=replace(state.version, paths=paths))


def _are_same(one: Batch, other: Batch) -> bool:
    if len(one) != len(other) or one.bitmaps.tobytes() != other.bitmaps.tobytes():
        return False
    return all(map(_is_same, one.contexts, other.contexts))


def _is_same(one: RecallContext, other: RecallContext) -> bool:
    """Whether they are of one case. Each request may have a copy with unknown items blanked."""
    return one is other or (
        one.times is other.times
        and one.trend is other.trend
        and np.array_equal(one.items, other.items)
    )
