"""Searching a FAISS index through the gate."""

from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from nextpick.answering.batch import Batch
from nextpick.answering.gate import Gate
from nextpick.data.arrays import NO_ROWS, Bools, Floats, Rows, stacked
from nextpick.kernels.selecting import shortlists

SPARE = 3
"""An approximate index proposes this many times the items wanted, since its scores are coarse."""

WIDENING = 0.6
"""A filter's share of the items, to minus this power, multiplies the lists that are probed."""


class VectorIndex:
    """An inner-product index whose IDs are item rows: exact, or IVF with its `nprobe` stored."""

    def __init__(self, index: Any, indexed: Bools) -> None:
        """`indexed` marks the rows that it holds."""
        self._index, self._indexed = index, indexed
        self._is_ivf = isinstance(index, faiss.IndexIVF)
        if not self._is_ivf:
            self._rows = faiss.vector_to_array(index.id_map).astype(np.int32)
            self._vectors = np.zeros((0, index.d), np.float32)
            if index.ntotal:
                stored = faiss.downcast_index(index.index).get_xb()
                flat = faiss.rev_swig_ptr(stored, index.ntotal * index.d)
                self._vectors = flat.reshape(-1, index.d)

    @classmethod
    def open(cls, path: Path, indexed: Bools) -> Self:
        # One search is too small to share out, and idle OpenMP threads spin on others' cores.
        faiss.omp_set_num_threads(1)
        flags = faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY
        return cls(faiss.read_index(str(path), flags), indexed)

    def search(self, queries: Floats, wanted: Bools, batch: Batch, count: int) -> Rows:
        """For each wanted query, allowed items among which are its `count` nearest, in no order."""
        if not self._is_ivf:
            # FAISS's own `search` takes one selector for all queries, and spends most on its heap.
            return shortlists(self._rows, queries @ self._vectors.T, batch.bitmaps, count)
        each = zip(queries, batch.gates, wanted, strict=True)
        return stacked(
            [self._probe(query, gate, count) if w else NO_ROWS for query, gate, w in each]
        )

    def _probe(self, query: Floats, gate: Gate, count: int) -> Rows:
        if (few := gate.few()) is not None:
            return np.asarray(
                few[self._indexed.take(few, mode="clip") & (few < len(self._indexed))]
            )
        allowed = faiss.IDSelectorBitmap(gate.bitmap)
        probes = round(self._index.nprobe * max(gate.share, 1e-6) ** -WIDENING)
        while True:
            parameters = faiss.SearchParametersIVF(
                sel=allowed, nprobe=min(probes, self._index.nlist)
            )
            _, (rows,) = self._index.search(query[None], SPARE * count, params=parameters)
            # The gate can empty the nearest lists, and faiss does not look further by itself.
            if rows[count - 1] >= 0 or probes >= self._index.nlist:
                return np.asarray(rows, np.int32)
            probes *= 4
