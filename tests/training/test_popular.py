import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.history import build_history
from nextpick.paths.popular import Popular
from nextpick_training.paths import popular
from tests.support.jobs import job_for
from tests.support.shop import dataset_of, table

DAY = 86_400


def ranking(rows, folder, half_life_days):
    data = dataset_of(rows, item_file=table([("untouched",)]))
    job = job_for("popular", data, folder)
    popular.fit(job)
    path = Popular(job.folder, np.arange(len(data.items)), {"half_life_days": half_life_days})
    return data.items.ids.ids(path.recall(build_history(data, None), Gate(len(data.items)), 9).rows)


def test_counts_decay_from_the_latest_event(tmp_path):
    rows = [(user, "old", 0) for user in "abc"] + [(user, "new", 10 * DAY) for user in "ab"]
    assert ranking(rows, tmp_path, 1.0) == ["new", "old", "untouched"]
    assert ranking(rows, tmp_path, 30.0) == ["old", "new", "untouched"]


def test_one_user_cannot_make_a_hit(tmp_path):
    rows = [("bot", "spam")] * 50 + [("a", "liked"), ("b", "liked")]
    assert ranking(rows, tmp_path, 30.0) == ["liked", "spam", "untouched"]


def test_one_mistyped_year_does_not_make_everything_else_ancient(tmp_path):
    rows = [(user, "liked", 0) for user in "abc"] + [("a", "typo", 30_000 * DAY)]
    assert ranking(rows, tmp_path, 1.0) == ["liked", "typo", "untouched"]
