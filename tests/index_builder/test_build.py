import faiss
import numpy as np
import pytest

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import NO_ROWS
from nextpick.recall import ann
from nextpick.recall.ann import VectorIndex
from nextpick.recall.context import Batch, RecallContext, split_into_batches
from nextpick_index import build
from nextpick_index.recall import QueryBatch, RecallCheck

ITEMS = 24_000
INDEXED = np.arange(ITEMS) % 2 == 0
ALLOW_ALL = ItemMask.all_except(ITEMS)


def clustered(count, seed):
    centres = np.random.default_rng(0).normal(size=(40, 16))
    rng = np.random.default_rng(seed)
    points = centres[rng.integers(40, size=count)] + 0.4 * rng.normal(size=(count, 16))
    return (points * rng.uniform(0.5, 1.5, (count, 1))).astype(np.float32)


VECTORS = clustered(ITEMS, 1)
QUERIES = clustered(300, 2)


def query_batch(queries, mask=ALLOW_ALL):
    histories = [RecallContext(0, NO_ROWS, np.empty(0, np.int64))] * len(queries)
    return QueryBatch(queries, np.ones(len(queries), bool), Batch(histories, [mask] * len(queries)))


def build_and_open(folder, exact_limit, vectors=VECTORS, queries=QUERIES):
    check = RecallCheck(
        vectors, INDEXED, np.arange(ITEMS), list(map(query_batch, split_into_batches(queries)))
    )
    index, summary = build.build_index(check, exact_limit, seed=0)
    faiss.write_index(index, str(folder / "index"))
    return VectorIndex.open(folder / "index", INDEXED, summary.refine_factor), summary


def recall(index, allowed=INDEXED, mask=ALLOW_ALL):
    queries = clustered(200, 3)
    rows = np.flatnonzero(allowed & INDEXED)
    found = index.search(*query_batch(queries, mask), 100)
    assert np.isin(found[found >= 0], rows).all()
    best = rows[(queries @ VECTORS[rows].T).argsort()[:, -100:]]
    return np.mean(list(map(np.isin, best, found)))


@pytest.mark.parametrize("max_scanned", [ITEMS, 0])
def test_a_small_catalogue_is_searched_exactly(tmp_path, monkeypatch, max_scanned):
    monkeypatch.setattr(ann, "MAX_SCANNED_ITEMS", max_scanned)
    index, summary = build_and_open(tmp_path, exact_limit=ITEMS)
    assert (summary.kind, recall(index)) == ("exact", 1)


@pytest.mark.parametrize(
    ("share", "listed"), [(1, False), (0.2, False), (0.03, False), (0.03, True)]
)
def test_a_large_catalogue_keeps_its_recall_on_new_queries_under_any_filter(
    tmp_path, share, listed
):
    index, summary = build_and_open(tmp_path, exact_limit=1000)
    assert summary.kind == "ivf"
    assert summary.probes < summary.lists / 4
    allowed = np.random.default_rng(4).random(ITEMS) < share
    assert min(summary.recall, recall(index, allowed, ItemMask.from_bools(allowed, listed))) >= 0.95


def test_vectors_that_no_index_can_shortcut_are_searched_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "MAX_REFINE_FACTOR", 2)
    noise = np.random.default_rng(0).normal(size=(ITEMS + 30, 32)).astype(np.float32)
    assert build_and_open(tmp_path, 1000, noise[30:], noise[:30])[1].kind == "exact"


@pytest.mark.parametrize("exact_limit", [1000, ITEMS])
def test_a_mask_that_leaves_three_distant_items_gets_those_three(tmp_path, exact_limit):
    index = build_and_open(tmp_path, exact_limit)[0]
    queries = clustered(1, 3)
    order = 2 * (VECTORS[INDEXED] @ queries[0]).argsort().astype(np.int32)
    (rows,) = index.search(*query_batch(queries, ItemMask.all_except(ITEMS, order[3:])), 5)
    assert sorted(rows[rows >= 0]) == sorted(order[:3])


def test_a_filter_that_removes_a_query_s_own_region_keeps_its_recall(tmp_path):
    index = build_and_open(tmp_path, exact_limit=1000)[0]
    allowed = VECTORS[:, 0] > 0.5
    assert recall(index, allowed, ItemMask.from_bools(allowed, keep_rows_if_few=False)) >= 0.95


def test_a_batch_gives_each_request_its_own_shortlist_however_much_it_has_seen(tmp_path):
    index = build_and_open(tmp_path, exact_limit=1000)[0]
    seen_counts = [0, 10, ann.SPARE_CANDIDATES, 150] * 8
    queries = clustered(len(seen_counts), 3)
    nearest = 2 * (-queries @ VECTORS[INDEXED].T).argsort().astype(np.int32)
    seen = [rows[:count] for rows, count in zip(nearest, seen_counts, strict=True)]
    masks = [ItemMask.all_except(ITEMS, rows) for rows in seen]
    _, wanted, unmasked = query_batch(queries)
    wanted[-1] = False

    *shortlists, unwanted = index.search(queries, wanted, Batch(unmasked.contexts, masks), 100)
    assert (unwanted < 0).all()
    for request, rows in enumerate(shortlists):
        (alone,) = index.search(*query_batch(queries[request : request + 1], masks[request]), 100)
        assert sorted(rows[rows >= 0]) == sorted(alone[alone >= 0])
        assert (rows >= 0).sum() >= 100
        assert not np.isin(rows, seen[request]).any()
