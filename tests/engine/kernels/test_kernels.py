"""Each compiled loop beside a plain reference, for batches of batches_of requests."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import decode_path_bits, stack_padded
from nextpick.data.events import NO_TIME, SECOND
from nextpick.kernels.histories import GAP_EDGES, candidate_and_history_stats
from nextpick.kernels.scoring import apply_ranker_scores, dot_products
from nextpick.kernels.sparse import (
    look_up_ragged,
    sparse_cosines,
    sum_neighbours,
    sum_neighbours_for_items,
    sum_visits,
)
from nextpick.kernels.topk import all_allowed, shortlist_top_k, top_k, top_k_ragged
from nextpick.ranking.fusion import Fusion
from nextpick.ranking.ranker import TreeRanker
from nextpick.recall.context import Batch, RecallContext

ITEMS = 70
TIE_BREAKERS = np.random.default_rng(0).permutation(ITEMS)
ranked = st.lists(st.integers(0, ITEMS - 1), unique=True, max_size=25)
with_unknowns = st.lists(st.integers(-1, ITEMS - 1), max_size=25)
counts = st.integers(1, 30)


def batches_of(*parts):
    """For batch part, a list with an entry for batch request."""
    requests = st.lists(st.tuples(*parts), min_size=1, max_size=3)
    return requests.map(lambda batch: list(zip(*batch, strict=True)))


def rows(values):
    return np.array(values, np.int32)


def table(lists):
    return stack_padded(list(map(rows, lists)))


def unpadded(found):
    return [[row for row in padded if row >= 0] for padded in found.tolist()]


def bitmaps(blocked):
    return np.array([ItemMask.all_except(ITEMS, rows(items)).bitmap for items in blocked])


def best(scores, count):
    return sorted(scores, key=lambda item: (-scores[item], TIE_BREAKERS[item]))[:count]


@given(ranked, with_unknowns, counts)
def test_a_mask_passes_all_but_the_blocked_in_order(order, blocked, count):
    passed = ItemMask.all_except(ITEMS, rows(blocked)).first_allowed(rows(order), count)
    assert passed.tolist() == [item for item in order if item not in blocked][:count]
    assert all_allowed(table([order, []]), bitmaps([blocked, order])) == {*order}.isdisjoint(
        blocked
    )


@given(ranked)
def test_a_mask_can_allow_only_some(allowed):
    assert ItemMask.from_rows(ITEMS, rows(allowed)).first_allowed(
        rows(range(ITEMS)), 99
    ).tolist() == sorted(allowed)


@given(
    batches_of(ranked),
    st.lists(
        st.integers(-2, 2) | st.floats(width=32, allow_nan=False), min_size=ITEMS, max_size=ITEMS
    ),
    counts,
)
def test_the_best_are_found_at_any_scale_and_ties_go_by_hash(requests, values, count):
    items = table(requests[0])
    values = np.array(values, np.float32)
    found, scores, columns = top_k(items, values[items], TIE_BREAKERS, count)
    assert unpadded(found) == [
        best({i: values[i] for i in candidates}, count) for candidates in requests[0]
    ]
    real = found >= 0
    assert (scores == values[found])[real].all()
    assert (np.take_along_axis(items, columns, axis=1) == found)[real].all()


@given(batches_of(ranked, ranked, ranked), st.sampled_from([2.0, 60.0]), counts)
def test_fusion_sums_weighted_reciprocal_ranks(lists, c, count):
    weights = {"a": 1.0, "b": 1.0, "c": 0.25}
    found = dict(zip("abc", lists, strict=True))
    tables = {name: table(path_lists) for name, path_lists in found.items()}
    fused = Fusion(weights=weights, c=c).fuse(tables, len(lists[0]), TIE_BREAKERS, count)
    for request, items in enumerate(unpadded(fused.rows)):
        scores = defaultdict(float)
        sources = defaultdict(tuple)
        for name in found:
            for rank, item in enumerate(found[name][request], 1):
                scores[item] += weights[name] / (c + rank)
                sources[item] += (name,)
        assert items == best(scores, count)
        for item, score, bits in zip(
            items, fused.scores[request], fused.path_bits[request], strict=False
        ):
            assert score == scores[item]
            assert decode_path_bits(bits, fused.path_names) == sources[item]


@given(batches_of(with_unknowns, with_unknowns, ranked), counts, st.sampled_from([ITEMS, 10**6]))
def test_neighbours_are_summed_and_the_prior_added(requests, count, catalogue):
    sources, blocked, wanted = requests
    learned = ITEMS - 10
    rng = np.random.default_rng(1)
    neighbours = rows([rng.permutation(ITEMS)[:5] for _ in range(learned)])
    sources = table(sources)
    weights, strengths, prior = (
        rng.integers(1, 4, shape).astype(np.float32)
        for shape in (neighbours.shape, sources.shape, learned)
    )
    dense = np.zeros((ITEMS + 1, ITEMS))
    np.put_along_axis(dense[:learned], neighbours, weights, axis=1)
    expected = (dense[sources] * strengths[:, :, None]).sum(axis=1)
    graph = np.arange(learned + 1) * 5, neighbours.ravel(), weights.ravel()
    sums = sum_neighbours(sources, strengths, *graph, catalogue)
    found, values = top_k_ragged(*sums, prior, bitmaps(blocked), TIE_BREAKERS, count)
    lookups = (
        look_up_ragged(*sums, table(wanted), 0.0),
        sum_neighbours_for_items(sources, strengths, *graph, table(wanted)),
    )
    for request, items in enumerate(unpadded(found)):
        reached = set(np.flatnonzero(expected[request]).tolist()) - set(blocked[request])
        scores = {item: expected[request, item] + prior[item : item + 1].sum() for item in reached}
        assert items == best(scores, count)
        assert values[request, : len(items)].tolist() == [scores[item] for item in items]
        for lookup in lookups:
            assert (
                lookup[request, : len(wanted[request])].tolist()
                == expected[request, wanted[request]].tolist()
            )


@given(batches_of(ranked, ranked))
def test_candidate_stats_and_their_mean_over_the_history(requests):
    items, wanted = map(table, requests)
    rng = np.random.default_rng(3)
    item_stats = rng.random((ITEMS // 2, 5), np.float32)
    recency = rng.random(items.shape, np.float32) * (items >= 0)
    candidate_stats, history_means = candidate_and_history_stats(item_stats, items, recency, wanted)
    assert (candidate_stats.transpose(1, 2, 0) == item_stats.take(wanted, 0, mode="clip"))[
        wanted >= 0
    ].all()
    sums = np.einsum("rik,ri->kr", item_stats.take(items, 0, mode="clip"), recency)
    assert history_means[:, :, 0] == pytest.approx(sums / recency.sum(axis=1).clip(min=1), rel=1e-5)


@given(batches_of(with_unknowns), st.integers(0, ITEMS), st.booleans(), counts, st.integers(0, 9))
def test_a_shortlist_holds_the_best_allowed_items_and_their_ties(blocked, size, first, count, seed):
    (blocked,) = blocked
    items = rows(range(size) if first else sorted(TIE_BREAKERS[:size]))
    values = np.random.default_rng(seed).integers(-9, 9, (len(blocked), size)).astype(np.float32)
    found = shortlist_top_k(items, values.copy(), bitmaps(blocked), count)
    for listed, scores, blocked_items in zip(unpadded(found), values, blocked, strict=True):
        allowed = {
            i: v for i, v in zip(items.tolist(), scores, strict=True) if i not in blocked_items
        }
        assert len(set(listed)) == len(listed)
        assert best({item: allowed[item] for item in listed}, count) == best(allowed, count)


EVENTS = st.lists(st.tuples(st.integers(-1, 5), st.integers(0, 6)), max_size=14).map(
    lambda events: sorted(events, key=lambda event: event[1])
)


def history_of(events, timed=True, unit=1, **more):
    times = np.array([time * unit if timed else NO_TIME for _, time in events], np.int64)
    return RecallContext(0, rows([item for item, _ in events]), times, **more)


@given(batches_of(EVENTS, st.booleans()))
def test_visits_are_runs_of_one_time_or_single_events_without_times(requests):
    batch = Batch(list(map(history_of, *requests)))
    starts, items, sums = sum_visits(
        batch.offsets, batch.items, batch.times, batch.weights, 2.0, 0.9
    )
    wanted = table([range(6)] * len(batch))
    found = np.array([look_up_ragged(starts, items, stat, wanted, 0.0) for stat in sums])
    for request, (events, timed) in enumerate(zip(*requests, strict=True)):
        labels = [time if timed else position for position, (_, time) in enumerate(events)]
        newest_first = sorted(set(labels), reverse=True)
        for item in range(6):
            visits_of_item = {
                label for (met, _), label in zip(events, labels, strict=True) if met == item
            }
            ages = sorted((newest_first.index(t), (labels[-1] - t) * timed) for t in visits_of_item)
            score = sum(0.9**visits * 0.5 ** (waited / 2) for visits, waited in ages)
            expected = (
                [score, len(visits_of_item), len(visits_of_item) / len(newest_first), *ages[0]]
                if visits_of_item
                else [0] * 5
            )
            assert found[:, request, item] == pytest.approx(expected, rel=1e-5)


@given(batches_of(EVENTS, st.booleans()), st.integers(1, 9))
def test_a_tail_has_the_last_items_and_the_gap_before_each(requests, width):
    histories = [history_of(*request, unit=3 * SECOND) for request in zip(*requests, strict=True)]
    for history, items, gaps in zip(
        histories, *Batch(histories).last_items_and_gaps(width), strict=True
    ):
        timed = np.diff(history.times) * (history.times[1:] != NO_TIME) - (
            history.times[1:] == NO_TIME
        )
        assert items.tolist() == ([-1] * width + history.items.tolist())[-width:]
        assert (
            gaps.tolist()
            == ([0] * width + GAP_EDGES.searchsorted(timed, "right").tolist())[-width:]
        )


@given(batches_of(EVENTS, st.booleans(), st.booleans()))
def test_the_latest_known_items_fade_until_they_count_for_nothing(requests):
    histories = [
        history_of(
            events, is_basket=basket, weights=np.arange(len(events), dtype="f") if w else None
        )
        for events, basket, w in zip(*requests, strict=True)
    ]
    latest = Batch(histories).recent_items(0.3)
    for history, items, recency, total in zip(histories, *latest, strict=True):
        known = np.flatnonzero(history.items >= 0)[0 if history.is_basket else -4 :]
        weights = 1 if history.weights is None else history.weights[known]
        expected = weights * (1 if history.is_basket else 0.3) ** np.arange(len(known))[::-1]
        assert items[items >= 0].tolist() == history.items[known].tolist()
        assert recency == pytest.approx([*[0] * (len(items) - len(known)), *expected])
        assert total == pytest.approx(expected.sum())


@given(batches_of(with_unknowns, ranked))
def test_sparse_cosines_are_the_dense_products(requests):
    items, others = map(table, requests)
    rng = np.random.default_rng(2)
    tokens = rng.integers(12, size=(ITEMS, 4)).astype(np.int32)
    weights = rng.integers(-2, 3, tokens.shape).astype(np.float32)
    dense = np.vstack(((np.eye(12)[tokens] * weights[:, :, None]).sum(axis=1), np.zeros(12)))
    expected = dense[others] @ dense[items].transpose(0, 2, 1)
    np.testing.assert_array_equal(sparse_cosines(tokens, weights, items, others), expected)


@given(batches_of(ranked))
def test_products_are_those_of_the_rows(requests):
    items = table(requests[0])
    rng = np.random.default_rng(4)
    vectors, queries = (rng.normal(size=(n, 33)).astype(np.float32) for n in (ITEMS, len(items)))
    expected = np.einsum("rid,rd->ri", vectors[items], queries) * (items >= 0)
    np.testing.assert_allclose(dot_products(vectors, items, queries), expected, atol=1e-5)


@given(st.integers(0, 99), st.integers(0, 600))
def test_the_ranker_walks_each_tree_to_a_leaf(seed, items):
    rng = np.random.default_rng(seed)
    features = rng.choice([0, 0.1, 0.2, 0.3], (5, items)).astype(np.float32)
    splits = rng.integers(5, size=(3, 7))
    thresholds = rng.choice([0, 0.1, 0.2, np.inf], (3, 7))
    weights = rng.random(5, np.float32)
    leaves = rng.random((3, 8), np.float32)
    expected = weights @ features
    for split, threshold, leaf in zip(splits, thresholds, leaves, strict=True):
        nodes = np.zeros(items, int)
        for _ in range(3):
            nodes = 2 * nodes + 1 + (features[split[nodes], np.arange(items)] > threshold[nodes])
        expected += leaf[nodes - 7]
    found = TreeRanker(weights, rows(splits), thresholds, leaves, names=tuple("abcde")).scores(
        features
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@given(batches_of(ranked, st.booleans()), st.integers(1, 9))
def test_ranked_items_get_softmax_shares_above_the_rest(requests, width):
    items = table(requests[0])
    rng = np.random.default_rng(5)
    fused = np.tile(1 / np.arange(2.0, items.shape[1] + 2), (len(items), 1))
    logits = rng.normal(size=items[:, :width].shape).astype(np.float32)
    expected = fused.copy()
    for request, (candidates, is_ranked) in enumerate(zip(*requests, strict=True)):
        size = len(candidates[:width])
        if is_ranked and size:
            chances = np.exp(logits[request, :size])
            expected[request, :size] = chances / chances.sum() + fused[request, size - 1]
    assert apply_ranker_scores(items, fused, logits, np.array(requests[1])) == pytest.approx(
        expected
    )


def test_a_long_list_of_equal_scores_is_ordered_by_hash():
    items = rows([range(5000)])
    ties = np.random.default_rng(0).permutation(5000)
    scores = (items % 3).astype(np.float32)
    expected = np.lexsort((ties, -scores[0]))[:4000]
    assert top_k(items, scores, ties, 4000)[0].tolist() == [expected.tolist()]
