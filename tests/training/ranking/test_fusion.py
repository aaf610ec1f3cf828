import numpy as np
import pytest

from nextpick.ranking.fusion import MIN_FUSION_WEIGHT, Fusion
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.common.splits import HeldOutCase
from nextpick_training.ranking.fusion import tune_fusion

ITEMS = 300


def world(seed, **sharpness):
    """Each path ranks by noise of its own, with the target raised by the path's sharpness."""
    rng = np.random.default_rng(seed)
    cases = [HeldOutCase(user, 0, rng.integers(ITEMS, size=1)) for user in range(500)]

    def ranked(case, lift):
        scores = rng.normal(size=ITEMS) + lift * (np.arange(ITEMS) == case.targets[0])
        return np.argsort(-scores)[:100].astype(np.int32)

    return [{name: ranked(case, lift) for name, lift in sharpness.items()} for case in cases], cases


def fused(fusion, found):
    lists = {name: rows[None] for name, rows in found.items()}
    return fusion.fuse(lists, 1, np.arange(ITEMS), 10).rows[0]


def score(fusion, found, cases):
    lists = [fused(fusion, each) for each in found]
    return mean_ndcg(lists, cases)


def test_tuned_weights_beat_equal_ones_and_the_best_path_on_new_cases():
    paths = {"strong": 2.0, "fair": 1.4, "noise": 0.0, "misleading": -2.0, "spare": -2.0}
    fusion = tune_fusion(*world(0, **paths), optional={"spare"})
    assert fusion.weights["strong"] == 1 > fusion.weights["fair"] > fusion.weights["noise"]
    assert (fusion.weights["misleading"], fusion.weights["spare"]) == (MIN_FUSION_WEIGHT, 0)
    unseen = world(1, **paths)
    for rival in (dict.fromkeys(paths, 1.0), {"strong": 1.0}):
        assert score(fusion, *unseen) > score(Fusion(weights=rival), *unseen) + 0.03


def test_an_optional_path_stays_only_if_it_helps():
    found, cases = world(0, strong=2.0, fair=1.6, noise=0.0, more_noise=0.0)
    fusion = tune_fusion(found, cases, optional={"fair", "noise", "more_noise"})
    assert fusion.paths == ("strong", "fair")


def test_tuning_ends_with_usable_weights_when_no_path_finds_any_target():
    fusion = tune_fusion(*world(0, first=-99.0, second=-99.0), optional=set())
    assert sorted(fusion.weights.values()) == pytest.approx([MIN_FUSION_WEIGHT, 1])


def test_when_no_other_path_helps_the_best_one_keeps_its_order():
    found, cases = world(0, strong=3.0, noise=0.0, more_noise=0.0, yet_more=0.0)
    fusion = tune_fusion(found, cases, optional=set())
    for each in found:
        assert fused(fusion, each).tolist() == each["strong"][:10].tolist()
