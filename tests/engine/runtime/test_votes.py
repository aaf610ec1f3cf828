"""One visitor cannot move other people's lists, and a wrong clock leaves no lasting trace."""

import time

import pytest

from nextpick.data.events import DAY, HOUR, now_micros, to_iso
from nextpick.runtime.events import add_events
from nextpick.runtime.users import erase_user, merge_users, read_user
from nextpick.schemas.records import NewEvent
from nextpick.schemas.requests import RankQuery
from nextpick.util.batching import run_one
from tests.support import shop
from tests.support.views import ids_in


def clicks(item, *users):
    return [{"user": user, "item": item} for user in users]


def shows(site, item, **query):
    site.runtime.reload_if_changed()
    site.runtime.sync()
    return item in site.ids(k=500, **query)


def test_one_user_is_one_vote_whatever_they_send(open_site, store_url):
    site = open_site(store=store_url, events={"value": "quantity"})
    before = [site.ids(), site.ids(user="u1")]
    for _ in range(3):
        site.send(*[{"user": "pusher", "item": "a5-5", "value": 1000}] * 20)
    assert [site.ids(), site.ids(user="u1")] == before
    site.send(*clicks("a4-4", "ann", "bob"))
    assert site.ids(paths=["trending"]) == ["a4-4", "a5-5"]


def test_a_visitor_and_their_account_are_one_vote_and_an_erased_user_is_none(open_site, store_url):
    site = open_site(store=store_url)
    before = site.ids()
    site.send(*clicks("a5-5", "cookie", "account"))
    assert site.ids() != before
    merge_users(site.runtime, "cookie", "account")
    assert (site.ids(), site.ids(paths=["trending"])) == (before, ["a5-5"])
    erase_user(site.runtime, "account")
    assert site.ids(paths=["trending"]) == []


def test_a_vote_that_waited_in_another_worker_is_erased_too(open_site, store_url):
    site = open_site(store=store_url)
    other = open_site(store=store_url)
    run_one(add_events(other.runtime, [NewEvent(user="gone", item="a5-5")]))
    erase_user(site.runtime, "gone")
    other.runtime.sync()
    site.runtime.sync()
    assert site.ids(paths=["trending"]) == []


def test_an_unknown_item_needs_three_users(open_site, store_url):
    site = open_site(store=store_url)
    other = open_site(store=store_url)
    site.send(*clicks("made up", "ann", "ann", "bob", "bob"))
    site.send({"user": "cat", "item": "made up", "type": "dislike"})
    assert not shows(other, "made up")
    assert not shows(other, "made up", user="u1", paths=["trending"])
    assert other.stage("made up") == "unconfirmed"
    assert shows(other, "made up", user="ann", seen="allow")
    for user in ("u1", "ann"):
        ranked = other.runtime.recommender.rank(RankQuery(user=user, items=["made up", "a1-1"]))
        assert sorted(ids_in(run_one(ranked))) == ["a1-1", "made up"]
    site.send(*clicks("made up", "dan"))
    assert shows(other, "made up")
    erase_user(site.runtime, "dan")
    assert not shows(other, "made up")
    erase_user(site.runtime, "ann")
    erase_user(site.runtime, "bob")
    assert other.item("made up") is None


@pytest.mark.parametrize("method", ["put", "patch"])
def test_an_item_from_the_api_needs_no_users(site, method):
    site.send(*clicks("real", "ann"))
    getattr(site, method)({"id": "real"})
    assert shows(site, "real")


@pytest.mark.parametrize("with_file", [False, True])
def test_training_confirms_no_item_that_too_few_users_had(
    tmp_path, quick_train, open_site, with_file
):
    long_ago = to_iso(now_micros() - 100 * DAY)
    rows = [("u", "filed", long_ago), ("u", "both", long_ago)]
    export = shop.write_csv(tmp_path / "events.csv", ["user", "item", "time"], rows[:1])
    quick_train(export, home=tmp_path)
    site = open_site(registry=None)
    sent = clicks("made up", "ann", "ann", "bob") + clicks("wanted", "ann", "bob", "cat")
    site.send(*(event | {"time": long_ago} for event in [*sent, *clicks("both", "u")]))
    quick_train(shop.write_csv(export, ["user", "item", "time"], rows), home=tmp_path)
    files = [export] if with_file else []
    for _ in range(2):
        quick_train(*files, home=tmp_path, keep_versions=1)
        site.runtime.reload_if_changed()
    assert set(site.ids()) == {"filed", "both", "wanted"}
    site.send(*clicks("made up", "cat"))
    assert shows(site, "made up")


@pytest.fixture
def clock(monkeypatch):
    """Moves this process's clock by `clock.ahead` microseconds."""

    def time_ns():
        return real() + 1000 * time_ns.ahead

    real = time.time_ns
    time_ns.ahead = 0
    monkeypatch.setattr(time, "time_ns", time_ns)
    return time_ns


@pytest.mark.parametrize("restarted", [False, True])
def test_trending_recovers_from_a_clock_that_was_ahead(open_site, store_url, clock, restarted):
    site = open_site(store=store_url)
    site.send(*clicks("a1-1", *"abcde"), *clicks("a2-2", *"abc"))
    clock.ahead = 30 * DAY
    site.now = now_micros()
    site.send(*clicks("a3-3", "x", "y"), *clicks("a2-2", "x"))
    clock.ahead = 0
    site.now = now_micros()
    site = open_site(store=store_url) if restarted else site
    site.runtime.sync()
    assert site.ids(paths=["trending"]) == ["a1-1", "a2-2", "a3-3"]
    site.now += 6 * HOUR
    site.send(*clicks("a4-4", *"abc"))
    assert site.ids(paths=["trending"]) == ["a4-4", "a1-1", "a2-2", "a3-3"]


def test_an_event_from_a_clock_that_was_ahead_does_not_stay_the_latest(site):
    site.now += 30 * DAY
    site.send(*clicks("a3-3", "me"))
    site.now -= 30 * DAY
    site.send(*clicks("a1-1", "me"))
    assert site.ids(user="me", paths=["eges"]) == site.ids(recent=["a3-3", "a1-1"], paths=["eges"])


def test_an_erasure_after_the_clock_was_ahead_has_its_own_time(
    tmp_path, quick_train, open_site, clock
):
    def train_on(*rows):
        rows = [("u", "a", to_iso(0)), *rows]
        quick_train(
            shop.write_csv(tmp_path / "e.csv", ["user", "item", "time"], rows), home=tmp_path
        )

    train_on()
    site = open_site(registry=None)
    clock.ahead = 30 * DAY
    site.patch({"id": "a", "hidden": False})
    clock.ahead = 0
    erase_user(site.runtime, "me")
    train_on(("me", "before", to_iso(site.now - HOUR)), ("me", "after", to_iso(site.now + HOUR)))
    site.runtime.reload_if_changed()
    assert [event.item for event in read_user(site.runtime, "me").events] == ["after"]
