from contextlib import closing
from itertools import count

import pytest

from nextpick.cli.expire import expire_events
from nextpick.config.settings import Settings
from nextpick.data.events import DAY, now_micros, to_iso
from nextpick.registry import s3
from nextpick.registry.archive import EventArchive
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.stages.cleanup import clean_up_after_run
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store
from tests.support.load import publish_copy
from tests.support.processes import wait_until
from tests.support.traces import files_with


class Killed(BaseException):
    pass


@pytest.fixture
def trainer(shop_bucket, tmp_path):
    """Its settings. All machines' homes are in `tmp_path`."""
    store = f"sqlite:///{tmp_path}/store.sqlite"
    return Settings(home=tmp_path / "trainer", registry=shop_bucket, store=store)


@pytest.fixture
def store(trainer):
    with closing(open_store(trainer)) as store:
        yield store


@pytest.fixture
def worker(trainer, open_site, tmp_path):
    return open_site(home=tmp_path / "worker", registry=trainer.registry, store=trainer.store)


@pytest.fixture
def traces(files, shop_bucket, tmp_path):
    """Finds the files that hold a user, in the bucket and in every home."""
    downloads = count()

    def find(user):
        folder = tmp_path.with_name(f"{tmp_path.name}-bucket-{next(downloads)}")
        files.get(f"{shop_bucket}/", str(folder), recursive=True)
        return files_with(folder, user) + files_with(tmp_path, user)

    return find


def test_after_train_neither_the_bucket_nor_a_worker_s_home_holds_an_erased_user(
    trainer, worker, traces, quick_train
):  # fmt: skip
    before = worker.ids(user="u200", paths=["two_tower"])
    worker.store.merge_or_erase_user("u199", None)
    quick_train(home=trainer.home, registry=trainer.registry, store=trainer.store, promote=False)
    wait_until(
        lambda: worker.runtime.registry.pointer() == worker.runtime.registry.pointer(fresh=True)
    )
    worker.runtime.reload_if_changed()
    assert traces("u199") == []
    assert worker.ids(user="u200", paths=["two_tower"]) == before


def test_events_before_the_window_are_erased_and_expire(trainer, worker, traces, quick_train):
    for user, age in [("erased-buyer", 500), ("expired-buyer", 800), ("u1", 1)]:
        time = to_iso(now_micros() - age * DAY)
        worker.send({"user": user, "item": "a0-1", "type": "purchase", "time": time})
    places = {"home": trainer.home, "registry": trainer.registry, "store": trainer.store}
    quick_train(**places, promote=False, event_window_min_events=1)
    for user in ("erased-buyer", "expired-buyer"):
        assert any("/earlier/" in file for file in traces(user))
    worker.store.merge_or_erase_user("erased-buyer", None)
    expire_events(trainer.model_copy(update={"event_retention_days": 700}))
    assert traces("erased-buyer") + traces("expired-buyer") == []


def test_a_pruned_version_s_copy_goes_once_its_worker_has_moved_on(trainer, store, worker, traces):
    registry = Registry.from_settings(trainer)
    registry.promote(new := publish_copy(registry))
    store.merge_or_erase_user("u199", None)
    assert (
        clean_up_after_run(registry, store, trainer.model_copy(update={"keep_versions": 1}))[
            "pruned"
        ]
        == 1
    )
    wait_until(lambda: worker.runtime.reload_if_changed() or worker.recommend().model == new)
    wait_until(
        lambda: worker.runtime.reload_if_changed() or not files_with(worker.settings.home, "u199")
    )
    assert traces("u199") == []


def test_copies_are_updated_when_the_bucket_is_back(
    frozen_storage, trainer, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(s3, "REFRESH_RETRY_SECONDS", 0)
    other = Registry(trainer.registry, tmp_path / "other")
    other.lock_version(name := other.live_version())
    store.merge_or_erase_user("u199", None)
    clean_up_after_run(Registry.from_settings(trainer), store, trainer)
    with frozen_storage():
        other.backend.refresh_local_copies()
        assert Version.from_lock(other.lock_version(name)).data.users.ids.row("u199") >= 0
    wait_until(lambda: other.live_version() and not files_with(tmp_path / "other", "u199"))
    with frozen_storage():
        assert Version.from_lock(other.lock_version(name)).data.users.ids.row("u199") < 0


@pytest.mark.parametrize(
    ("call", "nth"), [("put_file", 0), ("cp_file", 0), ("cp_file", 5), ("rm_file", 3)]
)
def test_a_kill_leaves_a_version_that_fetches_whole_and_the_next_run_finishes(
    trainer, store, files, traces, tmp_path, monkeypatch, call, nth
):
    calls, original = count(), getattr(files, call)

    def dying(*arguments):
        if "/versions/" in arguments[-1] and next(calls) == nth:
            raise Killed
        return original(*arguments)

    store.merge_or_erase_user("u199", None)
    monkeypatch.setattr(files, call, dying)
    with pytest.raises(Killed):
        clean_up_after_run(Registry.from_settings(trainer), store, trainer)
    monkeypatch.setattr(files, call, original)
    other = Registry(trainer.registry, tmp_path / "other")
    version = Version.from_lock(other.lock_version(name := other.live_version()))
    assert len(version.paths["mf"].arrays["users"]) == len(version.data.users) + 1
    clean_up_after_run(Registry.from_settings(trainer), store, trainer)
    other.backend.refresh_local_copies()
    assert traces("u199") == []
    assert (
        len(files.find(f"{other.url}/versions/{name}")) == len(other.manifest(name).checksums) + 1
    )


def test_a_download_that_the_swap_overtakes_starts_again(
    trainer, store, files, tmp_path, monkeypatch
):
    original = files.get

    def overtaken(*arguments, **options):
        monkeypatch.setattr(files, "get", original)
        clean_up_after_run(Registry.from_settings(trainer), store, trainer)
        return original(*arguments, **options)

    store.merge_or_erase_user("u199", None)
    other = Registry(trainer.registry, tmp_path / "other")
    monkeypatch.setattr(files, "get", overtaken)
    assert (
        Version.from_lock(other.lock_version(other.live_version())).data.users.ids.row("u199") < 0
    )


def test_a_killed_run_s_unfinished_upload_is_removed(trainer, store, files, traces):
    files.pipe_file(f"{trainer.registry}/versions/29990101-000000-0/part", b"killed-run")
    clean_up_after_run(Registry.from_settings(trainer), store, trainer)
    assert traces("killed-run") == []


def test_an_erased_user_leaves_a_restored_part_of_the_archive_again(trainer, store, files):
    registry = Registry.from_settings(trainer)
    archive = EventArchive(registry.backend)
    archive.add([Event("ann", "1", "a0-1", 10), Event("bob", "2", "a0-1", 20)], 0, [])
    part = f"{trainer.registry}/archive/part-000001.parquet"
    backup = files.cat_file(part)
    store.merge_or_erase_user("ann", None)
    for _ in range(2):
        clean_up_after_run(registry, store, trainer)
        assert [user for user, _ in archive.iter_events_by_user()] == ["bob"]
        files.pipe_file(part, backup)
