"""Searching a FAISS index through the gate."""

from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from nextpick.answering.gate import Gate
from nextpick.data.arrays import Floats, Rows


class VectorIndex:
    """An inner-product index whose IDs are item rows: exact, or IVF with its `nprobe` stored."""

    def __init__(self, index: Any) -> None:
        self._index = index
        self._is_ivf = isinstance(index, faiss.IndexIVF)

    @classmethod
    def open(cls, path: Path) -> Self:
        # One search is too small to share out, and idle OpenMP threads spin on others' cores.
        faiss.omp_set_num_threads(1)
        return cls(faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY))

    def search(self, query: Floats, gate: Gate, count: int) -> tuple[Rows, Floats]:
        """The nearest allowed items. A short result is padded with the row -1."""
        if gate.for_faiss is None:
            allowed = faiss.IDSelectorBitmap(gate.bitmap)
            gate.for_faiss = allowed, faiss.SearchParameters(sel=allowed)
        allowed, parameters = gate.for_faiss
        if not self._is_ivf:
            return self._search(query, count, parameters)
        probes = self._index.nprobe
        while True:
            parameters = faiss.SearchParametersIVF(sel=allowed, nprobe=probes)
            rows, scores = self._search(query, count, parameters)
            # The gate can empty the nearest lists, and faiss does not look further by itself.
            if rows[-1] >= 0 or probes >= self._index.nlist:
                return rows, scores
            probes *= 4

    def _search(self, query: Floats, count: int, parameters: Any) -> tuple[Rows, Floats]:
        scores, rows = self._index.search(query[None], count, params=parameters)
        return rows[0].astype(np.int32), scores[0]
