"""Each compiled loop beside a plain reference."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nextpick.answering.kernels import (
    beside_usual,
    best_places,
    best_sums,
    by_rank,
    look_up,
    shortlist,
    sparse_cosines,
    sum_neighbours,
    sum_visits,
    sums_at,
)

from nextpick.answering.fusion import Fusion
from nextpick.answering.gate import Gate
from nextpick.data.events import NO_TIME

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
    passed = Gate.all_but(ITEMS, rows(blocked)).first(rows(order), count)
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
    assert fused.scores.tolist() == pytest.approx([scores[item] for item in best(scores, count)])
    assert fused.paths() == [sources[item] for item in best(scores, count)]


@given(st.lists(st.floats(-1e30, 1e30, width=64).map(np.float32), max_size=ITEMS), counts)
def test_the_best_are_found_at_any_scale(values, count):
    places = best_places(rows(range(len(values))), np.array(values, np.float32), TIES, count)
    assert places.tolist() == best(dict(enumerate(values)), count)


@given(ranked)
def test_a_gate_can_allow_only_some(allowed):
    assert Gate.only(ITEMS, rows(allowed)).first(rows(range(ITEMS)), 99).tolist() == sorted(allowed)


@given(st.lists(st.integers(0, ITEMS - 1), max_size=20), with_unknowns, counts)
def test_neighbours_are_summed_and_the_prior_added(sources, blocked, count):
    learned, rng = ITEMS - 10, np.random.default_rng(1)
    neighbours = rows([rng.permutation(ITEMS)[:5] for _ in range(learned)])
    weights = rng.integers(1, 4, neighbours.shape).astype(np.float32)
    strengths, prior = (rng.integers(1, 4, n).astype(np.float32) for n in (len(sources), learned))
    scores = dict(enumerate([*prior.tolist(), *[0.0] * 10]))
    reached = set()
    for source, strength in zip(sources, strengths, strict=True):
        for other, weight in zip(
            neighbours[source:][:1].ravel(), weights[source:][:1].ravel(), strict=True
        ):
            scores[other] += strength * weight
            reached.add(other)
    lists = np.arange(learned + 1) * 5, neighbours.ravel(), weights.ravel()
    sums = sum_neighbours(rows(sources), strengths, *lists, ITEMS)
    found, values = best_sums(*sums, prior, Gate.all_but(ITEMS, rows(blocked)).bitmap, TIES, count)
    expected = best({item: scores[item] for item in reached - set(blocked)}, count)
    assert (found.tolist(), values.tolist()) == (expected, [scores[item] for item in expected])
    assert look_up(*sums, prior, rows(range(ITEMS))).tolist() == list(scores.values())
    without_prior = look_up(*sums, prior[:0], rows(range(ITEMS))).tolist()
    for catalogue in (ITEMS, 10**6):
        found = sums_at(rows(sources), strengths, *lists, catalogue, rows(range(ITEMS)))
        assert found.tolist() == without_prior


@given(ranked, ranked)
def test_figures_beside_the_usual_ones(items, wanted):
    rng = np.random.default_rng(3)
    figures, recency = rng.random((5, ITEMS // 2), np.float32), rng.random(len(items), np.float32)
    own, usual = beside_usual(figures, rows(items), recency, rows(wanted))
    assert own.tolist() == figures.take(rows(wanted), axis=1, mode="clip").tolist()
    mean = figures.take(rows(items), axis=1, mode="clip") @ recency / max(recency.sum(), 1)
    assert usual == pytest.approx(mean, rel=1e-5)


@given(st.lists(st.integers(-9, 9), max_size=ITEMS), with_unknowns, counts)
def test_a_shortlist_holds_the_best_allowed_items_and_their_ties(values, blocked, count):
    items = TIES[: len(values)].astype(np.int32)
    allowed = {i: v for i, v in zip(items.tolist(), values, strict=True) if i not in blocked}
    bitmap = Gate.all_but(ITEMS, rows(blocked)).bitmap
    found, scores = shortlist(items, np.array(values, np.float32), bitmap, count)
    listed = dict(zip(found.tolist(), scores.tolist(), strict=True))
    assert listed.items() <= allowed.items()
    assert best(listed, count) == best(allowed, count)


def test_a_full_table_does_not_search_for_ever():
    sums = sum_neighbours(
        rows([0]),
        np.ones(1, np.float32),
        np.array([0, 16]),
        rows(range(16)),
        np.ones(16, np.float32),
        16,
    )
    assert look_up(*sums, np.empty(0, np.float32), rows([3, 16])).tolist() == [1, 0]


@given(st.lists(st.tuples(st.integers(-1, 5), st.integers(0, 6)), min_size=1), st.booleans())
def test_visits_are_runs_of_one_time_or_single_events_without_times(events, timed):
    events = sorted(events, key=lambda event: event[1])
    labels = [time if timed else place for place, (_, time) in enumerate(events)]
    newest_first = sorted(set(labels), reverse=True)
    times = np.array(labels if timed else [NO_TIME] * len(events))
    table, sums = sum_visits(
        rows([item for item, _ in events]), times, np.empty(0, np.float32), 2.0, 0.9, ITEMS
    )
    for item in range(6):
        own = {label for (each, _), label in zip(events, labels, strict=True) if each == item}
        ages = sorted((newest_first.index(at), (labels[-1] - at) * timed) for at in own)
        score = sum(0.9**visits * 0.5 ** (waited / 2) for visits, waited in ages)
        expected = [score, len(own), len(own) / len(newest_first), *(ages[0] if own else (0, 0))]
        found = [look_up(table, each, np.empty(0, np.float32), rows([item]))[0] for each in sums]
        assert found == pytest.approx(expected, rel=1e-5)


@given(st.lists(st.integers(0, ITEMS - 1), max_size=8), ranked)
def test_sparse_cosines_are_the_dense_products(items, others):
    rng = np.random.default_rng(2)
    tokens = rng.integers(12, size=(ITEMS, 4)).astype(np.int32)
    weights = rng.integers(-2, 3, tokens.shape).astype(np.float32)
    dense = (np.eye(12)[tokens] * weights[:, :, None]).sum(axis=1)
    found = sparse_cosines(tokens, weights, rows(items), rows(others))
    np.testing.assert_array_equal(found, dense[rows(items)] @ dense[rows(others)].T)


@given(ranked, ranked)
def test_an_item_s_rank_is_its_place_or_the_one_for_missing(listed, asked):
    expected = [listed.index(item) + 1 if item in listed[:20] else 21 for item in asked]
    ranks = np.arange(1, 22, dtype=np.float32)
    assert by_rank(rows(listed), rows(asked), ranks).tolist() == expected
