"""Time-decayed counts: the last fallback. It ranks the whole catalogue."""

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.features import TokenFeatures
from nextpick.kernels.histories import candidate_and_history_stats
from nextpick.kernels.topk import first_allowed
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import Batch

DECAYED, ALL_TIME, AS_LAST, LATE, STAGE = range(5)
"""The rows of `counts`. The last three tell what comes late in histories, even without times."""

DECAY = 0.8


class Popular(RecallPath):
    needs_events = False
    extra_signals = ("all_time", "as_last", "late", "stage", "usual", "from_usual", "from_stage")

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        """The last row of `figures` is that of any item newer than the version."""
        counts = np.zeros((len(self.arrays["counts"]), len(self.tie_breakers) + 1))
        counts[:, : self.arrays["counts"].shape[1]] = self.arrays["counts"]
        figures = np.log1p(counts)
        figures[STAGE] = (counts[STAGE] + 1) / (counts[ALL_TIME] + 2)
        return {
            "order": np.lexsort((self.tie_breakers, -counts[DECAYED, :-1])).astype(np.int32),
            "figures": np.ascontiguousarray(figures.T, np.float32),
        }

    def recall(self, batch: Batch, count: int) -> Candidates:
        figures = self.arrays["figures"]

        def signals(rows: Rows) -> list[Array]:
            own, usual = candidate_and_history_stats(figures, *batch.recent_items(DECAY)[:2], rows)
            gaps = (np.abs(own[kind] - usual[kind]) for kind in (ALL_TIME, STAGE))
            return [*own, usual[ALL_TIME], *gaps]

        rows = first_allowed(self.arrays["order"], batch.bitmaps, count)
        if len(self.tie_breakers) > self.indexed_item_count and rows.min() < 0:
            later = self.indexed_item_count + np.argsort(
                self.tie_breakers[self.indexed_item_count :]
            ).astype(np.int32)
            rows = first_allowed(np.append(self.arrays["order"], later), batch.bitmaps, count)
        return Candidates(rows, figures[np.minimum(rows, len(figures) - 1), DECAYED], signals)
