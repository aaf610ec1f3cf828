"""Nearest-neighbour search in a FAISS index, among the items that a request's mask allows."""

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

TYPICAL_CANDIDATE_COUNT = 100
"""An IVF search fetches extra candidates as if at least this many had been asked for."""

PROBE_GROWTH_FACTOR = 8
"""Each repeat of an IVF search probes at most this many times more lists than the last."""

PROBE_SCORE_MARGIN = 1.5
"""If a filter lowers the scores by `d`, lists whose centroids score this times `d` lower count."""

MIN_UNFILTERED_SHARE = 0.98
"""A mask that allows less of the catalogue than this counts as a filter."""

SPARE_CANDIDATES = 64
"""A search without the masks fetches this many more items, for those that a mask then rejects."""


class VectorIndex:
    """An inner-product index whose IDs are item rows: exact, or IVF with its `nprobe` stored."""

    def __init__(self, index: Any, indexed: Bools, refine_factor: int = 1) -> None:
        """Wrap a FAISS index that holds the items that `indexed` marks.

        IVF's scores are coarse, so a search returns several times more items than were asked for,
        and the caller scores them exactly. The last argument says how many times more.
        """
        self._index = index
        self._indexed = indexed
        self._refine_factor = refine_factor
        self._is_ivf = isinstance(index, faiss.IndexIVF)
        self._transposed_vectors = None  # [dimensions, items], for a small exact index
        if not self._is_ivf and index.ntotal <= MAX_SCANNED_ITEMS:
            self._rows = faiss.vector_to_array(index.id_map).astype(np.int32)
            self._transposed_vectors = index.index.reconstruct_n().T.copy()

    @classmethod
    def open(cls, path: Path, indexed: Bools, refine_factor: int) -> Self:
        """Memory-map an index file, read-only."""
        flags = faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY
        return cls(faiss.read_index(str(path), flags), indexed, refine_factor)

    def search(self, queries: Floats, wanted: Bools, batch: Batch, count: int) -> Rows:
        """Shortlist the allowed items for each query, so as to include its `count` nearest.

        `queries` is [requests, dimensions], and those that `wanted` does not mark get no items.
        The result is [requests, items], padded and in no order.
        """
        if self._transposed_vectors is not None:
            scores = self._score_all(queries, self._transposed_vectors)
            if not wanted.all():
                scores[~wanted] = -np.inf
            return shortlist_top_k(self._rows, scores, batch.bitmaps, count)
        # One search is too small to split among threads. The setting affects only this thread.
        faiss.omp_set_num_threads(1)
        requests = np.flatnonzero(wanted).tolist()
        found = self._search_unfiltered(queries, requests, batch, count) if self._is_ivf else {}
        for request in requests:
            if request not in found:
                found[request] = self._search_one(queries[request], batch.masks[request], count)
        shortlists = [found.get(request, NO_ROWS) for request in range(len(batch))]
        return stack_padded(shortlists)

    def _score_all(self, queries: Floats, transposed_vectors: Floats) -> Floats:
        """Score every indexed item for every query, giving [requests, items].

        FAISS's own `search` takes one selector for all queries, and spends most time on its heap.
        """
        item_count = transposed_vectors.shape[1]
        scores = np.empty((len(queries), item_count), np.float32)
        step = max(SMALL_MATMUL_SIZE // queries.size, 1)
        for start in range(0, item_count, step):
            chunk = slice(start, start + step)
            np.matmul(queries, transposed_vectors[:, chunk], out=scores[:, chunk])
        return scores

    def _search_unfiltered(
        self, queries: Floats, requests: list[int], batch: Batch, count: int
    ) -> dict[int, Rows]:
        """Shortlist items for the requests that have no filter, in one search of an IVF index.

        FAISS takes one selector for all queries, so the masks are applied afterwards. A request
        that loses too many items to its mask is left out of the result.
        """
        masks = batch.masks
        unfiltered = [
            request
            for request in requests
            if masks[request].allowed_share >= MIN_UNFILTERED_SHARE
            and masks[request].rows_if_few() is None
        ]
        if not unfiltered:
            return {}
        size = self._shortlist_size(count)
        _, nearest = self._index.search(queries[unfiltered], size + SPARE_CANDIDATES)
        shortlists = {}
        for request, rows in zip(unfiltered, nearest.astype(np.int32), strict=True):
            allowed = masks[request].first_allowed(rows, size)
            has_all_probed_items = rows[-1] < 0
            if len(allowed) >= (count if has_all_probed_items else size):
                shortlists[request] = allowed
        return shortlists

    def _shortlist_size(self, count: int) -> int:
        """Return how many items an IVF search fetches so as to include the `count` nearest."""
        return count + (self._refine_factor - 1) * max(count, TYPICAL_CANDIDATE_COUNT)

    def _search_one(self, query: Floats, mask: ItemMask, count: int) -> Rows:
        few_rows = mask.rows_if_few()
        if few_rows is not None:
            # The caller scores all of these exactly, which is quicker than searching for them.
            few_rows = few_rows[few_rows < len(self._indexed)]
            return np.asarray(few_rows[self._indexed[few_rows]])
        selector = faiss.IDSelectorBitmap(mask.bitmap)
        if self._is_ivf:
            is_filtered = mask.allowed_share < MIN_UNFILTERED_SHARE
            return self._search_ivf(query[None], selector, count, is_filtered)
        parameters = faiss.SearchParameters(sel=selector)
        _, rows = self._index.search(query[None], count, params=parameters)
        return np.asarray(rows[0], np.int32)

    def _search_ivf(self, query: Floats, selector: Any, count: int, is_filtered: bool) -> Rows:
        """Search an IVF index, probing more of its lists until the result can be trusted.

        FAISS does not look further by itself when the mask rejects the nearest items.
        """
        index = self._index
        probes = index.nprobe
        shortlist_size = self._shortlist_size(count)

        def search(among: Any, size: int) -> tuple[Rows, float]:
            """Return `size` rows and the `count`-th score: the lowest float if there is none."""
            parameters = faiss.SearchParametersIVF(sel=among, nprobe=probes)
            scores, rows = index.search(query, size, params=parameters)
            return np.asarray(rows[0], np.int32), float(scores[0, count - 1])

        if is_filtered:
            shortlist_size *= 2
            (centroid_scores,), _ = index.quantizer.search(query, index.nlist)
            last_centroid_score = float(centroid_scores[probes - 1])
            _, unfiltered_score = search(among=None, size=count)
        while True:
            rows, score = search(among=selector, size=shortlist_size)
            found_too_few = rows[count - 1] < 0
            if found_too_few:
                needed_probes = index.nlist
            elif is_filtered:
                # The further a filter lowers the score, the more lists may hold better items.
                score_drop = max(unfiltered_score - score, 0)
                min_centroid_score = last_centroid_score - PROBE_SCORE_MARGIN * score_drop
                needed_probes = int((centroid_scores >= min_centroid_score).sum())
            else:
                return rows
            if needed_probes <= probes:
                return rows
            probes = min(needed_probes, PROBE_GROWTH_FACTOR * probes)
