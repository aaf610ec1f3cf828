"""Choosing and building one FAISS index."""

import math
from functools import cache
from typing import Any

import faiss
import numpy as np

from nextpick.data.arrays import Floats, Ints
from nextpick_index.recall import RecallCheck

MIN_RECALL = 0.95
POINTS_PER_LIST, PQ_TRAINING_POINTS = 64, 10_000
MIN_PROBES, MIN_REFINE_FACTOR, MAX_REFINE_FACTOR, TUNING_GROWTH_FACTOR = 4, 2, 40, 1.5
SCANS_PER_REFINE_STEP = 5000
"""A hundred more items to keep and score exactly cost about as much as scanning this many."""


def build_index(check: RecallCheck, exact_limit: int, seed: int) -> tuple[Any, dict[str, Any]]:
    """An inner-product index whose IDs are item rows, and the facts about it."""
    rows = np.flatnonzero(check.indexed)
    vectors = check.vectors[rows]
    if len(rows) > max(exact_limit, 4 * POINTS_PER_LIST) and check.query_batches:
        index = _inverted_lists(vectors, rows, seed)
        if facts := _tune(index, check):
            return index, {"kind": "ivf", "items": len(rows), "lists": index.nlist, **facts}
    exact = faiss.IndexIDMap(faiss.IndexFlatIP(vectors.shape[1]))
    exact.add_with_ids(vectors, rows)
    return exact, {"kind": "exact", "items": len(rows), "recall": 1.0}


def _inverted_lists(vectors: Floats, rows: Ints, seed: int) -> Any:
    """Lists of 4-bit codes, which are formed by distance but probed by inner product.

    Long vectors, which win most searches, then share lists whose long centres are probed first.
    """
    width, lists = vectors.shape[1], min(math.isqrt(len(rows)), len(rows) // POINTS_PER_LIST)
    means = faiss.Kmeans(
        width, lists, niter=8, seed=seed % 2**31, max_points_per_centroid=POINTS_PER_LIST
    )
    means.train(vectors)
    codes = width if width % 2 else width // 2
    index = faiss.IndexIVFPQFastScan(
        means.index, width, lists, codes, 4, faiss.METRIC_INNER_PRODUCT
    )
    index.by_residual = True
    index.train(vectors[np.random.default_rng(seed).integers(len(rows), size=PQ_TRAINING_POINTS)])
    index.add_with_ids(vectors, rows)
    index.quantizer = centres = faiss.IndexFlatIP(width)
    centres.add(means.centroids)
    index.referenced_objects.append(centres)
    return index


def _tune(index: Any, check: RecallCheck) -> dict[str, Any] | None:
    """Raise the probes or the spare items, whichever buys more recall for its cost."""

    @cache
    def measured(probes: int, spare: int) -> tuple[float, float]:
        index.nprobe = probes
        return check.measure_recall(index, spare)

    def worth(setting: tuple[int, int]) -> float:
        scans: float = (setting[0] - probes) * index.ntotal / index.nlist
        cost = scans + (setting[1] - spare) * SCANS_PER_REFINE_STEP
        return (measured(*setting)[0] - measured(probes, spare)[0]) / cost

    probes, spare = MIN_PROBES, MIN_REFINE_FACTOR
    while measured(probes, spare)[1] < MIN_RECALL:
        steps = (
            [(min(math.ceil(TUNING_GROWTH_FACTOR * probes), index.nlist), spare)]
            if probes < index.nlist
            else []
        )
        steps += (
            [(probes, math.ceil(TUNING_GROWTH_FACTOR * spare))] if spare < MAX_REFINE_FACTOR else []
        )
        if not steps:
            return None
        probes, spare = max(steps, key=worth)
    recall, index.nprobe = measured(probes, spare)[0], probes
    return {"probes": probes, "spare": spare, "recall": round(recall, 4)}
