from math import log2

import numpy as np
import pytest

from nextpick_training.evaluation.user_metrics import (
    accuracy_by_user,
    catalogue_coverage,
    novelty_by_user,
)
from tests.support import shop
from tests.support.holdouts import holdout_of, lists_of

# Training events: a 3, b 2, and c, d and e 1 each. x has none, and is not in the catalogue.
HOLDOUT = holdout_of({"ann": "a b | c d x", "bob": "a b c | d | e", "cy": "a d e"})
LISTS = lists_of(HOLDOUT, "e c d", "d e", "")


def test_accuracy_is_averaged_within_each_user():
    metrics = accuracy_by_user(HOLDOUT, LISTS)
    dcg = 1 / log2(3) + 1 / log2(4)
    assert metrics["hr@10"] == pytest.approx([1, 1 / 2])
    assert metrics["recall@10"] == pytest.approx([2 / 3, 1 / 2])
    assert metrics["ndcg@10"] == pytest.approx([dcg / (1 + dcg), 1 / 2])
    assert metrics["mrr@10"] == pytest.approx([1 / 2, 1 / 2])


def test_a_group_counts_only_its_own_targets_and_the_cases_that_have_one():
    metrics = accuracy_by_user(HOLDOUT, LISTS, HOLDOUT.data.items.ids.row("d") == HOLDOUT.targets)
    assert metrics["recall@10"] == pytest.approx([1, 1])
    assert metrics["mrr@10"] == pytest.approx([1 / 3, 1])


def test_novelty_is_the_mean_self_information_of_what_is_listed():
    novelty = novelty_by_user(HOLDOUT, lists_of(HOLDOUT, "a c", "b", ""))["novelty@10"]
    assert novelty == pytest.approx([(log2(13 / 4) + log2(13 / 2)) / 2, log2(13 / 3)])


def test_the_long_tail_is_all_but_the_most_popular_fifth():
    shares = novelty_by_user(HOLDOUT, lists_of(HOLDOUT, "a b c d", "a", "e"))["long_tail@10"]
    assert shares == pytest.approx([3 / 4, 1 / 2])


def test_a_user_with_only_empty_lists_has_no_novelty():
    assert np.isnan(novelty_by_user(HOLDOUT, lists_of(HOLDOUT, "", "a", ""))["novelty@10"][0])


def test_coverage_is_of_the_items_that_could_be_recommended():
    assert catalogue_coverage(HOLDOUT, LISTS) == 3 / 5
    listed = holdout_of({"ann": "a b | x"}, shop.table([("new", "red")], colour="category"))
    assert catalogue_coverage(listed, lists_of(listed, "new")) == 1 / 3
