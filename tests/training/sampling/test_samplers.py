from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from nextpick.recall.paths.eges import EgesSettings
from nextpick_training.sampling.pairs import PairSampler
from nextpick_training.sampling.sequences import PAD, SequenceSampler
from nextpick_training.sampling.walks import WalkSampler, build_item_graph
from tests.support import shop

HOUR = 3600


def first_batches(sampler, count):
    return list(islice(sampler.batches(np.random.default_rng(0)), count))


@given(st.lists(st.integers(2, 30), min_size=1, max_size=6), st.integers(2, 8))
def test_an_epoch_predicts_every_event_from_the_one_before(lengths, window):
    rows = [
        (f"u{user}", f"{user}-{n}") for user, length in enumerate(lengths) for n in range(length)
    ]
    log = shop.dataset_of(rows).events  # Item rows count up through each history.
    sampler = SequenceSampler(log, window, None, predict_first=False)
    predicted = set()
    for batch in first_batches(sampler, int(sampler.steps_per_epoch) + 1):
        assert batch.windows.items.shape[1] <= window
        assert (batch.windows.items[batch.windows.is_real] == batch.targets - 1).all()
        assert (batch.windows.items[~batch.windows.is_real] == PAD).all()
        predicted |= set(batch.targets.tolist())
    assert predicted == set(log.items[log.positions > 0].tolist())


def test_a_negative_is_ignored_when_it_is_the_target_or_was_seen_before_a_new_one():
    log = shop.dataset_of([("u", item) for item in "abcad"]).events
    (batch,) = first_batches(SequenceSampler(log, 10, None, predict_first=False), 1)
    ignored = ["".join("abcd"[n] for n in batch.negatives[row]) for row in batch.ignored_negatives]
    assert ignored == ["ab", "abc", "a", "abcd"]


def test_log_q_is_each_negative_s_chance_of_being_drawn():
    rows = [(f"u{n // 4}", str(n if n % 2 else n % 200)) for n in range(4000)]
    sampler = SequenceSampler(shop.dataset_of(rows).events, 5, None, predict_first=False)
    batches = first_batches(sampler, 200)
    estimates = [np.exp(-batch.log_q).sum() for batch in batches]
    assert np.mean(estimates) == pytest.approx(len({item for _, item in rows}), rel=0.02)


def edges(rows, settings=None, **fields):
    data = shop.dataset_of(rows, **fields)
    graph = build_item_graph(data.events, len(data.items), settings or EgesSettings()).todok()
    return {"".join(data.items.ids.ids(np.array(pair))): count for pair, count in graph.items()}


def test_visits_are_cut_at_a_gap_from_the_previous_event():
    times = [0, HOUR, 2 * HOUR, 3 * HOUR + 1, 3 * HOUR + 2]
    rows = [("u", item, time) for item, time in zip("abcab", times, strict=True)]
    rows.append(("v", "c", 3 * HOUR + 3))
    assert edges(rows) == {"ab": 2, "bc": 1}


def test_accidental_clicks_and_over_active_users_are_dropped():
    rows = [("u", item, 0) for item in "abc"] + [("bot", item, 0) for item in "cbacba"]
    dwells = np.array([np.nan, 0.4, 1.0, *[9] * 6])
    assert edges(rows, EgesSettings(max_user_events=5), extras={"dwells": dwells}) == {"ac": 1}


def test_people_who_read_one_item_a_day_still_make_a_graph():
    rows = [("u", item, day * 24 * HOUR) for day, item in enumerate("abcde")]
    assert edges([*rows, ("v", "a", 0), ("v", "b", 5)]) == {"ab": 2, "bc": 1, "cd": 1, "de": 1}


def test_walks_follow_the_weights_and_stop_at_dead_ends():
    graph = sparse.csr_matrix(([1.0, 2, 7], ([0, 0, 0], [1, 2, 3])), shape=(4, 4))
    walks = WalkSampler(graph).sample_walks(np.zeros(20_000, int), np.random.default_rng(0))
    assert np.bincount(walks[:, 1]) / len(walks) == pytest.approx([0, 0.1, 0.2, 0.7], abs=0.01)
    assert (walks[:, 2:] == PAD).all()


def test_the_node2vec_bias_weighs_going_back_and_going_outward():
    graph = sparse.csr_matrix(([1.0] * 5, ([0, 0, 1, 1, 1], [1, 2, 0, 2, 3])), shape=(4, 4))
    sampler = WalkSampler(graph, return_bias=4, outward_bias=0.5)
    walks = sampler.sample_walks(np.zeros(20_000, int), np.random.default_rng(0))
    third = Counter(walks[walks[:, 1] == 1, 2].tolist())
    shares = [third[node] / third.total() for node in (0, 2, 3)]
    assert shares == pytest.approx(np.array([4, 1, 0.5]) / 5.5, abs=0.015)


@given(st.lists(st.tuples(st.sampled_from("uvw"), st.sampled_from("abcdefgh")), min_size=1))
def test_an_epoch_of_pairs_has_each_positive_and_as_many_different_negatives(rows):
    log = shop.dataset_of(rows).events
    sampler = PairSampler(log)
    drawn = Counter()
    for batch in first_batches(sampler, int(sampler.steps_per_epoch)):
        drawn.update(
            zip(batch.users.tolist(), batch.items.tolist(), batch.labels.tolist(), strict=True)
        )
    assert set(drawn.values()) == {1}
    for user in range(log.user_count):
        user_items = set(log.items[log.user_slice(user)].tolist())
        pairs = [(item, label) for pair_user, item, label in drawn if pair_user == user]
        positives = {item for item, label in pairs if label == 1}
        negatives = {item for item, label in pairs if label == 0}
        assert positives == user_items
        assert not negatives & user_items
        assert len(negatives) == min(len(user_items), len(set(log.items)) - len(user_items))
