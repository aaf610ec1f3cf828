"""One contract for the journal of every store."""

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
    Impression,
    ImpressionQuery,
    TotalsDelta,
    UserTotals,
    request_id_prefix,
    with_user_shard,
)
from tests.support.processes import wait_until

OWNERS = count(-(2**63) + 1)
NOTHING = TotalsDelta(UserTotals(), 2**52)
TEXTS = st.text(st.sampled_from('a"\\\t\n;é😀 1'), min_size=1, max_size=3)


@pytest.fixture
def open_one(any_store_url):
    with ExitStack() as stack:
        yield lambda **impressions: stack.enter_context(
            closing(open_impression_store(Settings(store=any_store_url, impressions=impressions)))
        )


@pytest.fixture
def journal(open_one):
    return open_one()


def shown(owner, time, *items):
    id_ = with_user_shard(request_id_prefix(time) + "0" * 18, owner or 0)
    return Impression(id_, owner, "home", "v", ["e", "a"], 0, ["a"], [1] * len(items), [*items], [])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.lists(TEXTS, min_size=1, max_size=3), min_size=1, max_size=4), TEXTS)
def test_lists_come_back_whole_and_are_found_by_their_very_items(journal, lists, item):
    owner, now = next(OWNERS), now_micros()
    journal.add(added := [shown(owner, now + at, *items) for at, items in enumerate(lists)])
    assert sorted(journal.get_by_users([owner, 5])) == added
    assert journal.get_by_ids([each.id for each in added] + ["0" * 32]) == [*added, None]
    having = [None, *(each for each in added if item in each.items)]
    sought = [
        ImpressionQuery(owner, item, now, now + 9),
        ImpressionQuery(owner, item, now + 9, now + 99),
    ]
    assert journal.find_latest(sought) == [having[-1], None]


def test_a_mark_is_new_once(journal):
    journal.add([one := shown(None, now_micros(), "x")])
    marks = [(one.id, "c 11"), (one.id, "c 1"), (one.id, "c 1"), ("0" * 32, "c 1")]
    assert journal.add_marks(marks) == [True, True, False, False]
    assert journal.get_by_ids([one.id])[0].marks == ["c 11", "c 1"]


def test_totals_begin_with_a_list_and_racing_writers_each_see_their_own_sum(open_one):
    def add(journal):
        return [
            journal.add_totals({(7, "e"): TotalsDelta(UserTotals(1, value=0.5), 5)})[0]
            for _ in range(20)
        ]

    journals = [open_one() for _ in range(3)]
    assert journals[0].add_totals({(7, "e"): TotalsDelta(UserTotals(value=9), 5)}) == [None]
    with ThreadPoolExecutor(3) as pool:
        seen = sorted(each for own in pool.map(add, journals) for each in own)
    assert seen == [UserTotals(n, value=n / 2) for n in range(1, 61)]
    assert journals[0].add_totals({(7, "e"): TotalsDelta(UserTotals(value=9), 4)}) == [None]


def test_counts_add_up(journal):
    for _ in range(2):
        journal.add_counts({"a": {'["é.x"]': 1.25, "b": -1}, "c": {"b": 10**12 + 1}})
    assert journal.read_counts(["a", "c", "d"]) == {
        "a": {'["é.x"]': 2.5, "b": -2},
        "c": {"b": 2 * 10**12 + 2},
        "d": {},
    }


def test_erasure_takes_earlier_lists_and_totals_and_nobody_else_s(journal):
    now = now_micros()
    journal.add(lists := [shown(1, now, "x"), shown(1, now + 9, "x"), shown(2, now + 1, "x")])
    began = {(1, "e"): now, (1, "later"): now + 9, (2, "e"): now}
    journal.add_totals({key: TotalsDelta(UserTotals(1), time) for key, time in began.items()})
    journal.erase([1], now + 5)
    assert journal.get_by_ids([each.id for each in lists]) == [None, *lists[1:]]
    assert journal.add_totals(dict.fromkeys(began, NOTHING)) == [None, UserTotals(1), UserTotals(1)]


def test_all_goes_when_its_retention_ends(open_one):
    lasting, options = open_one(), open_one(retention_days=1e-8, results_days=1e-8)
    lasting.add([kept := shown(2, now_micros(), "x")])
    lasting.remove_expired()
    assert lasting.get_by_users([2]) == [kept]

    options.add([shown(1, now_micros(), "x")])
    options.add_totals({(1, "e"): TotalsDelta(UserTotals(1), 0)})
    options.add_counts({"a": {"b": 1}})
    wait_until(lambda: options.remove_expired() or not options.read_counts(["a"])["a"])
    assert (options.get_by_users([1]), options.add_totals({(1, "e"): NOTHING})) == ([], [None])
