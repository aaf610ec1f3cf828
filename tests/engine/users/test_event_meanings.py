"""Configured event types decide weights, cancellations, and which items are seen or disliked."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.config.rules import SiteRules
from nextpick.data.events import DAY, NO_TYPE, SECOND
from nextpick.stages.inputs import TrainingInput
from nextpick.storage.base import Event
from tests.support.shop import dataset_of
from tests.support.views import serving_state_of, user_history_of

TYPES = {
    "view": {"seen_days": 0},
    "buy": {"means": "purchase", "weight": 4, "seen_days": 30},
    "refund": {"means": "return"},
    "boo": {"means": "dislike"},
    "hover": {"weight": 0},
}
OTHERS = [("v", item, 0) for item in "abc"]


def interpret(events, now=0, **rules):
    """Return the weighted positives, seen items and disliked items of a user's history.

    The events are (item, type, value), and are sent live, a second apart.
    """
    live = [Event("u", str(n), item, n * SECOND, *more) for n, (item, *more) in enumerate(events)]
    state = serving_state_of(dataset_of(OTHERS), events=rules)
    history = user_history_of(state, live, now=now)
    ids = state.catalogue.ids.ids
    positives = list(zip(ids(history.context.items), history.context.weights.tolist(), strict=True))
    return positives, set(ids(history.seen)), set(ids(history.disliked))


def test_types_have_their_weights_and_none_is_one():
    events = [("a", "view"), ("b", "buy"), ("c", "hover"), ("c", None)]
    assert interpret(events, types=TYPES)[0] == [("a", 1), ("b", 4), ("c", 1)]


@pytest.mark.parametrize(("days", "seen"), [(0, {"b", "c"}), (29, {"b", "c"}), (31, {"c"})])
def test_what_counts_as_seen_depends_on_type_and_age(days, seen):
    assert interpret([("a", "view"), ("b", "buy"), ("c", None)], days * DAY, types=TYPES)[1] == seen


def test_a_dislike_cancels_what_came_before_and_only_a_purchase_undoes_it():
    events = [("a", "view"), ("a", "boo"), ("b", "boo"), ("b", "view"), ("c", "boo"), ("c", "buy")]
    positives, _, disliked = interpret(events, 999 * DAY, types=TYPES, seen_days=1)
    assert (positives, disliked) == ([("b", 1), ("c", 4)], {"a", "b"})


@pytest.mark.parametrize(("days", "seen"), [(29, {"a", "b"}), (31, set())])
def test_a_refund_or_an_undone_dislike_hides_no_longer_than_a_purchase(days, seen):
    events = [("a", "buy"), ("a", "refund"), ("b", "boo"), ("b", "buy")]
    assert interpret(events, days * DAY, types=TYPES)[1:] == (seen, set())


def test_the_latest_rating_decides():
    events = [("a", None, 5), ("a", None, 2), ("b", None, 1), ("b", None, 4), ("c", None, None)]
    positives, seen, disliked = interpret(events, value="rating", threshold=4)
    assert (positives, seen, disliked) == ([("b", 1), ("c", 1)], set("abc"), {"a"})


def test_a_return_cancels_a_purchase_and_never_a_view():
    events = [
        ("a", "buy"),
        ("a", "buy"),
        ("a", "view"),
        ("a", "refund"),
        ("b", "view"),
        ("b", "refund"),
    ]
    assert interpret(events, types=TYPES)[0] == [("a", 4), ("a", 1), ("b", 1)]


def test_a_negative_quantity_takes_back_the_latest_units():
    events = [("a", None, 5), ("a", None, 2), ("a", None, -4), ("b", None, -9), ("b", None, 1)]
    assert interpret(events, value="quantity")[0] == [("a", 2), ("b", 1)]


def test_a_huge_order_is_capped():
    assert interpret([("a", "buy", 80_000)], value="quantity", types=TYPES)[0] == [("a", 10)]


EVENT = st.tuples(
    st.sampled_from("uw"),
    st.sampled_from("abc"),
    st.sampled_from([None, *TYPES]),
    st.sampled_from([None, -2.0, 0.0, 1.0, 3.0, 5.0]),
)


@given(
    st.lists(EVENT, max_size=14),
    st.sampled_from([{}, {"value": "quantity"}, {"value": "rating", "threshold": 3}]),
)
def test_training_and_a_live_history_read_events_alike(events, values):
    rules = SiteRules(events={"types": TYPES, **values}, catalogue={"ignore": ["c"]})
    codes = [NO_TYPE if kind is None else list(TYPES).index(kind) for _, _, kind, _ in events]
    extras = {
        "types": np.array([NO_TYPE] * 3 + codes, np.int32),
        "values": np.array([None] * 3 + [value for *_, value in events], np.float64),
    }
    rows = [*OTHERS, *((user, item, n) for n, (user, item, *_) in enumerate(events))]
    data = dataset_of(rows, extras=extras, type_names=tuple(TYPES))
    log = TrainingInput(data, rules).training_data.events
    span = log.user_slice(data.users.ids.row("u"))
    live = [
        Event(user, str(n), item, n * SECOND, kind, value)
        for n, (user, item, kind, value) in enumerate(events)
        if user == "u"
    ]
    for snapshot, sent in ((data, []), (dataset_of(OTHERS), live), (data, live)):
        state = serving_state_of(snapshot, events=rules.events, catalogue=rules.catalogue)
        history = user_history_of(state, sent).context
        assert history.items.tolist() == log.items[span].tolist()
        assert history.weights.tolist() == log.weights[span].tolist()
        assert data.items.ids.row("c") not in history.items
