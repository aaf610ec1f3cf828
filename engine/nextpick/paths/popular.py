"""Time-decayed counts: the last fallback. It ranks the whole catalogue."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.data.arrays import Floats, Rows
from nextpick.paths.base import Candidates, RecallPath

HALF_LIVES_IN_DAYS = (30.0, 1.0, 7.0, 180.0, 3650.0)


class Popular(RecallPath):
    optional = True
    choices: ClassVar[Mapping[str, Sequence[float]]] = {"half_life_days": HALF_LIVES_IN_DAYS}

    @cached_property
    def _ranking(self) -> tuple[Rows, Floats]:
        place = self.arrays["half_lives"].tolist().index(self.options["half_life_days"])
        counts = np.zeros(len(self.ties), np.float32)
        counts[: self.arrays["counts"].shape[1]] = self.arrays["counts"][place]
        return np.lexsort((self.ties, -counts)).astype(np.int32), counts

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        order, counts = self._ranking
        rows = gate.first(order, count)
        return Candidates(rows, counts[rows])
