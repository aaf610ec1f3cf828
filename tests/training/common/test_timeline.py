"""Nothing that happens after a case changes what is known at it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nextpick.config.settings import Settings
from nextpick.data.arrays import NO_ROWS
from nextpick.data.events import HOUR, SECOND
from nextpick.recall.context import RecallContext
from nextpick.stages.inputs import TrainingInput
from nextpick_training.commands.evaluate import _build_holdout
from nextpick_training.common.splits import leave_one_out_split
from nextpick_training.evaluation.scorer import TrendReplay
from tests.support import shop
from tests.support.views import serving_state_of

TYPES = {
    "buy": {"means": "purchase", "weight": 4},
    "boo": {"means": "dislike"},
    "back": {"means": "return"},
}
EVENTS = {"types": TYPES}
RULES = Settings(events=EVENTS).rules()


def dataset_of(rows):
    """Build a data set from rows of (user, item, epoch seconds, type)."""
    types = np.array([list(TYPES).index(row[3]) for row in rows], np.int32)
    return shop.dataset_of(
        [row[:3] for row in rows], extras={"types": types}, type_names=tuple(TYPES)
    )


def held_out(tmp_path, rows, **settings):
    rows = [(user, item, shop.START + seconds, kind) for user, item, seconds, kind in rows]
    file = shop.write_csv(tmp_path / "events.csv", ["user", "item", "timestamp", "type"], rows)
    return _build_holdout([file], Settings(home=tmp_path, events=EVENTS, **settings))


def test_a_later_return_takes_nothing_from_a_history_or_from_training(tmp_path):
    rows = [("u", "a", 1, "buy"), ("u", "b", 2, "buy"), ("u", "c", 3, "buy"), ("u", "a", 4, "back")]
    holdout = held_out(tmp_path, rows, split="leave-one-out")
    ids = holdout.data.items.ids
    (case,) = holdout.cases
    assert ids.ids(case.context(holdout.data.events).items) == ["a", "b"]
    assert ids.ids(case.targets) == ["c"]
    training_data = TrainingInput(holdout.training_dataset, holdout.rules).training_data
    assert training_data.items.ids.ids(training_data.events.items) == ["a", "b"]


def test_training_for_a_temporal_test_has_the_earlier_dislikes_and_no_later_one(tmp_path):
    rows = [("u", f"i{n}", n, "buy") for n in range(22)]
    rows += [("u", "i0", 5, "boo"), ("u", "i1", 21, "boo")]
    holdout = held_out(tmp_path, rows, split="temporal")
    training_data = TrainingInput(holdout.training_dataset, holdout.rules).training_data
    assert training_data.items.ids.ids(training_data.events.items) == [
        f"i{n}" for n in range(1, 20)
    ]
    for case in holdout.cases:
        disliked = case.user_history(holdout.data.events).disliked
        assert holdout.data.items.ids.ids(disliked) == ["i0"]


@pytest.mark.parametrize(("seen_days", "targets"), [(None, ["c"]), (1, ["a", "c"]), (3, ["c"])])
def test_an_item_is_a_target_once_it_is_no_longer_seen(seen_days, targets):
    everything = shop.dataset_of(
        [("u", "a", 0), ("u", "a", 2 * 86_400), ("v", "b", 0), ("v", "c", 1)]
    )
    rules = Settings(events={"seen_days": seen_days}).rules()
    split = leave_one_out_split(everything.events).with_timeline(everything, rules)
    cases = split.sample_cases(everything.events, "hide", seed=0)
    assert sorted(everything.items.ids.id(case.targets[0]) for case in cases) == targets


ROWS = st.lists(
    st.tuples(
        st.sampled_from("uvw"),
        st.sampled_from("abcd"),
        st.integers(0, 30).map(lambda hours: hours * 3600),
        st.sampled_from(["buy", "buy", "buy", "boo", "back"]),
    ),
    min_size=1,
    max_size=40,
)


@given(ROWS, st.integers(0, 31))
def test_replayed_counts_are_of_people_at_their_latest_time(rows, hours):
    data = dataset_of(rows)
    state = serving_state_of(data, events=EVENTS)
    now = hours * HOUR
    latest = {}
    for user, item, seconds, kind in sorted(rows, key=lambda row: (row[2], row[3] != "buy")):
        if seconds * SECOND >= now:
            break
        latest.pop((user, item), None)
        if kind == "buy":
            latest[user, item] = seconds * SECOND
    expected = {}
    for (_, item), time in latest.items():
        expected[item] = expected.get(item, 0) + 0.5 ** ((now - time) / state.trend_half_life)

    empty_context = RecallContext(-1, NO_ROWS, np.empty(0, np.int64), trend_decay=0.0)
    history = TrendReplay(state, data).with_trend(empty_context, now)
    counts = {}
    if history.trend is not None:
        items = data.items.ids.ids(history.trend.rows)
        counts = dict(zip(items, history.trend.counts * history.trend_decay, strict=True))
    assert counts == pytest.approx(expected)


@given(ROWS)
def test_a_history_is_the_same_without_the_events_that_follow_it(rows):
    everything = dataset_of(rows)
    log = TrainingInput(everything, RULES).training_data.events
    assume((log.lengths > 1).any())
    split = leave_one_out_split(log).with_timeline(everything, RULES)
    for case in split.sample_cases(log, "allow", seed=0):
        event = split.timeline.positive_indices[case.start]
        so_far = everything.events.filter(np.arange(len(everything.events)) < event)
        positives = TrainingInput(replace(everything, events=so_far), RULES).training_data.events
        expected = positives.items[positives.user_slice(case.user)]
        assert case.context(log).items.tolist() == expected.tolist()
