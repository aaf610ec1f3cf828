import pytest

from nextpick import StoreUnavailableError
from nextpick.analytics import recorder
from nextpick.data.events import DAY, HOUR, to_iso
from nextpick.data.ids import stable_hash
from nextpick.runtime.users import erase_user, merge_users
from nextpick.schemas.requests import RankQuery, SimilarQuery

SCENARIOS = {"home": {"k": 4}, "side": {"k": 4}}
TYPES = {"view": {"weight": 0}, "paid": {"means": "purchase"}, "nope": {"means": "dislike"}}


@pytest.fixture
def site(open_site):
    return open_site(scenarios=SCENARIOS, events={"types": TYPES, "value": "amount"})


def event(answer, index, **more):
    return {"user": answer.user, "item": answer.items[index].id, "type": "view"} | more


def clicks(rows):
    return {row.name: row.clicks for row in rows if row.clicks}


def test_rates_by_scenario_version_path_and_position(site):
    first = site.show(user="u1", scenario="home")
    second = site.show(user="u1", scenario="home", cursor=first.next_cursor)
    site.show(SimilarQuery, item=["a1-1"], k=2)
    site.show(RankQuery, items=["a1-1"])
    site.show(user="u1", track=False)
    paid = event(second, 2, type="paid", value=20)
    site.send(event(first, 0), event(first, 0), paid, paid | {"id": 1}, paid | {"id": 1})
    site.send(event(first, 1, type="nope"), event(first, 2, type="paid", value=-5))

    results = site.results()
    assert (results.logged, results.dropped, results.total.lists, results.total.shown) == (
        4,
        0,
        4,
        11,
    )
    assert [row.name for row in results.by_scenario] == ["/rank", "/similar", "home"]
    home = results.by_scenario[-1]
    assert (home.click_rate, home.conversion_rate, home.value) == (2 / 8, 1 / 8, 40)
    assert clicks(results.by_position) == {"1": 1, "7": 1}
    assert [row.shown for row in results.by_position] == [3, 2, 1, 1, 1, 1, 1, 1]
    assert clicks(results.by_version) == {first.model: 2}
    paths = first.items[0].paths + second.items[2].paths
    assert clicks(results.by_path) == {path: paths.count(path) for path in paths}
    assert site.results(scenario="/rank").total.shown == 1
    assert site.results(version="other").total.shown == 0


def test_a_request_id_names_the_list_and_otherwise_the_last_in_the_window_gets_it(site):
    home, side = (site.show(user="u1", scenario=name) for name in SCENARIOS)
    anonymous = site.show(recent=["a3-1"])
    assert side.items[2].id not in [item.id for item in anonymous.items]
    site.send(
        event(home, 0, request_id=home.request_id),
        event(side, 1),
        event(side, 2, request_id=anonymous.request_id),
        event(side, 3, time=to_iso(site.now - HOUR)),
        event(anonymous, 0, user="someone", request_id=anonymous.request_id),
        event(home, 3, user="another", request_id="my own"),
    )
    assert clicks(site.results().by_scenario) == {"home": 1, "side": 2, "/recommend": 1}
    site.now += 25 * HOUR
    site.send(event(side, 3), event(home, 1, user="signed in", request_id=home.request_id))
    assert clicks(site.results().by_scenario) == {"home": 2, "side": 2, "/recommend": 1}


def test_an_event_waits_for_another_worker_s_list(site, open_site):
    other = open_site()
    answer = other.show(user="u1")
    site.now = other.now
    site.send(event(answer, 0))
    site.recorder.flush()
    other.recorder.flush()
    site.now += recorder.ATTRIBUTION_DELAY
    site.recorder.flush()
    assert other.results().total.clicks == 1


def test_no_list_gets_an_earlier_event_or_that_of_another_user_of_its_device(site):
    merge_users(site.runtime, "cookie", "first")
    site.now += HOUR
    account_list = site.show(user="first")
    later_visitor_list = site.show(user="cookie")
    site.send(event(account_list, 0, time=to_iso(site.now - 300_001)))
    assert site.results().total.clicks == 0
    site.send(event(later_visitor_list, 1, user="first"))
    site.results()
    impressions = site.impression_store.get_by_ids(
        [account_list.request_id, later_visitor_list.request_id]
    )
    assert [impression.marks for impression in impressions] == [["clicks 1"], []]


def test_an_account_s_events_count_for_its_visitor_s_lists_and_erasure_covers_both(site, open_site):
    other = open_site()
    user_hashes = [stable_hash("cookie"), stable_hash("u1")]
    site.now -= HOUR // 2
    other.now = site.now
    answer = site.show(user="cookie")
    merge_users(site.runtime, "cookie", "u1")
    site.send(event(answer, 0, user="u1"))
    assert site.results().total.clicks == len(site.impression_store.get_by_users(user_hashes)) == 1

    other.show(user="u1")
    erase_user(site.runtime, "u1")
    site.recorder.erase_user("u1")
    assert site.impression_store.get_by_users(user_hashes) == []
    other.runtime.sync()
    other.recorder.flush()
    assert site.impression_store.get_by_users(user_hashes) == []


def test_sampling_logs_all_of_a_user_s_lists_or_none(open_site):
    site = open_site(impressions={"sample": 0.25})
    for user in [*range(100)] * 2:
        site.show(user=user, k=1, paths=["popular"])
    logged = site.results().logged
    assert 30 <= logged <= 70
    assert {len(site.impression_store.get_by_users([stable_hash(str(n))])) for n in range(100)} == {
        0,
        2,
    }


def test_what_is_not_logged_is_counted(open_site, monkeypatch):
    def unavailable(_):
        raise StoreUnavailableError

    monkeypatch.setattr(recorder, "MAX_QUEUED_ITEMS", 45)
    site = open_site(impressions={"max_per_day": 4})
    site.now = (site.now // DAY + 1) * DAY  # The limit starts afresh at midnight.
    site.show()
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError):  # noqa: PT012
        patch.setattr(site.impression_store, "add", unavailable)
        site.recorder.flush()
    for logged, dropped in [(3, 2), (4, 5)]:
        for _ in range(4):
            site.show()
        results = site.results()
        assert (results.logged, results.dropped, results.total.lists) == (logged, dropped, logged)
