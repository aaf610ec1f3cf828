import numpy as np
import pytest

from nextpick.analytics.reports import compute_lift
from nextpick.analytics.sample_size import new_users_per_day, required_users
from nextpick.analytics.statistics import estimate_ratio
from nextpick.data.events import DAY

RUNS = 300
VARIANTS = {"control": {"k": 1, "paths": ["popular"]}, "new": {"k": 1, "paths": ["popular"]}}


def simulate_moments(rng, users, lift=0.0):
    """The users differ in how many lists they see and in how readily they click."""
    lists = 1 + rng.poisson(1.5, users)
    clicks = rng.binomial(10 * lists, rng.beta(4, 36, users) * (1 + lift))
    orders = rng.binomial(clicks, 0.3)
    totals = np.column_stack((np.ones(users), lists, 10 * lists, clicks, orders, 20 * orders))
    return totals.T @ totals


@pytest.mark.parametrize(
    ("metric", "lift", "shares"),
    [
        ("click_rate", 0.2, (0.5, 0.5)),
        ("click_rate", 0.2, (0.2, 0.8)),
        ("conversion_rate", 0.5, (0.5, 0.5)),
        ("value_per_user", 0.5, (0.25, 0.25, 0.5)),
    ],
)
def test_the_estimated_users_find_a_true_lift_four_times_in_five(metric, lift, shares):
    rng = np.random.default_rng(0)
    pilot = estimate_ratio(simulate_moments(rng, 20_000), metric)
    users = required_users(pilot, lift, shares[:2], comparisons=len(shares) - 1)

    def is_found(total):
        moments = {
            str(index): simulate_moments(rng, round(total * share), lift if index == 0 else 0)
            for index, share in enumerate(shares)
        }
        return compute_lift(moments, "0", "1", metric).verdict == "better"

    assert 0.7 < np.mean([is_found(users) for _ in range(RUNS)]) < 0.9
    assert np.mean([is_found(users // 2) for _ in range(RUNS)]) < 0.5


@pytest.mark.parametrize(
    ("users_by_day", "today", "expected"),
    [
        ({}, 5, 0),
        ({5: 40}, 5, 40),
        ({4: 40, 5: 100}, 5, 50),
        ({1: 5, 2: 105, 4: 305, 5: 306}, 5, 100),
        ({0: 9000, 1: 9500, 15: 9570}, 20, 10),
        ({0: 9000}, 20, 0),
        ({0: 9000, 20: 9080}, 20, 10),
    ],
)
def test_the_rate_of_new_users_is_that_of_the_last_whole_days(users_by_day, today, expected):
    assert new_users_per_day(users_by_day, today) == expected


def test_an_undecided_experiment_says_how_many_users_and_days_it_needs(open_site):
    site = open_site(experiments={"e": {"variants": VARIANTS}})
    site.now = (site.now // DAY + 1) * DAY + DAY // 2
    answers = [site.show(user=n) for n in range(40)]
    assert "An estimate of users and days follows" in site.experiment("e").summary

    site.send(*({"user": answer.user, "item": answer.items[0].id} for answer in answers[::4]))
    result = site.experiment("e")
    control, new = result.variants
    assert control.needed == []
    assert [estimate.lift for estimate in new.needed] == [0.5, 0.2, 0.1, 0.05, 0.02]
    estimate = new.needed[2]
    # A single test of 25% against 27.5% needs 9,700 users, and looking every day costs more.
    assert 9_700 < estimate.users < 2.5 * 9_700
    assert estimate.more_users == estimate.users - 40
    assert estimate.more_days == -(-estimate.more_users // 40)
    assert f"lift of 10% takes about {round(estimate.more_users, -3):,} more" in result.summary

    site.now += 30 * DAY
    assert "none have come lately" in site.experiment("e").summary
