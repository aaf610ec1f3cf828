"""SASRec (Kang and McAuley, 2018): a causal transformer over the latest items."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from nextpick.data.arrays import Bools, Floats, Rows
from nextpick.data.features import TokenFeatures
from nextpick.data.ids import UNKNOWN
from nextpick.kernels.histories import GAP_EDGES
from nextpick.recall.context import Batch
from nextpick.recall.onnx import OnnxGraph
from nextpick.recall.vectors import VectorPath

GAP_BUCKETS = len(GAP_EDGES) + 1
UNKNOWN_GAP = 0
POSITION_BATCH_SIZE = 400
"""More would not fit in the processor's cache."""


class Sasrec(VectorPath):
    @cached_property
    def _encoder(self) -> OnnxGraph:
        return OnnxGraph(self.folder / "encoder.onnx")

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        return self.arrays["item_ids"][learned] + self.pool_attributes(features)

    def are_searchable(self, features: TokenFeatures, learned: Rows) -> Bools:
        """A new item can be read in a history, but only a learned one is predicted."""
        return np.asarray(learned != UNKNOWN)

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        """Histories of one length are encoded together, so the graph needs no padding."""
        window, gap_vectors = int(self.arrays["window"][0]), self.arrays["gaps"]
        items, gaps = batch.last_items_and_gaps(window)
        by_length: defaultdict[int, list[int]] = defaultdict(list)
        for at in np.flatnonzero(batch.has_known_items).tolist():
            by_length[min(batch.lengths[at], window)].append(at)
        inputs = self.take_rows("vectors", items)
        inputs += gap_vectors.take(gaps, axis=0)
        queries = np.zeros((len(batch), gap_vectors.shape[1]), np.float32)
        for length, places in by_length.items():
            step = max(POSITION_BATCH_SIZE // length, 1)
            for some in (places[start : start + step] for start in range(0, len(places), step)):
                queries[some] = self._encoder(inputs[some, -length:])
        return queries, batch.has_known_items
