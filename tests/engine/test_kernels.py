"""Each compiled loop beside a plain reference."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.answering.fusion import Fusion
from nextpick.answering.gate import Gate
from nextpick.answering.kernels import best_places, sum_neighbours

ITEMS = 70
TIES = np.random.default_rng(0).permutation(ITEMS)
ranked = st.lists(st.integers(0, ITEMS - 1), unique=True, max_size=25)
with_unknowns = st.lists(st.integers(-1, ITEMS - 1), max_size=25)
counts = st.integers(1, 30)


def rows(values):
    return np.array(values, np.int32)


def best(scores, count):
    return sorted(scores, key=lambda item: (-scores[item], TIES[item]))[:count]


@given(ranked, with_unknowns, counts)
def test_the_gate_passes_all_but_the_blocked_in_order(order, blocked, count):
    passed = Gate(ITEMS, rows(blocked)).first(rows(order), count)
    assert passed.tolist() == [item for item in order if item not in blocked][:count]


@given(st.dictionaries(st.integers(-1, ITEMS - 1), st.integers(-2, 2)), counts)
def test_ties_go_by_hash_and_faiss_padding_is_dropped(scores, count):
    items = rows(list(scores))
    places = best_places(items, np.array(list(scores.values()), np.float32), TIES, count)
    assert items[places].tolist() == best({k: v for k, v in scores.items() if k >= 0}, count)


@given(st.dictionaries(st.sampled_from("abc"), ranked), st.sampled_from([2.0, 60.0]), counts)
def test_fusion_sums_weighted_reciprocal_ranks(found, c, count):
    weights = {"a": 1.0, "b": 1.0, "c": 0.25}
    scores, sources = defaultdict(float), defaultdict(list)
    for name in sorted(found):
        for rank, item in enumerate(found[name], 1):
            scores[item] += weights[name] / (c + rank)
            sources[item].append(name)
    fused = Fusion(weights=weights, c=c).fuse({k: rows(v) for k, v in found.items()}, TIES, count)
    assert fused.rows.tolist() == best(scores, count)
    assert fused.scores == pytest.approx([scores[item] for item in best(scores, count)])
    assert fused.paths == [sources[item] for item in best(scores, count)]


@given(with_unknowns, with_unknowns, st.sampled_from([1.0, 0.5]), counts)
def test_neighbours_are_summed_with_recency(history, blocked, decay, count):
    history, learned, rng = history[:12], ITEMS - 10, np.random.default_rng(1)
    neighbours = rows([rng.permutation(ITEMS)[:5] for _ in range(learned)])
    weights = rng.integers(1, 4, neighbours.shape).astype(np.float32)
    scores = defaultdict(float)
    for age, item in enumerate(item for item in reversed(history) if 0 <= item < learned):
        for other, weight in zip(neighbours[item].tolist(), weights[item].tolist(), strict=True):
            if other not in blocked:
                scores[other] += decay**age * weight
    found, sums = sum_neighbours(
        rows(history),
        decay,
        np.arange(learned + 1) * 5,
        neighbours.ravel(),
        weights.ravel(),
        Gate(ITEMS, rows(blocked)).bitmap,
        TIES,
        count,
    )
    assert found.tolist() == best(scores, count)
    assert sums.tolist() == [scores[item] for item in best(scores, count)]
