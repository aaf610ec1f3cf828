from collections import Counter

import numpy as np
import pytest

from nextpick.data.ids import stable_hash
from nextpick.registry.metadata import GateFindings
from nextpick_training.common.splits import (
    leave_one_out_split,
    replay_split,
    sample_validation_cases,
)
from nextpick_training.promotion.baseline import BaselinePairs
from nextpick_training.promotion.comparison import (
    MAX_CASES_PER_USER,
    compare_scores,
    reserve_gate_cases,
)
from nextpick_training.promotion.verdict import build_verdict, describe_scores
from tests.support.shop import dataset_of

DAY = 86_400
SOUND = {"pairs": {"candidate": 70, "live": 100}, "missing_pairs": 0.3, "overlap": 0.3}


def baseline_pairs(rows, merge_targets=()):
    return BaselinePairs(dataset_of(rows), [*map(stable_hash, merge_targets)])


def test_only_what_the_live_version_cannot_hold_is_fresh():
    live = baseline_pairs(
        [("u", "a", 0), ("u", "b", DAY), ("v", "c", 0)], merge_targets=["merged_into"]
    )
    rows = {
        ("u", "a", 3600): False,
        ("u", "c", DAY): True,
        ("u", "b", DAY + 3600): False,
        ("u", "b", DAY + 7200): False,
        ("u", "a", 3 * DAY): True,
        ("u", "new", 4 * DAY): True,
        ("v", "c", 9 * DAY): False,
        ("newcomer", "a", 0): True,
        ("merged_into", "c", 0): False,
    }
    assert live.mark_new_events(dataset_of(rows)).tolist() == list(rows.values())


@pytest.mark.parametrize(("fresh_users", "compared"), [(199, 0), (200, 200), (900, 450)])
def test_the_gate_s_cases_are_fresh_and_nothing_is_tuned_on_them(fresh_users, compared):
    log = dataset_of([(f"u{user}", item) for user in range(1000) for item in "abc"]).events
    split = leave_one_out_split(log)
    fresh = log.users < fresh_users
    validation = sample_validation_cases(log, split, "hide", 0)
    reserved = reserve_gate_cases(log, split, fresh, validation["hide"], "hide", 0)
    starts = {case.start for case in reserved.cases}
    left = reserved.remove_from(validation)["hide"]
    assert (len(starts), len(left)) == (compared, 1000 - compared)
    assert fresh[list(starts)].all()
    assert ("199 users" in reserved.skip_reason) == (not compared)


def test_under_a_split_by_time_first_visits_count_and_a_busy_user_has_few_cases():
    rows = [(f"old{user}", item, 1) for user in range(50) for item in "ab"]
    rows += [(f"new{user}", "a", 2 + user) for user in range(600)]
    rows += [("busy", f"item{number}", 2 + number) for number in range(5000)]
    log = dataset_of(rows).events
    split = replay_split(log.times == log.times.min())
    validation = sample_validation_cases(log, split, "hide", 0)["hide"]
    reserved = reserve_gate_cases(log, split, ~split.is_training, validation, "hide", 0)
    case_counts = Counter(case.user for case in reserved.cases)
    assert sorted(case_counts.values()) == [1] * 299 + [MAX_CASES_PER_USER]


def test_users_weighed_by_their_cases_give_the_mean_over_cases():
    scores = np.repeat([[0.0, 0.5], [1.0, 0.5]], 200, axis=0)
    comparison = compare_scores(scores, 0, weights=np.repeat([3, 1], 200))
    assert (comparison.candidate, comparison.live, comparison.change) == (0.25, 0.5, -0.5)
    assert comparison.interval[0] < -0.5 < comparison.interval[1] < -0.3


@pytest.mark.parametrize(("share_kept", "refused"), [(1.0, 0), (0.98, 0), (0.6, 40)])
def test_only_a_significant_loss_of_over_five_percent_is_refused(share_kept, refused):
    rng = np.random.default_rng(0)
    verdicts = []
    for seed in range(40):
        chances = rng.beta(2, 4, (600, 1)) * [share_kept, 1]
        comparison = compare_scores((rng.random((600, 2)) < chances).astype(float), seed)
        verdicts.append(
            build_verdict(GateFindings(**SOUND, comparison=comparison), force=False).verdict
        )
    assert verdicts.count("refused") == pytest.approx(refused, abs=2)


@pytest.mark.parametrize(
    ("finding", "reason"),
    [
        (
            {"pairs": {"candidate": 19, "live": 100}, "comparable": 0, "exported": 100},
            "shrank by 81%, from 100 to 19",
        ),
        ({"missing_pairs": 0.31}, "31% of the live version's user-item pairs"),
        ({"overlap": 0.29}, "only 29%"),
    ],
)
def test_each_finding_past_its_limit_refuses_unless_forced(finding, reason):
    assert build_verdict(GateFindings(**SOUND), force=True).verdict == "passed"
    refused = build_verdict(GateFindings(**SOUND | finding), force=False)
    forced = build_verdict(GateFindings(**SOUND | finding), force=True)
    assert (refused.verdict, forced.verdict) == ("refused", "forced")
    assert [reason in sentence for sentence in refused.reasons] == [True]


def test_a_skipped_comparison_is_told_with_both_validation_scores():
    words = describe_scores(GateFindings(skipped="too few", live_validation=0.25), 0.125)
    assert all(part in words for part in ("skipped: too few", "0.1250", "0.2500"))
