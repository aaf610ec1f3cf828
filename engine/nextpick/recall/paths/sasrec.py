"""SASRec (Kang and McAuley, 2018): a causal transformer over the latest items."""

from collections import defaultdict
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from nextpick.config.rules import ConfigSection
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
"""The most history positions that are encoded in one call. More would not fit in the CPU cache."""


class SasrecSettings(ConfigSection):
    """The `[sasrec]` section, for the transformer over a user's latest items."""

    dimensions: Annotated[int, Field(gt=0, multiple_of=4)] = 64
    layers: PositiveInt = 2
    window: Annotated[int, Field(ge=2, le=1000)] = 50
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None


class Sasrec(VectorPath):
    """Predicts the next item from the latest items and the time gaps between them."""

    name = "sasrec"
    description = "Reads the history as a sequence"
    settings_type = SasrecSettings

    @cached_property
    def _encoder(self) -> OnnxGraph:
        return OnnxGraph(self.folder / "encoder.onnx")

    def embed(self, features: TokenFeatures, learned: Rows) -> Floats:
        return self.arrays["item_ids"][learned] + self.pool_attributes(features)

    def are_searchable(self, features: TokenFeatures, learned: Rows) -> Bools:
        """Mark only the learned items. A new item can be read in a history, but not predicted."""
        return np.asarray(learned != UNKNOWN)

    def encode(self, batch: Batch) -> tuple[Floats, Bools]:
        """Run the transformer on histories of one length at a time, so that it needs no padding."""
        window = int(self.arrays["window"][0])
        gap_embeddings = self.arrays["gaps"]
        items, gaps = batch.last_items_and_gaps(window)
        inputs = self.take_rows("vectors", items)  # [requests, window, dimensions]
        inputs += gap_embeddings.take(gaps, axis=0)

        requests_by_length: defaultdict[int, list[int]] = defaultdict(list)
        for request in np.flatnonzero(batch.has_known_items).tolist():
            length = min(batch.lengths[request], window)
            requests_by_length[length].append(request)

        queries = np.zeros((len(batch), gap_embeddings.shape[1]), np.float32)
        for length, requests in requests_by_length.items():
            step = max(POSITION_BATCH_SIZE // length, 1)
            for start in range(0, len(requests), step):
                chunk = requests[start : start + step]
                queries[chunk] = self._encoder(inputs[chunk, -length:])
        return queries, batch.has_known_items
