"""No single user decides what is popular, or when the data ends."""

import time
from dataclasses import replace

import numpy as np
import pytest

from nextpick.config.settings import Settings
from nextpick.data.arrays import load_arrays
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.models import transitions, trending
from nextpick_training.sampling.counts import event_age_days, log_user_counts
from tests.support.jobs import counted_scores, fit_context_for
from tests.support.shop import dataset_of

DAY = 86_400
END = 1_500_000_000


def ordinary_rows():
    """10,000 events of 500 users, over 100 days that ended years ago."""
    rng = np.random.default_rng(0)
    users = rng.integers(500, size=10_000)
    items = rng.zipf(1.3, 10_000) % 100
    times = END - rng.integers(100 * DAY, size=10_000)
    return [
        (f"u{user}", f"i{item}", int(when))
        for user, item, when in zip(users, items, times, strict=True)
    ]


def popular_items(rows, folder):
    path = folder / "events.csv"
    path.write_text("user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in rows))
    data, _ = read_dataset(choose_input_sources([path], Settings()), Settings())
    return list(counted_scores("popular", data, folder))[:10]


@pytest.mark.parametrize(
    ("users", "rows_each", "days_ahead"), [(1, 15, 27_000), (1, 15, 3), (1, 5000, 0), (4, 15, 0)]
)
def test_late_rows_of_stray_users_leave_the_popular_items_as_they_were(
    tmp_path, users, rows_each, days_ahead
):
    late = int(time.time()) + days_ahead * DAY
    strays = [(f"s{u}", f"stray{n % 15}", late) for u in range(users) for n in range(rows_each)]
    expected = popular_items(ordinary_rows(), tmp_path)
    assert popular_items(ordinary_rows() + strays, tmp_path) == expected


def test_a_row_after_the_end_is_as_new_as_one_at_the_end():
    rows = [("a", "x", END - DAY), ("a", "x", END), ("b", "x", END), ("c", "x", END + 900 * DAY)]
    assert event_age_days(dataset_of(rows).events).tolist() == [1, 0, 0, 0]


def test_one_huge_quantity_counts_as_no_more_than_the_next_user_s(tmp_path):
    rows = [("bot", "spam"), ("bot", "both"), ("a", "both"), ("b", "bought"), ("c", "bought")]
    data = dataset_of(rows, extras={"weights": np.array([10, 10, 2, 4, 4], np.float32)})
    scores = counted_scores("popular", data, tmp_path)
    votes = {item: np.expm1(score) for item, score in scores.items()}
    assert votes == pytest.approx({"bought": 8, "both": 4, "spam": 1})


def test_priors_count_users():
    log = dataset_of([("bot", "spam")] * 50 + [("a", "liked"), ("b", "liked")]).events
    assert np.expm1(log_user_counts(log)) == pytest.approx([1, 2])


def test_usual_shares_count_users_whatever_their_weights(tmp_path):
    rows = [("bot", "spam", END)] * 50 + [(user, "liked", END) for user in "abc"]
    data = dataset_of(rows)
    weighed = replace(data.events, extras={"weights": np.float32([10] * 50 + [1] * 3)})
    context = replace(fit_context_for("trending", data, tmp_path), events=weighed)
    trending.fit(context)
    assert load_arrays(context.folder)["shares"] == pytest.approx([0.25, 0.75, 0])


def test_a_user_who_repeats_a_step_does_not_outvote_others():
    rows = [("bot", "first"), ("bot", "spam")] * 500
    rows += [(user, item) for user in "abc" for item in ("first", "liked")]
    _, spam, liked = transitions.transition_counts(dataset_of(rows).events, 1.0).toarray()[0]
    assert liked == 3 > spam
