from importlib import import_module

import numpy as np
import pytest

from nextpick.ranking.ranker import RECALL_DEPTH, Ranker, TreeRanker, feature_names
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import HeldOutCase
from nextpick_training.ranking.examples import LabelledList, RankerExamples
from nextpick_training.ranking.ranker import choose_ranker, drop_unhelpful_paths
from nextpick_training.ranking.trees import TREE_SETTINGS, booster_to_arrays

PATHS = ["popular", "ibcf"]
WIDTH = len(feature_names(PATHS))


@pytest.fixture
def lightgbm():
    try:
        return import_module("lightgbm")
    except OSError:
        pytest.skip("OpenMP is missing. Install it with: brew install libomp")


def examples(seed, appeal, users=600, length=RECALL_DEPTH // 2):
    """Each user picks one item of a list, by its `appeal` and by chance."""
    rng = np.random.default_rng(seed)
    lists = {}
    for user in range(users):
        features = rng.normal(size=(WIDTH, length)).astype(np.float32)
        picked = np.argmax(appeal(features) + rng.gumbel(size=length))
        lists[user] = LabelledList(features, hits=np.arange(length) == picked)
    cases = [HeldOutCase(user, start=0, targets=np.array([0])) for user in range(users)]
    return RankerExamples.from_lists(PATHS, cases, lists)


def ndcg_of(ranker, lists):
    scores = [ranker.scores(np.ascontiguousarray(features.T)) for features in lists.features]
    return lists.weighted_ndcg(np.array(scores))


def test_the_linear_part_recovers_a_blend_of_scores():
    ranker, summary = choose_ranker(examples(0, lambda x: 2 * x[4] - x[8]), Budget(), seed=0)
    assert summary.kept
    np.testing.assert_allclose(ranker.weights, 2 * np.eye(WIDTH)[4] - np.eye(WIDTH)[8], atol=0.25)


def test_trees_learn_what_no_line_can(tmp_path, lightgbm):
    def appeal(features):
        return 5.0 * (np.abs(features[4]) < 0.2)

    ranker, summary = choose_ranker(examples(0, appeal), Budget(), seed=0)
    ranker.save(tmp_path)
    unseen = examples(1, appeal)
    assert summary.trees > 0
    assert ndcg_of(Ranker.load(tmp_path, PATHS), unseen) > 3 * unseen.weighted_ndcg()


def test_a_ranker_that_does_not_beat_the_fusion_on_other_users_is_dropped():
    ranker, summary = choose_ranker(
        examples(0, lambda x: -0.1 * np.arange(x.shape[1])), Budget(), seed=0
    )
    assert (ranker, summary.kept) == (None, False)
    assert summary.ranked < summary.fused


@pytest.mark.parametrize(
    ("feature", "kept"), [("popular.score", "popular"), ("ibcf.score", "ibcf")]
)
def test_a_path_that_the_ranker_does_not_need_is_left_out(feature, kept):
    lists = examples(0, lambda x: x[feature_names(PATHS).index(feature)])
    assert drop_unhelpful_paths(lists, PATHS, Budget()).paths == (kept,)
    assert drop_unhelpful_paths(lists, [kept], Budget()).paths == tuple(PATHS)


def test_too_few_users_get_no_ranker():
    assert choose_ranker(examples(0, lambda x: 9 * x[4], users=40), Budget(), seed=0)[0] is None


def test_exported_trees_score_as_lightgbm_does(lightgbm):
    rows = np.random.default_rng(0).normal(size=(3000, WIDTH)).round(1).astype(np.float32)
    labels = rows[:, 0] * rows[:, 1] + (rows[:, 2] > 1)
    booster = lightgbm.train(TREE_SETTINGS, lightgbm.Dataset(rows, labels), 15)
    ranker = TreeRanker(
        np.zeros(WIDTH, np.float32), *booster_to_arrays(booster), names=tuple(feature_names(PATHS))
    )
    np.testing.assert_allclose(
        ranker.scores(np.ascontiguousarray(rows.T)), booster.predict(rows), atol=1e-5
    )


def test_leaving_a_path_out_takes_its_features_and_no_others():
    lists = examples(0, lambda x: x[0], users=2)
    kept = [
        column for column, name in enumerate(feature_names(PATHS)) if not name.startswith("popular")
    ]
    np.testing.assert_array_equal(lists.select_paths(["ibcf"]).features, lists.features[:, :, kept])
