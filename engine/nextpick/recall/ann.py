"""Searching a FAISS index through the gate."""

from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import NO_ROWS, Bools, Floats, Rows, stack_padded
from nextpick.kernels.topk import shortlist_top_k
from nextpick.recall.context import Batch

MAX_SCANNED_ITEMS = 50_000
"""An exact index of up to this many items is copied into the layout that multiplies quickest."""

SMALL_MATMUL_SIZE = 1_000_000
"""Below so many multiplications, OpenBLAS does not stop to repack the matrix."""

TYPICAL_CANDIDATE_COUNT, PROBE_GROWTH_FACTOR, PROBE_SCORE_MARGIN = 100, 8, 1.5
MIN_UNFILTERED_SHARE = 0.98
"""A gate that allows less of the catalogue than this counts as a filter."""


class VectorIndex:
    """An inner-product index whose IDs are item rows: exact, or IVF with its `nprobe` stored."""

    def __init__(self, index: Any, indexed: Bools, spare: int = 1) -> None:
        """It holds the `indexed` rows. IVF's scores are coarse, so it gives `spare` times more."""
        self._index, self._indexed, self._spare = index, indexed, spare
        self._is_ivf, self._columns = isinstance(index, faiss.IndexIVF), None
        if not self._is_ivf and index.ntotal <= MAX_SCANNED_ITEMS:
            self._rows = faiss.vector_to_array(index.id_map).astype(np.int32)
            self._columns = index.index.reconstruct_n().T.copy()

    @classmethod
    def open(cls, path: Path, indexed: Bools, spare: int) -> Self:
        flags = faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY
        return cls(faiss.read_index(str(path), flags), indexed, spare)

    def search(self, queries: Floats, wanted: Bools, batch: Batch, count: int) -> Rows:
        """For each wanted query, allowed items among which are its `count` nearest, in no order."""
        if self._columns is not None:
            scores = self._scan(queries, self._columns)
            if not wanted.all():
                scores[~wanted] = -np.inf
            return shortlist_top_k(self._rows, scores, batch.bitmaps, count)
        # One search is too small to share out. The setting holds for the calling thread alone.
        faiss.omp_set_num_threads(1)
        each = zip(queries, batch.masks, wanted, strict=True)
        return stack_padded(
            [self._ask(query, mask, count) if w else NO_ROWS for query, mask, w in each]
        )

    def _scan(self, queries: Floats, columns: Floats) -> Floats:
        """FAISS's own `search` takes one selector for all queries, and spends most on its heap."""
        scores = np.empty((len(queries), columns.shape[1]), np.float32)
        step = max(SMALL_MATMUL_SIZE // queries.size, 1)
        for part in (slice(at, at + step) for at in range(0, columns.shape[1], step)):
            np.matmul(queries, columns[:, part], out=scores[:, part])
        return scores

    def _ask(self, query: Floats, mask: ItemMask, count: int) -> Rows:
        if (few := mask.rows_if_few()) is not None:
            few = few[few < len(self._indexed)]
            return np.asarray(few[self._indexed[few]])
        allowed = faiss.IDSelectorBitmap(mask.bitmap)
        if self._is_ivf:
            return self._probe(
                query[None], allowed, count, mask.allowed_share < MIN_UNFILTERED_SHARE
            )
        _, (rows,) = self._index.search(
            query[None], count, params=faiss.SearchParameters(sel=allowed)
        )
        return np.asarray(rows, np.int32)

    def _probe(self, query: Floats, allowed: Any, count: int, filtered: bool) -> Rows:
        """faiss looks no further by itself when the gate turns the nearest items away."""
        index, probes = self._index, self._index.nprobe
        proposed = (1 + filtered) * (
            count + (self._spare - 1) * max(count, TYPICAL_CANDIDATE_COUNT)
        )

        def nearest(selector: Any, size: int) -> tuple[Rows, float]:
            """With the score of the last that is wanted: the lowest float if too few are found."""
            parameters = faiss.SearchParametersIVF(sel=selector, nprobe=probes)
            (scores,), (rows,) = index.search(query, size, params=parameters)
            return np.asarray(rows, np.int32), float(scores[count - 1])

        if filtered:
            # As far as a filter lowers that score, lists with lower centres come into play.
            (centres,), _ = index.quantizer.search(query, index.nlist)
            usual, last_centre = nearest(None, count)[1], float(centres[probes - 1])
        while True:
            rows, score = nearest(allowed, proposed)
            needed = index.nlist if rows[count - 1] < 0 else probes
            if filtered and rows[count - 1] >= 0:
                needed = int(
                    (centres >= last_centre - PROBE_SCORE_MARGIN * max(usual - score, 0)).sum()
                )
            if needed <= probes:
                return rows
            probes = min(needed, PROBE_GROWTH_FACTOR * probes)
