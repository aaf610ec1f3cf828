"""The user's own items, by how often and how lately they came back to them."""

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.kernels import best_sums, look_up, sum_visits
from nextpick.data.arrays import Array, Rows
from nextpick.data.events import DAY
from nextpick.paths.base import NO_CANDIDATES, Candidates, RecallPath
from nextpick.paths.neighbours import NO_PRIOR


class Repeat(RecallPath):
    """A visit is a run of events at one time; without times, each event is one."""

    needs_events = False
    extra_signals = ("met", "log_visits", "share_of_visits", "log_visits_since", "log_days_since")

    def recall(self, history: History, gate: Gate, count: int) -> Candidates:
        if not history.has_known_items:
            return NO_CANDIDATES
        half_life, decay = self.options["half_life_days"] * DAY, self.options["decay"]
        weights = NO_PRIOR if history.weights is None else history.weights
        events = history.items, history.times, weights
        table, sums = sum_visits(*events, half_life, decay, len(self.ties))

        def signals(rows: Rows) -> list[Array]:
            score, visits, share, since, waited = (look_up(table, s, NO_PRIOR, rows) for s in sums)
            return [
                np.log1p(score),
                visits > 0,
                np.log1p(visits),
                share,
                np.log1p(since),
                np.log1p(waited / DAY),
            ]

        rows, scores = best_sums(
            table, sums[0], self.arrays["prior"], gate.bitmap, self.ties, count
        )
        return Candidates(rows, np.log1p(scores), signals)
