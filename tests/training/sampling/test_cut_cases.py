import numpy as np
import pytest

from nextpick.config.rules import SiteRules
from nextpick_training.sampling.groups import GroupedLog
from nextpick_training.sampling.similar_cases import sample_cut_cases
from tests.support import shop


def cut_cases(training_count, length, users=40):
    """Of users who each choose a to e, and whose first `training_count` events are learned."""
    data = shop.dataset_of([(f"u{user}", item) for user in range(users) for item in "abcde"])
    groups = GroupedLog(data.events, SiteRules()).for_relation(None)
    is_held_out = np.asarray(data.events.positions >= training_count)
    return [
        tuple(
            "".join(data.items.ids.ids(rows)) for rows in (case.given, case.targets, case.excluded)
        )
        for case in sample_cut_cases(groups, is_held_out, length, seed=0, max_cases=35)
    ]


@pytest.mark.parametrize(
    ("training_count", "length", "expected"),
    [(0, 1, ("a", "bcde", "a")), (1, 3, ("abc", "de", "abc")), (4, 2, ("cd", "e", "abcd"))],
)
def test_the_targets_are_held_out_and_follow_the_given_items(training_count, length, expected):
    assert cut_cases(training_count, length) == [expected] * 35


def test_there_are_no_cases_without_enough_groups_that_have_a_target():
    assert not cut_cases(training_count=0, length=5)
    assert not cut_cases(training_count=5, length=1)
    assert not cut_cases(training_count=0, length=1, users=20)
