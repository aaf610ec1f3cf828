"""Time-decayed counts: the last fallback. It ranks the whole catalogue."""

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.data.arrays import Array, Rows
from nextpick.data.features import Features
from nextpick.paths.base import Candidates, RecallPath


class Popular(RecallPath):
    extra_signals = ("all_time",)

    def catalogue_arrays(self, features: Features) -> dict[str, Array]:
        counts = np.zeros((2, len(self.ties)))
        counts[:, : self.arrays["counts"].shape[1]] = self.arrays["counts"]
        return {
            "order": np.lexsort((self.ties, -counts[0])).astype(np.int32),
            "log_counts": np.log1p(counts).astype(np.float32),
        }

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        rows = gate.first(self.arrays["order"], count)
        return Candidates(rows, self.arrays["log_counts"][0].take(rows), self._signals)

    def _signals(self, rows: Rows) -> list[Array]:
        return list(self.arrays["log_counts"].take(rows, axis=1))
