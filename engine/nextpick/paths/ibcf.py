"""Item-based collaborative filtering: an item's score is its summed similarity to the history."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import sum_neighbours
from nextpick.paths.base import Candidates, RecallPath

MAX_WINDOW = 1000
LEAST_WEIGHT = 0.01


class Ibcf(RecallPath):
    choices: ClassVar[Mapping[str, Sequence[float]]] = {"decay": (1.0, 0.95, 0.85, 0.7, 0.4)}

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        decay = self.options["decay"]
        window = MAX_WINDOW if decay == 1 else math.ceil(math.log(LEAST_WEIGHT, decay))
        table = self.arrays
        rows, scores = sum_neighbours(
            history.items[history.items >= 0][-window:],
            decay,
            table["offsets"],
            table["neighbours"],
            table["similarities"],
            gate.bitmap,
            self.ties,
            count,
        )
        return Candidates(rows, scores)
