"""The requests that a path answers in one call. Each call costs more than each request in it."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.data.arrays import Floats, Ints, Rows
from nextpick.kernels.histories import latest_known, tails

MOST_AT_ONCE = 32
MAX_WINDOW = 1000
LEAST_WEIGHT = 0.01
NO_WEIGHTS = np.empty(0, np.float32)


Each = TypeVar("Each")


def in_batches(many: Sequence[Each]) -> Iterator[Sequence[Each]]:
    return (many[start : start + MOST_AT_ONCE] for start in range(0, len(many), MOST_AT_ONCE))


class Latest(NamedTuple):
    """[requests, items], oldest first, after any padding."""

    items: Rows
    recency: Floats
    """What each counts, for its age and its event's weight."""
    totals: Floats  # [requests, 1]

    @property
    def shares(self) -> Floats:
        return np.asarray(self.recency / np.maximum(self.totals, np.float32(1e-30)))


class Batch:
    """The histories lie end to end. Encoding them needs no gates."""

    def __init__(self, histories: Sequence[History], gates: Sequence[Gate] = ()) -> None:
        self.histories, self.gates = histories, gates
        self.bitmaps = np.array([gate.bitmap for gate in gates])
        self.lengths = [len(each.items) for each in histories]
        self.offsets = np.array([0, *accumulate(self.lengths)])
        self.items = np.concatenate([each.items for each in histories])
        self.times = np.concatenate([each.times for each in histories])
        self.weights = _weights_of(histories)
        """Empty if all are 1."""
        self.users = np.array([each.user for each in histories])
        self.known = np.array([each.has_known_items for each in histories])
        self._baskets = np.array([each.is_basket for each in histories])
        self._has_baskets = any(each.is_basket for each in histories)
        self._tails: dict[int, tuple[Rows, Ints]] = {}

    def __len__(self) -> int:
        return len(self.histories)

    def tails(self, width: int) -> tuple[Rows, Ints]:
        """The last items, unknown ones too, and the buckets of their gaps. Padding comes first."""
        if width not in self._tails:
            self._tails[width] = tails(self.offsets, self.items, self.times, width)
        return self._tails[width]

    def latest(self, decay: float, width: int | None = None) -> Latest:
        """The last known items: `width` of them, or as many as count for anything."""
        reach = width or MAX_WINDOW
        if width is None:
            reach = reach if decay == 1 else min(math.ceil(math.log(LEAST_WEIGHT, decay)), reach)
            width = max(min(MAX_WINDOW if self._has_baskets else reach, max(self.lengths)), 1)
        events = self.offsets, self.items, self.weights, self._baskets
        return Latest(*latest_known(*events, float(decay), width, reach))


def _weights_of(histories: Sequence[History]) -> Floats:
    if all(each.weights is None for each in histories):
        return NO_WEIGHTS
    weights = [np.ones(len(h.items)) if h.weights is None else h.weights for h in histories]
    return np.concatenate(weights, dtype=np.float32)
