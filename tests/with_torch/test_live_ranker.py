import time

import numpy as np
import pytest

from nextpick.ranking.ranker import RECALL_DEPTH, NetworkRanker, Ranker, feature_names
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import HeldOutCase
from nextpick_training.ranking.examples import LabelledList, RankerExamples
from nextpick_training.ranking.live_ranker import choose_live_ranker, score_lists
from nextpick_training.ranking.network import fit_network_ranker, sample_candidates

PATHS = ["ibcf"]


def examples(seed, appeal, users=1000, length=60, paths=PATHS):
    """Each user takes the most appealing of some random candidates. The last feature is fixed."""
    rng = np.random.default_rng(seed)
    lists = {}
    for user in range(users):
        features = rng.normal(3, 2, (len(feature_names(paths)), length)).astype(np.float32)
        features[-1] = 1
        hits = np.arange(length) == np.argmax(appeal(features) + rng.gumbel(size=length))
        lists[user] = LabelledList(features, hits)
    cases = [HeldOutCase(user, 0, np.zeros(1, np.int32)) for user in range(users)]
    return RankerExamples.from_lists(paths, cases, lists)


def no_line(features):
    return -4 * np.abs(features[2] - features[3])


def test_it_learns_what_no_line_can_and_scores_the_same_when_loaded(tmp_path):
    ranker, summary = choose_live_ranker(examples(0, no_line), [], Budget(), seed=0)
    unseen = examples(1, no_line, users=300)
    scores = score_lists(ranker, unseen)
    assert summary.kept
    assert unseen.weighted_ndcg(scores) > 4 * unseen.weighted_ndcg()
    assert summary.ranked == pytest.approx(unseen.weighted_ndcg(scores), abs=0.08)
    ranker.save(tmp_path)
    assert (score_lists(Ranker.load(tmp_path, PATHS), unseen) == scores).all()


def test_a_ranker_that_does_not_beat_the_fusion_is_dropped():
    lists = examples(0, lambda features: -np.arange(features.shape[1]), users=300)
    ranker, summary = choose_live_ranker(lists, [], Budget(), seed=0)
    assert ranker is None
    assert not summary.kept


@pytest.mark.parametrize("needed", ["follows", "peers"])
def test_an_optional_path_stays_only_if_the_ranker_needs_it(needed):
    paths = ["follows", "peers"]
    score = feature_names(paths).index(f"{needed}.score")
    lists = examples(0, lambda features: features[score], users=400, paths=paths)
    ranker, summary = choose_live_ranker(lists, paths, Budget(), seed=0)
    assert summary.paths == [needed]
    assert list(ranker.names) == feature_names([needed])


def test_it_still_learns_when_its_time_is_up():
    ranker = fit_network_ranker(examples(0, lambda x: x[2]), Budget(deadline=time.time() - 1), 0)
    unseen = examples(1, lambda x: x[2], users=300)
    assert unseen.weighted_ndcg(score_lists(ranker, unseen)) > 4 * unseen.weighted_ndcg()


def test_a_value_that_training_never_saw_has_no_effect():
    lists = examples(0, no_line, users=100)
    ranker = fit_network_ranker(lists, Budget(), seed=0)
    scores = score_lists(ranker, lists)
    lists.features[:, :, -1] = 1000
    assert (score_lists(ranker, lists) == scores).all()


@pytest.mark.parametrize("feature_count", [1, 4, 7])
def test_the_kernel_equals_numpy_wherever_an_item_stands(feature_count):
    rng = np.random.default_rng(0)
    shapes = (feature_count, 64), 64, 64, (feature_count, 37)
    weights, biases, outputs, features = (rng.normal(size=s).astype(np.float32) for s in shapes)
    bounds = np.array([[-1] * feature_count, [2] * feature_count], np.float32)
    ranker = NetworkRanker(bounds, weights, biases, outputs, names=())
    expected = np.maximum(features.T.clip(-1, 2) @ weights + biases, 0) @ outputs
    scores = ranker.scores(features)
    assert scores == pytest.approx(expected, abs=1e-4)
    assert (ranker.scores(features[:, 5:].copy()) == scores[5:]).all()


@pytest.mark.parametrize("length", [10, 20, RECALL_DEPTH])
def test_sampled_candidates_keep_the_hit_and_stand_for_the_whole_list(length):
    lists = examples(0, no_line, users=50, length=length)
    columns, offsets = sample_candidates(lists, np.arange(50), np.random.default_rng(0))
    assert np.take_along_axis(lists.hits, columns, axis=1).any(axis=1).all()
    assert np.exp(offsets).sum(axis=1) == pytest.approx(length, rel=0.05)
