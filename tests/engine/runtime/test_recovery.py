"""A store that comes back empty, or as it was some time ago."""

import shutil
from contextlib import closing

import apsw
import pytest

from nextpick.runtime.users import erase_user, merge_users, read_user
from tests.support.processes import RedisServer

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "sqlite without its log", "redis"])
def losable_store(request, home):
    """The settings of a site, and a function that loses its store."""
    if request.param != "redis":
        files = "store.sqlite*" if request.param == "sqlite" else "store.sqlite"
        yield {"home": home}, lambda: [path.unlink() for path in home.glob(files)]
        return
    with RedisServer(home.parent, "--appendonly", "no") as redis:
        yield {"home": home, "store": redis.url}, lambda: (redis.kill(), redis.start())


def make_changes(site):
    site.send({"user": "visitor", "item": "a1-1"})
    erase_user(site.runtime, "u2")
    merge_users(site.runtime, "u3", "account")
    site.patch({"id": "a0-0", "hidden": True})
    site.put({"id": "made"})


def assert_changes_hold(site):
    assert [read_user(site.runtime, user) is None for user in ("u2", "u3", "account")] == [1, 1, 0]
    assert [site.stage(item, k=500) for item in ("a0-0", "made")] == ["hidden", "listed"]


def loss_messages(caplog):
    return [record.message for record in caplog.records if "lost data" in record.message]


def test_running_workers_restore_it_and_go_on(open_site, losable_store, caplog):
    settings, lose = losable_store
    site, other = (open_site(registry=None, **settings) for _ in range(2))
    make_changes(site)
    lose()
    for worker in (site, other) * 2:  # The first call may meet a connection that has been closed.
        worker.runtime.sync()
    (message,) = loss_messages(caplog)
    assert "1 erasures, 1 merges and the edits of 2 items were restored" in message
    assert site.store.breaker.recoveries == 1
    site.send({"user": "later", "item": "a2-2"})
    site.patch({"id": "a0-1", "hidden": True})
    for worker in (other, open_site(registry=None, **settings)):
        assert_changes_hold(worker)
        assert worker.stage("a0-1") == "hidden"
        assert [read_user(worker.runtime, user) is None for user in ("visitor", "later")] == [1, 0]


@pytest.mark.parametrize("copy", ["checkpoint", "registry"])
def test_a_starting_worker_restores_it(open_site, losable_store, quick_train, home, caplog, copy):
    settings, lose = losable_store
    make_changes(open_site(registry=None, **settings))
    if copy == "registry":
        quick_train(promote=False, **settings)
        for path in home.glob("checkpoint-*"):
            path.unlink()
    lose()
    assert_changes_hold(open_site(registry=None, **settings))
    assert len(loss_messages(caplog)) == 1


def test_training_restores_it_before_it_reads_an_export(
    open_site, losable_store, quick_train, shop_files
):
    settings, lose = losable_store
    site = open_site(registry=None, **settings)
    make_changes(site)
    quick_train(shop_files[0], **settings)
    lose()
    quick_train(shop_files[0], **settings)
    assert_changes_hold(open_site(registry=None, **settings))


def test_a_loss_of_events_alone_is_told_and_an_intact_store_raises_no_alarm(
    open_site, losable_store, caplog
):
    settings, lose = losable_store
    open_site(registry=None, **settings).send({"user": "visitor", "item": "a1-1"})
    open_site(registry=None, **settings)
    assert loss_messages(caplog) == []
    lose()
    for _ in range(2):
        open_site(registry=None, **settings)
    assert len(loss_messages(caplog)) == 1


def test_redis_from_an_old_dump_loses_its_erased_users_again(open_site, home):
    with RedisServer(home.parent, "--appendonly", "no") as redis:
        site = open_site(home=home, registry=None, store=redis.url)
        site.send(*({"user": user, "item": "a1-2"} for user in ("u3", "account")))
        site.send({"user": "u2", "item": "a1-1"})
        redis.client.save()
        make_changes(site)
        redis.kill()
        redis.start()
        for _ in range(2):
            site.runtime.sync()
        assert_changes_hold(site)
        assert site.ids(paths=["trending"]) == ["a1-2"]


def test_a_backup_of_sqlite_loses_its_erased_users_again(open_site, home):
    site = open_site(home=home, registry=None)
    site.send({"user": "u2", "item": "a1-1"})
    with closing(apsw.Connection(str(home / "store.sqlite"))) as store:
        store.execute("VACUUM INTO ?", (str(home / "backup"),))
    make_changes(site)
    site.store.close()
    shutil.move(home / "backup", home / "store.sqlite")
    assert_changes_hold(open_site(home=home, registry=None))
