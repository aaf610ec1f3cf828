import numpy as np
import pytest

from nextpick.ranking.fusion import MIN_FUSION_WEIGHT, Fusion
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.common.splits import HeldOutCase
from nextpick_training.ranking.weight_search import tune_fusion

ITEMS = 300


def simulate(seed, **sharpness):
    """Return lists and cases. Each path ranks by noise, plus its sharpness for the target."""
    rng = np.random.default_rng(seed)
    cases = [HeldOutCase(user, 0, rng.integers(ITEMS, size=1)) for user in range(500)]

    def ranked(case, lift):
        scores = rng.normal(size=ITEMS) + lift * (np.arange(ITEMS) == case.targets[0])
        return np.argsort(-scores)[:100].astype(np.int32)

    lists = [{name: ranked(case, lift) for name, lift in sharpness.items()} for case in cases]
    return lists, cases


def fused(fusion, case_lists):
    batch = {name: rows[None] for name, rows in case_lists.items()}
    return fusion.fuse(batch, 1, np.arange(ITEMS), 10).rows[0]


def score(fusion, lists, cases):
    fused_lists = [fused(fusion, case_lists) for case_lists in lists]
    return mean_ndcg(fused_lists, cases)


def test_tuned_weights_beat_equal_ones_and_the_best_path_on_new_cases():
    paths = {"strong": 2.0, "fair": 1.4, "noise": 0.0, "misleading": -2.0, "droppable": -2.0}
    fusion = tune_fusion(*simulate(0, **paths), optional={"droppable"})
    assert fusion.weights["strong"] == 1 > fusion.weights["fair"] > fusion.weights["noise"]
    assert (fusion.weights["misleading"], fusion.weights["droppable"]) == (MIN_FUSION_WEIGHT, 0)
    unseen = simulate(1, **paths)
    for baseline in (dict.fromkeys(paths, 1.0), {"strong": 1.0}):
        assert score(fusion, *unseen) > score(Fusion(weights=baseline), *unseen) + 0.03


def test_an_optional_path_stays_only_if_it_helps():
    lists, cases = simulate(0, strong=2.0, fair=1.6, noise=0.0, more_noise=0.0)
    fusion = tune_fusion(lists, cases, optional={"fair", "noise", "more_noise"})
    assert fusion.paths == ("strong", "fair")


def test_tuning_ends_with_usable_weights_when_no_path_finds_any_target():
    fusion = tune_fusion(*simulate(0, first=-99.0, second=-99.0), optional=set())
    assert sorted(fusion.weights.values()) == pytest.approx([MIN_FUSION_WEIGHT, 1])


def test_when_no_other_path_helps_the_best_one_keeps_its_order():
    lists, cases = simulate(0, strong=3.0, noise=0.0, more_noise=0.0, yet_more=0.0)
    fusion = tune_fusion(lists, cases, optional=set())
    for case_lists in lists:
        assert fused(fusion, case_lists).tolist() == case_lists["strong"][:10].tolist()


def test_a_path_that_finds_nothing_gets_no_weight_though_the_others_do_best_together():
    cases = [HeldOutCase(user, 0, np.array([0], np.int32)) for user in range(40)]
    nothing = np.empty(0, np.int32)
    lists = {"empty": nothing, "one": np.array([1, 2, 0]), "other": np.array([3, 4, 0])}
    fusion = tune_fusion([lists] * len(cases), cases, optional={"empty"})
    assert fusion.weights["empty"] == 0
    assert max(fusion.weights.values()) == 1
