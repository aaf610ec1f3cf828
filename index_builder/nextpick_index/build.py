"""Builds one FAISS index: exact for a small catalogue, and a tuned IVF index for a large one."""

import math
from functools import cache
from typing import Any, NamedTuple

import faiss
import numpy as np

from nextpick.data.arrays import Floats, Ints
from nextpick.registry.metadata import IndexSummary
from nextpick_index.recall import RecallCheck, RecallEstimate

MIN_RECALL = 0.95
"""The share of exact search's results that an approximate index must find."""

POINTS_PER_LIST = 64
MIN_LISTS = 4
KMEANS_ITERATIONS = 8
PQ_TRAINING_POINTS = 10_000
PQ_BITS = 4

MIN_PROBES = 4
MIN_REFINE_FACTOR = 2
MAX_REFINE_FACTOR = 40
TUNING_GROWTH_FACTOR = 1.5

SCANS_PER_REFINE_STEP = 5000
"""Scoring a hundred more candidates exactly costs about as much as scanning this many codes."""


class SearchSettings(NamedTuple):
    """The two settings that trade an IVF index's speed for its recall."""

    probes: int
    """How many inverted lists a search scans."""
    refine_factor: int
    """How many times the wanted number of candidates it returns, to be scored exactly."""


def build_index(check: RecallCheck, exact_limit: int, seed: int) -> tuple[Any, IndexSummary]:
    """Return an inner-product index whose IDs are item rows, and its summary for the manifest.

    The index is exact for up to `exact_limit` items, and also if an IVF index cannot be shown to
    reach `MIN_RECALL`.
    """
    rows = np.flatnonzero(check.indexed)
    vectors = check.vectors[rows]
    is_large = len(rows) > max(exact_limit, MIN_LISTS * POINTS_PER_LIST)
    if is_large and check.query_batches:
        index = _build_ivf_index(vectors, rows, seed)
        summary = _tune_search(index, check)
        if summary is not None:
            return index, summary
    exact_index = faiss.IndexIDMap(faiss.IndexFlatIP(vectors.shape[1]))
    exact_index.add_with_ids(vectors, rows)
    return exact_index, IndexSummary(kind="exact", items=len(rows), recall=1.0)


def _build_ivf_index(vectors: Floats, rows: Ints, seed: int) -> Any:
    """Build an IVF index of product-quantised codes from vectors of shape (rows, dimensions).

    Vectors are assigned to lists by distance, but lists are probed by inner product. Long vectors,
    which win most searches, then share lists whose long centroids are probed first.
    """
    dimensions = vectors.shape[1]
    list_count = min(math.isqrt(len(rows)), len(rows) // POINTS_PER_LIST)
    kmeans = faiss.Kmeans(
        dimensions,
        list_count,
        niter=KMEANS_ITERATIONS,
        seed=seed % 2**31,  # FAISS takes a signed 32-bit seed.
        max_points_per_centroid=POINTS_PER_LIST,
    )
    kmeans.train(vectors)

    # Each code covers two dimensions, or one if their number is odd.
    code_count = dimensions if dimensions % 2 else dimensions // 2
    index = faiss.IndexIVFPQFastScan(
        kmeans.index, dimensions, list_count, code_count, PQ_BITS, faiss.METRIC_INNER_PRODUCT
    )
    index.by_residual = True
    training_sample = np.random.default_rng(seed).integers(len(rows), size=PQ_TRAINING_POINTS)
    index.train(vectors[training_sample])
    index.add_with_ids(vectors, rows)

    inner_product_quantizer = faiss.IndexFlatIP(dimensions)
    inner_product_quantizer.add(kmeans.centroids)
    index.quantizer = inner_product_quantizer
    # Without this reference, Python would free the quantizer while FAISS still points to it.
    index.referenced_objects.append(inner_product_quantizer)
    return index


def _tune_search(index: Any, check: RecallCheck) -> IndexSummary | None:
    """Raise the search settings until recall reaches `MIN_RECALL`, and return the index's summary.

    Each step raises the probes or the refine factor, whichever gains more recall for its cost. The
    chosen probes are stored in the index. The result is None if no settings are enough.
    """
    current = SearchSettings(probes=MIN_PROBES, refine_factor=MIN_REFINE_FACTOR)

    @cache
    def measure(settings: SearchSettings) -> RecallEstimate:
        index.nprobe = settings.probes
        return check.measure_recall(index, settings.refine_factor)

    def gain_per_cost(candidate: SearchSettings) -> float:
        scan_cost: float = (candidate.probes - current.probes) * index.ntotal / index.nlist
        refine_cost = (candidate.refine_factor - current.refine_factor) * SCANS_PER_REFINE_STEP
        gain = measure(candidate).mean - measure(current).mean
        return gain / (scan_cost + refine_cost)

    while measure(current).lower_bound < MIN_RECALL:
        candidates = _next_settings(current, max_probes=index.nlist)
        if not candidates:
            return None
        current = max(candidates, key=gain_per_cost)
    recall = measure(current).mean
    index.nprobe = current.probes
    return IndexSummary(
        kind="ivf",
        items=index.ntotal,
        lists=index.nlist,
        probes=current.probes,
        refine_factor=current.refine_factor,
        recall=round(recall, 4),
    )


def _next_settings(current: SearchSettings, max_probes: int) -> list[SearchSettings]:
    """Return the settings that are one step higher in the probes, or in the refine factor."""
    candidates = []
    if current.probes < max_probes:
        probes = min(math.ceil(TUNING_GROWTH_FACTOR * current.probes), max_probes)
        candidates.append(current._replace(probes=probes))
    if current.refine_factor < MAX_REFINE_FACTOR:
        refine_factor = math.ceil(TUNING_GROWTH_FACTOR * current.refine_factor)
        candidates.append(current._replace(refine_factor=refine_factor))
    return candidates
