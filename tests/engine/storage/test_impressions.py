"""One contract for every impression store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextpick.config.settings import Settings
from nextpick.data.events import now_micros
from nextpick.storage.factory import open_impression_store
from nextpick.storage.impressions import (
    MAX_IMPRESSIONS_READ,
    MAX_IMPRESSIONS_SEARCHED,
    Impression,
    ImpressionQuery,
    ScenarioQuery,
    TotalsDelta,
    UserTotals,
    request_id_prefix,
    with_user_shard,
)
from tests.support.processes import wait_until

USER_HASHES = count(-(2**63) + 1)
NOTHING = TotalsDelta(UserTotals(), 2**52)
TEXTS = st.text(st.sampled_from('a"\\\t\n;é😀 1'), min_size=1, max_size=3)


@pytest.fixture
def open_impressions(any_store_url):
    with ExitStack() as stack:
        yield lambda **impressions: stack.enter_context(
            closing(open_impression_store(Settings(store=any_store_url, impressions=impressions)))
        )


@pytest.fixture
def store(open_impressions):
    return open_impressions()


def make_impression(user_hash, time, *items):
    request_id = with_user_shard(request_id_prefix(time) + "0" * 18, user_hash or 0)
    return Impression(
        id=request_id,
        user_hash=user_hash,
        scenario="home",
        model="v",
        arm=["e", "a"],
        offset=0,
        path_names=["a"],
        path_bits=[1] * len(items),
        items=[*items],
        marks=[],
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.lists(TEXTS, min_size=1, max_size=3), min_size=1, max_size=4), TEXTS)
def test_lists_come_back_unchanged_and_are_found_by_their_exact_items(store, lists, item):
    user_hash = next(USER_HASHES)
    now = now_micros()
    added = [make_impression(user_hash, now + index, *items) for index, items in enumerate(lists)]
    store.add(added)
    assert sorted(store.get_by_users([user_hash, 5])) == added
    assert store.get_by_ids([impression.id for impression in added] + ["0" * 32]) == [*added, None]
    with_item = [None, *(impression for impression in added if item in impression.items)]
    queries = [
        ImpressionQuery(user_hash, item, now, now + 9),
        ImpressionQuery(user_hash, item, now + 9, now + 99),
    ]
    assert store.find_latest(queries) == [with_item[-1], None]


def test_the_latest_list_with_any_variant_is_found(store):
    user_hash = next(USER_HASHES)
    now = now_micros()
    odd = 'é,"\t\n\\]'
    lists = [["s", "x"], ["x", odd], ["17"], ["x", "m"], ["mm", "x"]]
    added = [make_impression(user_hash, now + index, *items) for index, items in enumerate(lists)]
    store.add(added)
    store.add_marks([(added[3].id, "clicks 1")])
    many = [f"size {number}" for number in range(199)]
    expected = [
        ("l", ["s", "m"], 3),
        ("s", [odd], 1),
        ("m", ["s"], 3),
        ("l", [*many, "17"], 2),
        ("l", [*many, "17.0", "clicks 1", added[0].scenario], None),
        ("l", [], None),
    ]
    queries = [
        ImpressionQuery(user_hash, item, now, now + 9, others) for item, others, _ in expected
    ]
    assert [found and found.id for found in store.find_latest(queries)] == [
        None if index is None else added[index].id for _, _, index in expected
    ]


def test_a_mark_is_new_once(store):
    one = make_impression(None, now_micros(), "x")
    store.add([one])
    marks = [(one.id, "c 11"), (one.id, "c 1"), (one.id, "c 1"), ("0" * 32, "c 1")]
    assert store.add_marks(marks) == [True, True, False, False]
    assert store.get_by_ids([one.id])[0].marks == ["c 11", "c 1"]
    store.add([one])
    assert store.add_marks([(one.id, "c 1")]) == [False]


def test_totals_begin_with_a_list_and_racing_writers_each_see_their_own_sum(open_impressions):
    def add(store):
        return [
            store.add_totals({(7, "e"): TotalsDelta(UserTotals(1, value=0.5), 5)})[0]
            for _ in range(20)
        ]

    stores = [open_impressions() for _ in range(3)]
    assert stores[0].add_totals({(7, "e"): TotalsDelta(UserTotals(value=9), 5)}) == [None]
    with ThreadPoolExecutor(3) as pool:
        seen = sorted(totals for results in pool.map(add, stores) for totals in results)
    assert seen == [UserTotals(n, value=n / 2) for n in range(1, 61)]
    assert stores[0].add_totals({(7, "e"): TotalsDelta(UserTotals(value=9), 4)}) == [None]


def test_counts_add_up(store):
    for _ in range(2):
        store.add_counts({"a": {'["é.x"]': 1.25, "b": -1}, "c": {"b": 10**12 + 1}})
    assert store.read_counts(["a", "c", "d"]) == {
        "a": {'["é.x"]': 2.5, "b": -2},
        "c": {"b": 2 * 10**12 + 2},
        "d": {},
    }


def test_erasure_takes_earlier_lists_and_totals_and_nobody_else_s(store):
    now = now_micros()
    lists = [
        make_impression(1, now, "x"),
        make_impression(1, now + 9, "x"),
        make_impression(2, now + 1, "x"),
    ]
    store.add(lists)
    began = {(1, "e"): now, (1, "later"): now + 9, (2, "e"): now}
    store.add_totals({key: TotalsDelta(UserTotals(1), time) for key, time in began.items()})
    store.erase([1], now + 5)
    assert store.get_by_ids([impression.id for impression in lists]) == [None, *lists[1:]]
    assert store.add_totals(dict.fromkeys(began, NOTHING)) == [None, UserTotals(1), UserTotals(1)]


def test_all_goes_when_its_retention_ends(open_impressions):
    lasting = open_impressions()
    short_lived = open_impressions(retention_days=1e-8, results_days=1e-8)
    kept = make_impression(2, now_micros(), "x")
    lasting.add([kept])
    lasting.remove_expired()
    assert lasting.get_by_users([2]) == [kept]

    short_lived.add([make_impression(1, now_micros(), "x")])
    short_lived.add_totals({(1, "e"): TotalsDelta(UserTotals(1), 0)})
    short_lived.add_counts({"a": {"b": 1}})
    wait_until(lambda: short_lived.remove_expired() or not short_lived.read_counts(["a"])["a"])
    assert (short_lived.get_by_users([1]), short_lived.add_totals({(1, "e"): NOTHING})) == (
        [],
        [None],
    )


def test_a_bounded_number_of_a_scenario_s_lists_are_found_the_latest_first(store):
    user_hash, other_user = next(USER_HASHES), next(USER_HASHES)
    now = now_micros()
    end = now + MAX_IMPRESSIONS_SEARCHED + 1
    old = make_impression(user_hash, now, "home")._replace(scenario='si"de')
    home = [make_impression(user_hash, time, "a") for time in range(now + 1, end)]
    store.add([old, *home, make_impression(other_user, end, "a")])
    queries = [
        ScenarioQuery(user_hash, "home", now, end + 1),
        ScenarioQuery(user_hash, "home", now + 2, now + 5),
        ScenarioQuery(user_hash, "hom", now, end),
        ScenarioQuery(user_hash, 'si"de', now, now + 5),
        ScenarioQuery(user_hash, 'si"de', now, end),
    ]
    assert store.find_by_scenario(queries) == [
        home[::-1][:MAX_IMPRESSIONS_READ],
        [home[3], home[2], home[1]],
        [],
        [old],
        [],
    ]
