"""Searching a FAISS index through the gate."""

from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.kernels import shortlist
from nextpick.data.arrays import Floats, Rows


class VectorIndex:
    """An inner-product index whose IDs are item rows: exact, or IVF with its `nprobe` stored."""

    def __init__(self, index: Any) -> None:
        self._index = index
        self._is_ivf = isinstance(index, faiss.IndexIVF)
        self._width = index.d
        if not self._is_ivf:
            self._rows = faiss.vector_to_array(index.id_map).astype(np.int32)
            self._vectors = faiss.downcast_index(index.index).get_xb()

    @classmethod
    def open(cls, path: Path) -> Self:
        # One search is too small to share out, and idle OpenMP threads spin on others' cores.
        faiss.omp_set_num_threads(1)
        return cls(faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY))

    def search(self, query: Floats, gate: Gate, count: int) -> tuple[Rows, Floats]:
        """The nearest allowed items, in no order: `count` of them or a few more, or all there are.

        A row of -1 is to be passed over.
        """
        query = np.ascontiguousarray(query, np.float32).reshape(self._width)
        return (self._probe if self._is_ivf else self._scan)(query, gate, count)

    def _scan(self, query: Floats, gate: Gate, count: int) -> tuple[Rows, Floats]:
        """FAISS's own `search` spends more on its selector and its heap than on the products."""
        scores = np.empty(len(self._rows), np.float32)
        pointers = faiss.swig_ptr(scores), faiss.swig_ptr(query), self._vectors
        faiss.fvec_inner_products_ny(*pointers, self._width, len(scores))
        return shortlist(self._rows, scores, gate.bitmap, count)

    def _probe(self, query: Floats, gate: Gate, count: int) -> tuple[Rows, Floats]:
        allowed, probes = faiss.IDSelectorBitmap(gate.bitmap), self._index.nprobe
        while True:
            parameters = faiss.SearchParametersIVF(sel=allowed, nprobe=probes)
            (scores,), (rows,) = self._index.search(query[None], count, params=parameters)
            # The gate can empty the nearest lists, and faiss does not look further by itself.
            if rows[-1] >= 0 or probes >= self._index.nlist:
                return rows.astype(np.int32), scores
            probes *= 4
