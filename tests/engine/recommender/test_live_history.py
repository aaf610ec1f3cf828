"""A reader that has cached users gives the same histories as a new one."""

from contextlib import closing
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextpick.catalogue.eligibility import Eligibility
from nextpick.config.settings import Settings
from nextpick.data.events import SECOND
from nextpick.recommender.history import build_user_history
from nextpick.recommender.live_history import LiveHistoryReader
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store
from tests.support.shop import dataset_of
from tests.support.views import serving_state_of

LIMIT = 12
NUMBERS = count()
WHO = st.sampled_from("uv")
STEPS = st.lists(
    st.tuples(
        st.just("send"),
        WHO,
        st.lists(st.sampled_from("abz"), min_size=1, max_size=6),
        st.sampled_from([1, 1, 1, 0, -3]),
    )
    | st.tuples(
        st.sampled_from(["send", "send", "erase", "merge", "describe"]),
        WHO,
        st.just("a"),
        st.just(1),
    ),
    max_size=14,
)


@pytest.fixture
def store(any_store_url):
    with closing(open_store(Settings(store=any_store_url))) as store:
        yield store


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(STEPS)
@pytest.mark.slow
def test_a_cached_history_is_never_stale(store, steps):
    names = {who: f"{who}{next(NUMBERS)}" for who in "uv"}
    data = dataset_of([(names["u"], "a", 2), (names["u"], "b", 4)])
    state = serving_state_of(data, events={"value": "quantity"})
    reader = LiveHistoryReader(store, LIMIT)
    now = 0
    for action, who, items, wait in steps:
        user = names[who]
        other = names["v" if who == "u" else "u"]
        now += wait
        if action == "send":
            store.add_events(
                [Event(user, str(next(NUMBERS)), i, now * SECOND, value=2) for i in items]
            )
        elif action == "describe":
            store.set_attributes({user: {"age": now}})
        else:
            store.merge_or_erase_user(user, other if action == "merge" else None)
        requests = [(state, user), (state, other), (state, None), (state, user)]
        cached_reads = reader(requests)
        fresh_reads = LiveHistoryReader(store, LIMIT)(requests)
        reads = zip(requests, cached_reads, fresh_reads, strict=True)
        for (_, name), cached_read, fresh_read in reads:
            cached = build_user_history(state, name, cached_read).context
            fresh = build_user_history(state, name, fresh_read).context
            for field in ("items", "times", "weights", "attributes"):
                np.testing.assert_equal(getattr(cached, field), getattr(fresh, field))


@pytest.mark.parametrize("others", [0, 600])
def test_only_the_events_since_the_cursor_are_read(store, others):
    events = [Event("u", str(n), "a", n) for n in range(9)]
    store.add_events(events[:7])
    (first,) = store.read_users([("u", None)], LIMIT)
    store.add_events([*events[7:], *(Event("v", str(n), "a", n) for n in range(others))])
    (second,) = store.read_users([("u", first.cursor)], LIMIT)
    (third,) = store.read_users([("u", second.cursor)], LIMIT)
    assert [(read.events, read.is_incremental) for read in (first, second, third)] == [
        (events[:7], False),
        (events[7:], True),
        ([], True),
    ]


def test_a_merge_there_and_back_is_noticed(store):
    store.add_events([Event("v", "1", "a", 5), Event("b", "2", "a", 1)])
    store.merge_or_erase_user("v", "a")
    (before,) = store.read_users([("a", None)], LIMIT)
    store.merge_or_erase_user("a", "b")
    store.merge_or_erase_user("b", "a")
    (after,) = store.read_users([("a", before.cursor)], LIMIT)
    assert ([event.id for event in after.events], after.is_incremental) == (["2", "1"], False)


def test_each_state_gets_the_rows_of_its_own_catalogue(store):
    older = serving_state_of(dataset_of([("v", "a")]))
    reader = LiveHistoryReader(store, LIMIT)
    grown, _ = older.catalogue.with_user_counts({"z": 1})
    newer = replace(older, eligibility=Eligibility(grown, older.eligibility.rules))
    store.add_events([Event("u", str(n), "z", n) for n in range(5)])
    rows = [reader([(state, "u")])[0].columns[0].tolist() for state in (newer, older, newer)]
    assert rows == [[1] * 5, [-1] * 5, [1] * 5]
