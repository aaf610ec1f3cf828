"""Time-decayed counts: the last fallback. It ranks the whole catalogue."""

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import beside_usual
from nextpick.data.arrays import Array, Rows
from nextpick.data.features import Features
from nextpick.paths.base import Candidates, RecallPath
from nextpick.paths.neighbours import latest_known

DECAYED, ALL_TIME, AS_LAST, LATE, STAGE = range(5)
"""The rows of `counts`. The last three tell what comes late in histories, even without times."""

DECAY = 0.8


class Popular(RecallPath):
    needs_events = False
    extra_signals = ("all_time", "as_last", "late", "stage", "usual", "from_usual", "from_stage")

    def catalogue_arrays(self, features: Features) -> dict[str, Array]:
        """The last column of `figures` is that of any item newer than the version."""
        counts = np.zeros((len(self.arrays["counts"]), len(self.ties) + 1))
        counts[:, : self.arrays["counts"].shape[1]] = self.arrays["counts"]
        figures = np.log1p(counts)
        figures[STAGE] = (counts[STAGE] + 1) / (counts[ALL_TIME] + 2)
        return {
            "order": np.lexsort((self.ties, -counts[DECAYED, :-1])).astype(np.int32),
            "figures": figures.astype(np.float32),
        }

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        figures = self.arrays["figures"]

        def signals(rows: Rows) -> list[Array]:
            own, usual = beside_usual(figures, *latest_known(history, DECAY), rows)
            gaps = np.abs(own - usual[:, None])
            return [*own, usual[ALL_TIME], gaps[ALL_TIME], gaps[STAGE]]

        rows = gate.first(self.arrays["order"], count)
        if len(rows) < count and len(self.ties) > self.indexed:
            later = self.indexed + np.argsort(self.ties[self.indexed :]).astype(np.int32)
            rows = np.concatenate((rows, gate.first(later, count - len(rows))))
        return Candidates(rows, figures[DECAYED].take(rows, mode="clip"), signals)
