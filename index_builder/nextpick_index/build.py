"""Choosing and building one FAISS index."""

import math
from typing import Any

import faiss
import numpy as np

from nextpick.data.arrays import Floats, Ints
from nextpick_index.recall import RecallCheck

LEAST_RECALL = 0.95
MOST_PROBED_SHARE = 0.5
"""An index that must scan more of its lists than this is no quicker than exact search."""

POINTS_PER_LIST = 64


def build_index(check: RecallCheck, exact_limit: int, seed: int) -> tuple[Any, dict[str, Any]]:
    """An inner-product index whose IDs are item rows, and the facts about it."""
    rows = np.flatnonzero(check.indexed)
    vectors = check.vectors[rows]
    exact = faiss.IndexIDMap(faiss.IndexFlatIP(vectors.shape[1]))
    exact.add_with_ids(vectors, rows)
    if len(rows) > max(exact_limit, 4 * POINTS_PER_LIST) and check.requests:
        index, truth = _inverted_lists(vectors, rows, seed), check.results(exact)
        for probes in _probe_counts(index.nlist):
            index.nprobe = probes
            recall, assured = check.recall(index, truth)
            if assured >= LEAST_RECALL:
                facts = {"lists": index.nlist, "probes": probes, "recall": round(recall, 4)}
                return index, {"kind": "ivf", "items": len(rows), **facts}
    return exact, {"kind": "exact", "items": len(rows), "recall": 1.0}


def _inverted_lists(vectors: Floats, rows: Ints, seed: int) -> Any:
    """Lists are formed by distance but probed by inner product.

    Long vectors, which win most searches, then share lists whose long centres are probed first.
    """
    width = vectors.shape[1]
    lists = min(round(2 * math.sqrt(len(rows))), len(rows) // POINTS_PER_LIST)
    means = faiss.Kmeans(
        width, lists, niter=10, seed=seed % 2**31, max_points_per_centroid=POINTS_PER_LIST
    )
    means.train(vectors)
    centres = faiss.IndexFlatIP(width)
    centres.add(means.centroids)
    index = faiss.IndexIVFFlat(centres, width, lists, faiss.METRIC_INNER_PRODUCT)
    homes = np.ascontiguousarray(means.assign(vectors)[1], np.int64)
    index.add_core(len(rows), faiss.swig_ptr(vectors), faiss.swig_ptr(rows), faiss.swig_ptr(homes))
    return index


def _probe_counts(lists: int) -> list[int]:
    most = max(lists * MOST_PROBED_SHARE, 1)
    return sorted({int(probes) for probes in np.geomspace(min(4, most), most, 14)})
