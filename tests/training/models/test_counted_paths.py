import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick_training.common.interactions import first_interaction_indices
from nextpick_training.common.splits import leave_one_out_split
from nextpick_training.models import ibcf, repeat, transitions
from nextpick_training.sampling import counts
from nextpick_training.trainer.search import search_hyperparameters
from tests.support import shop
from tests.support.jobs import counted_scores, counted_signals, fit_context_for

DAY = 86_400


@given(
    st.lists(st.tuples(st.sampled_from("uv"), st.sampled_from("abcde")), min_size=1, max_size=60),
    st.sampled_from([0.5, 1.0]),
    st.sampled_from([0.0, 0.3]),
)
def test_transitions_are_counted_within_a_user_and_discounted_by_distance(rows, discount, backward):
    log = shop.dataset_of(rows).events
    expected = np.zeros([log.items.max() + 1] * 2)
    pairs = list(zip(log.users, log.items, strict=True))
    votes = [1 / pairs.count(pair) for pair in pairs]
    for event, first in enumerate(log.items):
        followers = log.items[event + 1 :][: transitions.MAX_DISTANCE]
        for distance, second in enumerate(followers, start=1):
            if log.users[event] == log.users[event + distance] and first != second:
                expected[first, second] += votes[event] * distance**-discount
                expected[second, first] += votes[event + distance] * backward * distance**-discount
    counts = transitions.transition_counts(log, discount, backward).toarray()
    np.testing.assert_allclose(counts, expected, rtol=1e-5)


def test_transitions_score_the_mean_log_count_over_the_history(tmp_path):
    data = shop.dataset_of([("u", "a"), ("u", "b"), ("u", "c"), ("v", "b"), ("v", "c")])
    scores = counted_scores("transitions", data, tmp_path, {"decay": 0.5}, recent=["a", "b"])
    assert scores == pytest.approx({"c": np.log(1.5) / 3 + np.log(3) * 2 / 3, "b": np.log(2) / 3})


def test_transition_signals_keep_the_directions_apart(tmp_path):
    data = shop.dataset_of([("u", item) for item in "abcd"] + [("v", "c"), ("v", "e")])
    signals = counted_signals("transitions", data, tmp_path, list("acde"), recent=["b"])
    assert np.expm1(signals["next"]) == pytest.approx([0, 1, 0, 0])
    assert np.expm1(signals["after"]) == pytest.approx([0, 1, 0.5, 0])
    assert np.expm1(signals["before"]) == pytest.approx([1, 0, 0, 0])
    assert signals["onward"][-1] > 0


def test_content_weighs_a_rare_shared_label_above_a_common_one_and_needs_no_events_on_an_item(
    tmp_path,
):
    rows = [("seen", ["common", "rare"]), ("other", ["rare", "x"]), ("new", ["rare", "y"])]
    rows += [(f"plain{n}", ["common", "xy"[n % 2]]) for n in range(8)] + [("bare", None)]
    data = shop.dataset_of([("u", "seen"), ("u", "other")], item_file=shop.table(rows, tags="list"))
    scores = counted_scores("content", data, tmp_path, {"popularity": 0}, recent=["seen"])
    assert scores["seen"] == pytest.approx(1)
    assert scores["new"] == pytest.approx(scores["other"])
    assert scores["new"] > 3 * scores["plain0"] > 0
    assert "bare" not in scores


def test_content_without_attributes_finds_nothing(tmp_path):
    data = shop.dataset_of([("u", "a"), ("u", "b")])
    assert counted_scores("content", data, tmp_path, user="u") == {}


def test_repeat_counts_visits_rather_than_lines_and_prefers_the_recent(tmp_path):
    rows = [("u", "staple", day * DAY) for day in (1, 2, 3)] + [("u", "bulk", DAY)] * 9
    rows += [("u", "lately", 300 * DAY), ("u", "lately", 301 * DAY), ("v", "not theirs", 0)]
    data = shop.dataset_of(rows)
    for half_life, order in ((3650, ["staple", "lately"]), (120, ["lately", "staple"])):
        scores = counted_scores("repeat", data, tmp_path, {"half_life_days": half_life}, user="u")
        assert list(scores) == [*order, "bulk"]


def test_repeat_tells_the_ranker_which_items_other_people_come_back_to(tmp_path):
    rows = [("asker", "milk", DAY)]
    for user in map(str, range(10)):
        rows += [(user, item, DAY) for item in ("milk", "pan", "pan")]
        rows += [(user, "milk", 2 * DAY), (user, "last", 3 * DAY)]
    items = ["milk", "pan", "last"]
    signals = counted_signals("repeat", shop.dataset_of(rows), tmp_path, items, user="asker")
    # Two lines in one basket are no repeat, and nobody has had a chance to come back to `last`.
    assert np.exp(signals["log_repeat_rate"]) == pytest.approx([0.75, 0.25, 0.5])
    prior = repeat.PRIOR_VISITS * 11 / 42
    expected = [(10 + prior) / 70, prior / 70, prior / 50]
    assert np.exp(signals["log_repeats_per_visit"]) == pytest.approx(expected)


def test_repeat_counts_a_vote_for_more_in_a_small_basket_and_late_in_a_history(tmp_path):
    rows = [("u", "early", DAY), ("u", "late", 3 * DAY), *(("u", item, 2 * DAY) for item in "abc")]
    items = ["early", "late", "a"]
    signals = counted_signals("repeat", shop.dataset_of(rows), tmp_path, items, user="u")
    shares = np.exp(signals["log_visit_share"]) - repeat.MIN_RELATIVE_SHARE
    assert shares == pytest.approx([5 / 3, 5 / 3, 5 / 9])
    assert signals["log_late_share"][1] > signals["log_late_share"][0] + 2


def test_one_user_cannot_make_an_item_look_like_a_staple():
    rows = [("bot", "pan", time) for time in range(2000)]
    rows += [
        (str(user), item, time) for user in range(200) for time, item in enumerate(["pan", "a"])
    ]
    data = shop.dataset_of(rows)
    rates = repeat.measure_item_signals(data.events)[:2, data.items.ids.row("pan")]
    assert np.exp(rates).max() < 0.1


def test_repeat_has_item_signals_for_a_site_without_events():
    log = shop.dataset_of([("u", "a", 1)]).events.filter(np.zeros(1, bool))
    assert np.isfinite(repeat.measure_item_signals(log)).all()


def test_options_are_improved_one_at_a_time_and_kept_when_catching_up(tmp_path):
    context = fit_context_for("ibcf", shop.dataset(), tmp_path)
    grid = {"x": (0, 1, 2), "y": (0, 1, 2)}
    assert search_hyperparameters(context, grid, score=None) == {"x": 0, "y": 0}
    chosen = search_hyperparameters(context, grid, lambda o: -abs(o["x"] - o["y"]) + 1.5 * o["y"])
    assert chosen == {"x": 2, "y": 2}
    catching_up = replace(context, is_new_event=np.ones(1, bool))
    assert search_hyperparameters(catching_up, grid, lambda _: 0) == chosen


@pytest.mark.parametrize(("given_decay", "max_decay"), [(None, 0.7), (0.99, 0.99)])
def test_validation_finds_that_recency_matters_unless_the_config_says_otherwise(
    tmp_path, given_decay, max_decay
):
    data = shop.dataset()
    split = leave_one_out_split(data.events)
    context = replace(
        fit_context_for("ibcf", data, tmp_path, path_sections={"ibcf": {"decay": given_decay}}),
        events=data.events.filter(split.is_training),
        validation={"hide": split.sample_cases(data.events, "hide", seed=0)},
    )
    ibcf.fit(context)
    decay = json.loads((context.folder / "options.json").read_text())["decay"]
    if given_decay:
        assert decay == max_decay
    else:
        assert decay <= max_decay


def test_counting_in_blocks_changes_nothing(monkeypatch):
    def build_matrices():
        return ibcf.cosine_neighbours(log, 500), transitions.transition_counts(log, 1.0, 0.3)

    log = shop.dataset().events
    full = build_matrices()
    monkeypatch.setattr(counts, "EVENT_BATCH_SIZE", 100)
    for expected, found in zip(full, build_matrices(), strict=True):
        np.testing.assert_allclose(found.toarray(), expected.toarray(), rtol=1e-6)


def test_where_room_is_short_rare_items_keep_only_their_best_neighbours(monkeypatch):
    rng = np.random.default_rng(0)
    rows = [(str(rng.integers(99)), str(item % 200)) for item in rng.zipf(1.2, 4000)]
    log = shop.dataset_of(rows).events
    full = ibcf.cosine_neighbours(log, 64).toarray()
    monkeypatch.setattr(ibcf, "MAX_ENTRIES", 3000)
    short = ibcf.cosine_neighbours(log, 64).toarray()
    kept = (short > 0).sum(axis=1)
    events = np.bincount(log.items)
    assert kept.sum() <= 3000
    assert kept[events.argmax()] == 64 > 8 * kept[events.argmin()] - 1
    for short_row, full_row, count in zip(short, full, kept, strict=True):
        np.testing.assert_allclose(
            np.sort(short_row)[-count:], np.sort(full_row)[-count:], rtol=1e-6
        )


@given(st.lists(st.tuples(st.sampled_from("uvw"), st.sampled_from("abc")), min_size=1))
def test_each_event_knows_its_user_s_first_on_the_item(rows):
    log = shop.dataset_of(rows).events
    pairs = list(zip(log.users.tolist(), log.items.tolist(), strict=True))
    assert first_interaction_indices(log).tolist() == list(map(pairs.index, pairs))
    lasts = {pair: event for event, pair in enumerate(pairs)}
    assert sorted(counts.latest_user_item_events(log)[0]) == sorted(lasts.values())
