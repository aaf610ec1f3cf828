"""SASRec (Kang and McAuley, 2018): a causal transformer over the latest items."""

from functools import cached_property

import numpy as np

from nextpick.answering.history import History
from nextpick.answering.kernels import compiled
from nextpick.data.arrays import Bools, Floats, Ints, Rows
from nextpick.data.events import NO_TIME, SECOND
from nextpick.data.features import Features
from nextpick.data.ids import UNKNOWN
from nextpick.paths.graphs import Graph
from nextpick.paths.vectors import VectorPath

GAP_EDGES = np.array([0, *(SECOND * 4**power for power in range(12))])
GAP_BUCKETS = len(GAP_EDGES) + 1
UNKNOWN_GAP = 0


@compiled
def gap_buckets(times: Ints) -> Ints:
    """How long before each event the previous one was, on a log scale up to seven weeks."""
    buckets = np.zeros(len(times), np.int64)
    for at in range(1, len(times)):
        if times[at] != NO_TIME and times[at - 1] != NO_TIME:
            for edge in GAP_EDGES:
                buckets[at] += times[at] - times[at - 1] >= edge
    return buckets


class Sasrec(VectorPath):
    @cached_property
    def _encoder(self) -> Graph:
        return Graph(self.folder / "encoder.onnx")

    def embed(self, features: Features, learned: Rows) -> Floats:
        return self.arrays["item_ids"][learned] + self.pooled_attributes(features)

    def searchable(self, features: Features, learned: Rows) -> Bools:
        """A new item can be read in a history, but only a learned one is predicted."""
        return np.asarray(learned != UNKNOWN)

    def encode(self, history: History) -> Floats | None:
        if not history.has_known_items:
            return None
        window = int(self.arrays["window"][0])
        items = history.items[-window:]
        gaps = gap_buckets(history.times[-window - 1 :])[-window:]
        inputs = self.take("vectors", items) + self.arrays["gaps"].take(gaps, axis=0)
        return self._encoder(inputs).ravel()
