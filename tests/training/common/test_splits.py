import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nextpick.errors import InputError
from nextpick_training.common.metrics import build_hit_matrix, list_metrics
from nextpick_training.common.splits import (
    MAX_BASKETS_PER_USER,
    case_weights,
    last_basket_split,
    leave_one_out_split,
    sample_validation_cases,
    sampled_split,
    split_for_testing,
    temporal_split,
    validation_split,
)
from tests.support.shop import dataset_of

logs = st.lists(
    st.tuples(st.sampled_from("uvwx"), st.sampled_from("abcdefgh"), st.integers(0, 12)), min_size=4
).map(lambda rows: dataset_of(rows).events)


def test_leave_one_out_takes_the_last_row_among_equal_times():
    data = dataset_of([("u", "c", 5), ("u", "b", 5), ("u", "a", 1), ("alone", "a", 9)])
    (case,) = leave_one_out_split(data.events).sample_cases(data.events, "hide", seed=0)
    assert data.items.ids.ids(case.context(data.events).items) == ["a", "c"]
    assert data.items.ids.ids(case.targets) == ["b"]


@given(logs)
def test_leave_one_out_learns_from_all_but_each_target(log):
    split = leave_one_out_split(log)
    cases = split.sample_cases(log, "allow", seed=0)
    assert sorted(case.start for case in cases) == np.flatnonzero(~split.is_training).tolist()
    assert all(case.start == log.user_slice(case.user).stop - 1 for case in cases)
    assert len(cases) == (log.lengths > 1).sum()


@given(logs, st.sampled_from(["hide", "allow"]))
def test_temporal_leaks_no_future_and_splits_no_basket(log, seen):
    assume((log.times < log.times.max()).mean() >= 0.5)
    split = temporal_split(log)
    assert log.times[split.is_training].max() < log.times[~split.is_training].min()
    for case in split.sample_cases(log, seen, seed=0):
        history = case.context(log)
        now = log.times[case.start]
        is_user = log.users == case.user
        assert history.items.tolist() == log.items[is_user & (log.times < now)].tolist()
        basket = set(log.items[is_user & (log.times == now)].tolist())
        assert set(case.targets) == basket - set(history.items if seen == "hide" else ()) != set()
        assert not split.is_training[case.start]


def test_temporal_cuts_at_nine_tenths_and_samples_a_heavy_user():
    log = dataset_of([("light" if n == 999 else "heavy", str(n), n) for n in range(1000)]).events
    split = temporal_split(log)
    cases = split.sample_cases(log, "hide", seed=0)
    assert (split.is_training.sum(), len(cases)) == (900, MAX_BASKETS_PER_USER + 1)
    user_weights = np.bincount([case.user for case in cases], weights=case_weights(cases))
    assert user_weights == pytest.approx([0.5, 0.5])


def test_one_busy_user_at_the_end_does_not_take_over_the_held_out_period():
    people = [(f"u{n % 200}", str(n), n) for n in range(1000)]
    bot = [("bot", str(n), 1000 + n) for n in range(500)]
    log = dataset_of(people + bot).events
    held_out_users = np.unique(log.users[~temporal_split(log).is_training])
    assert len(held_out_users) > 50


@pytest.mark.parametrize("time", [(), (7,)])
def test_without_usable_times_validation_leaves_one_out_unless_told_otherwise(time):
    log = dataset_of([("u", item, *time) for item in "abc"]).events
    assert validation_split(log, None).name == "leave-one-out"
    with pytest.raises(InputError, match="--split leave-one-out"):
        validation_split(log, "temporal")


def test_validation_never_takes_the_only_thing_to_learn_from():
    log = dataset_of([("u", "a", 1), ("u", "a", 2), ("u", "b", 3)]).events
    assert validation_split(log, None).is_training.all()


def test_metrics_match_a_worked_example():
    hits = build_hit_matrix(
        [np.array([7, 1, 8, 2]), np.array([], int)], [np.array([1, 2, 3]), np.array([1])]
    )
    ndcg = (1 / np.log2(3) + 1 / np.log2(5)) / (1 + 1 / np.log2(3) + 1 / 2)
    expected = {"hr@10": 1, "recall@10": 2 / 3, "ndcg@10": ndcg, "mrr@10": 1 / 2}
    metrics = list_metrics(hits, np.array([3, 1]))
    assert {name: float(values[0]) for name, values in metrics.items()} == pytest.approx(expected)
    assert not any(values[1] for values in metrics.values())


def test_a_few_returning_customers_are_too_few_to_validate_by_time():
    orders = [(f"u{n}", item, n) for n in range(400) for item in "abc"]
    for returning, name in ((29, "leave-one-out"), (30, "temporal")):
        log = dataset_of(orders + [(f"u{n}", "d", 400) for n in range(returning)]).events
        assert validation_split(log, None).name == name


def test_sampled_predicts_the_first_later_item_seen_in_training_among_untouched_negatives():
    rows = [("u", item) for item in [*"abcdefgh", "only held out", "7"]]
    data = dataset_of(rows + [("v", str(n)) for n in range(200)] + [("one event", "a")])
    split = sampled_split(data.events)
    assert np.bincount(data.events.users[split.is_training]).tolist() == [8, 160]
    (case,) = split.sample_cases(data.events, "hide", seed=0)
    candidates = data.items.ids.ids(case.candidates)
    assert (data.items.ids.ids(case.targets), candidates[0]) == (["7"], "7")
    assert len(set(candidates)) == 100
    assert set(candidates) <= {str(n) for n in range(160)}


def test_allowing_seen_items_is_validated_only_where_people_come_back():
    for last, modes in (("c", ["hide"]), ("a", ["hide", "allow"])):
        log = dataset_of([(f"u{n}", item) for n in range(40) for item in ("a", "b", last)]).events
        assert list(sample_validation_cases(log, leave_one_out_split(log), "hide", seed=0)) == modes


@given(logs)
def test_last_basket_holds_out_the_whole_last_basket_of_each_returning_user(log):
    split = last_basket_split(log)
    for user in range(log.user_count):
        times = log.times[log.user_slice(user)]
        is_held_out = (times == times.max()) & (times > times.min())
        assert (split.is_training[log.user_slice(user)] == ~is_held_out).all()
    in_baskets = [event for start, end in split.baskets for event in range(start, end)]
    assert in_baskets == np.flatnonzero(~split.is_training).tolist()


@pytest.mark.parametrize(
    ("time_of", "basket_count_of", "basket_size", "name"),
    [
        (lambda user, number: number, lambda user: 2 + user % 9, 3, "last-basket"),
        (lambda user, number: number + user % 5, lambda user: 2 + user % 9, 3, "temporal"),
        (lambda user, number: number * (1 + user % 2), lambda user: 2 + user % 9, 3, "temporal"),
        (lambda user, number: number, lambda user: 5, 3, "temporal"),
        (lambda user, number: number, lambda user: 1 if user % 3 else 5, 3, "temporal"),
        (lambda user, number: number, lambda user: 2 + user % 9, 1, "temporal"),
    ],
    ids=["numbered", "later starts", "gaps", "one end", "mostly one visit", "single events"],
)
def test_last_baskets_are_the_default_only_where_times_number_the_baskets(
    time_of, basket_count_of, basket_size, name
):
    rows = [
        (str(user), f"{number}-{line}", time_of(user, number))
        for user in range(300)
        for number in range(basket_count_of(user))
        for line in range(basket_size)
    ]
    log = dataset_of(rows).events
    for make_split in (validation_split, split_for_testing):
        assert make_split(log, None).name == name
        assert make_split(log, "temporal").name == "temporal"
        assert make_split(log, "last-basket").name == "last-basket"
