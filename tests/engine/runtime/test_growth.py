"""An old site: what training and workers leave unread, and what must hold all the same."""

import os
import shutil

import pytest

from nextpick.cli.expire import expire_events
from nextpick.config.settings import Settings
from nextpick.data.events import DAY, NO_TIME, now_micros, to_iso
from nextpick.errors import InputError
from nextpick.registry import feed_copy
from nextpick.registry.archive import EventArchive
from nextpick.runtime.recipients import list_recipients
from nextpick.runtime.users import erase_user, merge_users, read_user
from nextpick.storage.sqlite.store import SqliteStore
from tests.support import shop

pytestmark = pytest.mark.slow

WINDOW = {"event_window_min_events": 1}


def event(user, item, age, type_name="view"):
    time = to_iso(now_micros() - age * DAY)
    return {"user": user, "item": item, "type": type_name, "time": time}


@pytest.fixture
def site(open_site, home):
    return open_site(home=home, registry=None)


@pytest.fixture
def retrain(site, quick_train, home):
    def retrain(*files, **settings):
        result = quick_train(*files, home=home, **settings)
        site.runtime.reload_if_changed()
        return result

    return retrain


def trained_items(site, user):
    data = site.runtime.state.version.data
    return data.items.ids.ids(data.events.items[data.events.user_slice(data.users.ids.row(user))])


def test_a_small_site_keeps_its_old_events_and_a_larger_one_its_latest(site, retrain):
    site.send(*(event("old", f"a0-{number}", 900 - 100 * number) for number in range(4)))
    retrain()
    assert site.runtime.state.version.watermark.window_start == NO_TIME
    retrain(event_window_min_events=3)
    assert trained_items(site, "old") == ["a0-1", "a0-2", "a0-3"]
    retrain(event_window_min_events=4)
    assert trained_items(site, "old") == ["a0-0", "a0-1", "a0-2", "a0-3"]


def test_a_buyer_without_an_event_in_the_window_is_remembered(site, retrain, home):
    site.send(event("visitor", "a0-1", 800, "purchase"), event("visitor", "a0-2", 800))
    site.send(event("lapsed", "a0-1", 800, "purchase"), event("u1", "a0-3", 1))
    retrain(keep_versions=1, **WINDOW)
    merge_users(site.runtime, "visitor", "account")
    for _ in range(3):
        assert trained_items(site, "account") == []
        assert site.stage("a0-1", user="account", k=500) == "seen"
        assert site.stage("a0-1", user="visitor", k=500) == "listed"
        retrain(keep_versions=1, **WINDOW)
    assert not any(site.store.all_events())
    assert site.stage("a0-2", user="account", k=500) == "listed"
    assert "lapsed" in list_recipients(site.runtime)
    assert [each.item for each in read_user(site.runtime, "account").events] == ["a0-1", "a0-2"]

    erase_user(site.runtime, "account")
    assert read_user(site.runtime, "account") is None
    assert site.stage("a0-1", user="account", k=500) == "listed"


def test_a_visitor_who_is_erased_after_a_merge_leaves_no_id_in_an_old_part(site, retrain):
    site.send(event("visitor", "a0-1", 800, "purchase"))
    retrain()
    site.send(event("u1", "a0-3", 1))
    for _ in range(2):
        retrain(keep_versions=1, **WINDOW)
    assert "visitor" not in {each.user for events in site.store.all_events() for each in events}
    merge_users(site.runtime, "visitor", "account")
    erase_user(site.runtime, "visitor")
    retrain(keep_versions=1, **WINDOW)
    archive = EventArchive(site.runtime.registry.backend)
    assert [user for user, _ in archive.iter_events_by_user()] == ["account", "u1"]
    assert [each.item for each in read_user(site.runtime, "account").events] == ["a0-1"]
    assert site.stage("a0-1", user="account", k=500) == "seen"


@pytest.mark.parametrize("ending", ["returns", "is merged", "is erased"])
def test_an_account_whose_id_was_lost_with_the_store_keeps_its_old_purchases(
    site, retrain, quick_train, open_site, home, ending
):
    def train_and_start(**settings):
        quick_train(home=home, **WINDOW | settings)
        return open_site(home=home, registry=None)

    site.send(event("visitor", "a0-1", 800, "purchase"), event("u1", "a0-3", 1))
    retrain(keep_versions=1, **WINDOW)
    merge_users(site.runtime, "visitor", "account")
    site.store.close()
    for path in home.glob("store.sqlite*"):
        path.unlink()
    # Other rules make a run read the old events from the archive, and not from the live version.
    for settings in ({}, {}, {"events": {"types": {"purchase": {"means": "purchase"}}}}):
        site = train_and_start(**settings)
        assert site.stage("a0-1", user="account", k=500) == "seen"
        assert site.stage("a0-1", user="visitor", k=500) == "listed"
    assert set(list_recipients(site.runtime)) <= set(site.runtime.state.version.data.users.ids)

    if ending == "is erased":
        erase_user(site.runtime, "account")
        assert site.stage("a0-1", user="account", k=500) == "listed"
        live_version = train_and_start(promote=False).runtime.state.version
        assert len(live_version.earlier.events) == 0
        return
    owner = "account" if ending == "returns" else "heir"
    merge_users(site.runtime, "newcomer" if ending == "returns" else "account", owner)
    assert site.stage("a0-1", user=owner, k=500) == "seen"
    site = train_and_start()
    assert site.stage("a0-1", user=owner, k=500) == "seen"
    assert list(site.runtime.state.version.earlier.users) == [owner]


def test_a_type_that_comes_to_mean_a_purchase_is_read_again(site, retrain):
    site.send(event("old", "a0-1", 800, "won"), event("u1", "a0-3", 1))
    for _ in range(4):
        retrain(keep_versions=1, **WINDOW)
    assert site.stage("a0-1", user="old", k=500) == "listed"
    retrain(events={"types": {"won": {"means": "purchase"}, "view": {}}}, **WINDOW)
    assert site.stage("a0-1", user="old", k=500) == "seen"


def test_training_does_not_open_the_parts_before_the_window(site, retrain, home, shop_files):
    site.send(event("old", "a0-1", 800, "purchase"))
    retrain()
    site.send(event("u1", "a0-3", 1))
    merge_users(site.runtime, "visitor", "account")
    for _ in range(3):
        retrain(keep_versions=1, **WINDOW)
    # Its size and time stay, or the part would be taken for a restored one and checked again.
    part = home / "models" / "archive" / "part-000001.parquet"
    status = part.stat()
    part.write_bytes(bytes(status.st_size))
    os.utime(part, ns=(status.st_atime_ns, status.st_mtime_ns))
    for files in ([], [shop_files[0]]):
        retrain(*files, **WINDOW)
        assert site.stage("a0-1", user="old", k=500) == "seen"


@pytest.mark.parametrize("cut", [WINDOW, {"event_retention_days": 400}])
def test_the_gate_does_not_take_cut_events_for_lost_ones(site, retrain, cut):
    site.send(*(event(f"o{n // 10}", shop.item_id(0, n), 500) for n in range(1000)))
    site.send(*(event(f"p{n // 10}", shop.item_id(0, n), 500) for n in range(1000)))
    site.send(*(event(f"q{n // 10}", shop.item_id(0, n), 500) for n in range(1000)))
    site.send(event("u1", "a0-3", 1))
    retrain()
    result = retrain(force=False, **cut)
    assert trained_items(site, "o1") == []
    assert (result["gate"]["verdict"], result["gate"]["missing_pairs"]) == ("passed", 0)


def test_the_feed_that_a_version_holds_is_not_read_again(
    site, retrain, open_site, home, shop_files, monkeypatch
):
    erase_user(site.runtime, "u2")
    site.patch({"id": "a0-0", "hidden": True})
    for number in range(5):
        merge_users(site.runtime, f"visitor{number}", "account")
    retrain()
    *_, last = site.store.read_feed()
    read = set()
    read_feed_page = SqliteStore.read_feed_page

    def record(store, after):
        page = read_feed_page(store, after)
        read.update(page)
        return page

    monkeypatch.setattr(SqliteStore, "read_feed_page", record)
    retrain(shop_files[0])
    worker = open_site(home=home, registry=None)
    assert read == {last}
    assert read_user(worker.runtime, "u2") is None
    assert worker.runtime.identity_log.is_merged_away("visitor0")
    assert worker.stage("a0-0") == "hidden"


@pytest.mark.parametrize("copy", ["version", "registry"])
def test_old_changes_outlive_the_store(site, retrain, open_site, home, monkeypatch, copy):
    monkeypatch.setattr(feed_copy, "SEGMENT_LENGTH", 2)
    for user in ("u1", "u2", "u3", "u4", "u5"):
        erase_user(site.runtime, user)
        retrain(promote=copy == "version")
    feed = list(site.store.read_feed())
    site.store.close()
    for path in [*home.glob("store.sqlite*"), *home.glob("checkpoint-*")]:
        path.unlink()
    if copy == "version":
        shutil.rmtree(home / "models" / "feed")
        (home / "models" / "feed.json.gz").unlink()
    assert list(open_site(home=home, registry=None).store.read_feed()) == feed


def test_expire_needs_a_period_and_leaves_no_trace_of_old_events(site, retrain, home):
    site.send(event("secret-user", "secret-item", 800, "purchase"), event("u1", "a0-3", 1))
    retrain()
    retrain(**WINDOW)
    with pytest.raises(InputError, match="event_retention_days"):
        expire_events(Settings(home=home))
    result = expire_events(Settings(home=home, event_retention_days=700))
    assert (result["store"], result["archive"]) == (1, 1)
    site.runtime.reload_if_changed()
    assert read_user(site.runtime, "secret-user") is None
    assert read_user(site.runtime, "u1").events[-1].item == "a0-3"
    files = [path for path in home.rglob("*") if path.is_file()]
    assert [path for path in files if b"secret-" in path.read_bytes()] == []
