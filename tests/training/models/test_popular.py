import numpy as np
import pytest

from tests.support.jobs import counted_scores, counted_signals
from tests.support.shop import dataset_of, table

DAY = 86_400


def ranking(rows, folder):
    return list(
        counted_scores("popular", dataset_of(rows, item_file=table([("untouched",)])), folder)
    )


def test_counts_decay_from_the_data_s_end(tmp_path):
    for days, order in ((10, ["old", "new"]), (30, ["new", "old"])):
        rows = [(user, "old", 0) for user in "abc"] + [(user, "new", days * DAY) for user in "ab"]
        assert ranking(rows, tmp_path) == [*order, "untouched"]


def test_one_user_cannot_make_a_hit(tmp_path):
    rows = [("bot", "spam")] * 50 + [("a", "liked"), ("b", "liked")]
    assert ranking(rows, tmp_path) == ["liked", "spam", "untouched"]


def test_one_mistyped_year_does_not_make_everything_else_ancient(tmp_path):
    rows = [(user, "liked", 0) for user in "abc"] + [("a", "typo", 30_000 * DAY)]
    assert ranking(rows, tmp_path) == ["liked", "typo", "untouched"]


def test_signals_tell_what_comes_late_in_histories(tmp_path):
    data = dataset_of([(user, item) for user in "uvw" for item in ("starter", "dessert")])
    signals = counted_signals("popular", data, tmp_path, ["starter", "dessert"], recent=["starter"])
    assert signals["as_last"] == pytest.approx([0, np.log(4)])
    assert signals["stage"] == pytest.approx([1.75 / 5, 3.25 / 5])
    assert signals["from_stage"] == pytest.approx([0, 1.5 / 5])
