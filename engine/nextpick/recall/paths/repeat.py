"""The user's own items, by how often and how lately they came back to them."""

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.events import DAY
from nextpick.kernels.sparse import look_up_ragged, sum_visits
from nextpick.kernels.topk import top_k_ragged
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import Batch


class Repeat(RecallPath):
    """A visit is a run of events at one time; without times, each event is one."""

    needs_events = False
    extra_signals = ("met", "log_visits", "share_of_visits", "log_visits_since", "log_days_since")

    def recall(self, batch: Batch, count: int) -> Candidates:
        fading = float(self.options["half_life_days"] * DAY), float(self.options["decay"])
        events = batch.offsets, batch.items, batch.times, batch.weights
        starts, items, sums = sum_visits(*events, *fading)

        def signals(rows: Rows) -> list[Array]:
            score, visits, share, since, waited = (
                look_up_ragged(starts, items, each, rows, 0.0) for each in sums
            )
            return [
                np.log1p(score),
                visits > 0,
                np.log1p(visits),
                share,
                np.log1p(since),
                np.log1p(waited / DAY),
            ]

        prior = self.arrays["prior"]
        rows, scores = top_k_ragged(
            starts, items, sums[0], prior, batch.bitmaps, self.tie_breakers, count
        )
        return Candidates(rows, np.log1p(scores), signals)
