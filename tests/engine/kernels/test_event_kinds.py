"""The kernels that weigh and split a history, each beside a plain reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nextpick.data.events import NO_TIME
from nextpick.kernels.event_kinds import (
    DISLIKE,
    NEUTRAL,
    PURCHASE,
    cancel_events,
    group_repeated_pairs,
    split_history,
    weigh_events,
)

PAIRS = st.integers(-1, 6) | st.sampled_from([1 << 32, (1 << 32) + 1, 5 << 40])
SEEDS = st.integers(0, 999)


@given(st.lists(PAIRS | st.integers(0, 10**6), max_size=60))
def test_the_events_of_a_repeated_pair_come_together_and_oldest_first(pairs):
    order = group_repeated_pairs(np.array(pairs, np.int64)).tolist()
    grouped_pairs = list(dict.fromkeys(pairs[event] for event in order))
    assert set(grouped_pairs) == {pair for pair in pairs if pairs.count(pair) > 1}
    assert order == [
        event for grouped in grouped_pairs for event, pair in enumerate(pairs) if pair == grouped
    ]


@given(st.lists(PAIRS, max_size=30), st.booleans(), st.booleans(), SEEDS)
def test_weights_are_those_of_cancelling_all_events_in_sorted_order(
    pairs, any_is_bought, uses_quantities, seed
):
    rng = np.random.default_rng(seed)
    pairs = np.array(pairs, np.int64)
    rule_weights = np.array([0, 1, 4], np.float32)
    rules = rng.integers(3, size=len(pairs))
    kinds = rng.integers(NEUTRAL + 1, size=len(pairs)).astype(np.int8)
    endorses = rng.random(len(pairs)) < 0.5
    quantities = rng.choice([np.nan, 0, 1, 3], len(pairs))

    expected = rule_weights[rules] * (kinds <= PURCHASE)
    expected_kinds = kinds.copy()
    left = quantities.copy()
    order = np.argsort(pairs, kind="stable")
    cancel_events(order, pairs, expected_kinds, any_is_bought, endorses, expected, left)
    if uses_quantities:
        expected *= np.where(np.isnan(left), 1, np.log2(1 + left))

    weights = weigh_events(
        pairs, rules, kinds, endorses, quantities, rule_weights, any_is_bought, uses_quantities, 5.0
    )
    np.testing.assert_allclose(weights, expected.clip(max=5), rtol=1e-6)
    assert kinds.tolist() == expected_kinds.tolist()


@given(st.integers(0, 30), SEEDS)
def test_a_history_is_split_by_weight_kind_and_age(length, seed):
    rng = np.random.default_rng(seed)
    now = 10
    items = rng.integers(-1, 9, length).astype(np.int32)
    times = rng.choice([NO_TIME, 4, 5, 6, now, now + 3], length)
    rules = rng.integers(3, size=length)
    kinds = rng.choice([PURCHASE, DISLIKE], length).astype(np.int8)
    weights = rng.choice([0, 2], length).astype(np.float32)
    seen_spans = np.array([0, 5, np.inf])
    dislike_spans = np.array([np.inf, 0, 5])

    ages = np.maximum(now - times, 0)
    expected = [
        *(column[weights > 0] for column in (items, times, weights)),
        items[ages < seen_spans[rules]],
        items[(kinds == DISLIKE) & (ages < dislike_spans[rules])],
    ]
    found = split_history(items, times, rules, kinds, weights, seen_spans, dislike_spans, now)
    assert [column.tolist() for column in found] == [column.tolist() for column in expected]
