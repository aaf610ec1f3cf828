import faiss
import numpy as np
import pytest

from nextpick.answering.gate import Gate
from nextpick.paths.search import VectorIndex
from nextpick_index.build import build_index
from nextpick_index.recall import RecallCheck

ITEMS = 12_000
ROWS = np.arange(ITEMS) * 2


def clustered(count, seed):
    centres, rng = np.random.default_rng(0).normal(size=(40, 16)), np.random.default_rng(seed)
    points = centres[rng.integers(40, size=count)] + 0.4 * rng.normal(size=(count, 16))
    return (points * rng.uniform(0.5, 1.5, (count, 1))).astype(np.float32)


def built(folder, vectors, queries, exact_limit):
    check = RecallCheck([(query, Gate.all_but(2 * ITEMS)) for query in queries])
    index, facts = build_index(vectors, ROWS, check, exact_limit, seed=0)
    faiss.write_index(index, str(folder / "index"))
    return VectorIndex.open(folder / "index"), facts


def recall(index, vectors, queries):
    shares = [
        np.isin(
            ROWS[(vectors @ query).argsort()[-100:]],
            index.search(query, Gate.all_but(2 * ITEMS), 100)[0],
        )
        for query in queries
    ]
    return np.mean(shares)


def test_a_small_catalogue_is_searched_exactly(tmp_path):
    vectors = clustered(ITEMS, 1)
    index, facts = built(tmp_path, vectors, clustered(50, 2), exact_limit=ITEMS)
    assert facts["kind"] == "exact"
    assert recall(index, vectors, clustered(20, 3)) == 1


def test_a_large_catalogue_keeps_its_measured_recall_on_new_queries(tmp_path):
    vectors = clustered(ITEMS, 1)
    index, facts = built(tmp_path, vectors, clustered(300, 2), exact_limit=1000)
    assert facts["kind"] == "ivf"
    assert facts["probes"] < facts["lists"] / 4
    assert facts["recall"] >= 0.95
    assert recall(index, vectors, clustered(300, 3)) >= 0.95


def test_vectors_that_no_index_can_shortcut_are_searched_exactly(tmp_path):
    noise = np.random.default_rng(0).normal(size=(ITEMS + 50, 128)).astype(np.float32)
    assert built(tmp_path, noise[50:], noise[:50], exact_limit=1000)[1]["kind"] == "exact"


@pytest.mark.parametrize("exact_limit", [1000, ITEMS])
def test_a_gate_that_leaves_three_distant_items_gets_those_three(tmp_path, exact_limit):
    vectors, query = clustered(ITEMS, 1), clustered(1, 3)[0]
    index, _ = built(tmp_path, vectors, clustered(50, 2), exact_limit)
    order = ROWS[(vectors @ query).argsort()].astype(np.int32)
    rows, _ = index.search(query, Gate.all_but(2 * ITEMS, order[3:]), 5)
    assert sorted(rows[rows >= 0]) == sorted(order[:3])
