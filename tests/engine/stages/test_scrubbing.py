"""What a scrub changes in a folder registry, and how it meets readers, crashes and damage."""

import errno
import json
import os
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.ids import IdMap
from nextpick.recall.paths import PATHS
from nextpick.registry import atomic_files, manifest
from nextpick.registry.archive import EventArchive
from nextpick.registry.layout import VersionLayout
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.stages.cleanup import clean_up_after_run
from nextpick.stages.workspace import open_workspace
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store
from nextpick.users.features import USER_ENCODER_FILE
from tests.support import shop
from tests.support.load import publish_copy
from tests.support.traces import files_with

USER = "u199"


class ErasedShop:
    """The shop's registry and a store, in which `USER` is erased."""

    def __init__(self, store, settings):
        self.store = store
        self.settings = settings
        self.registry = Registry.from_settings(settings)
        self.name = self.registry.live_version()
        self.folder = self.registry.backend.local_root / "versions" / self.name
        store.merge_or_erase_user(USER, None)

    def clean_up(self):
        return clean_up_after_run(self.registry, self.store, self.settings)

    def traces(self, *texts):
        """List the files that hold any of these texts, by default the erased user's ID."""
        return files_with(self.settings.home, *(texts or [USER]))


@pytest.fixture
def erased(home):
    settings = Settings(home=home)
    with closing(open_store(settings)) as store:
        yield ErasedShop(store, settings)


@pytest.fixture(params=["exchange", "no exchange"])
def any_file_system(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    if request.param == "no exchange":
        monkeypatch.setattr(atomic_files, "exchange_paths", refuse)


def histories(data):
    log = data.events
    return {
        user: (
            data.items.ids.ids(log.items[log.user_slice(row)]),
            log.times[log.user_slice(row)].tolist(),
        )
        for row, user in enumerate(data.users.ids)
    }


def test_two_folders_can_be_swapped_on_this_system(tmp_path):
    for name in "ab":
        (tmp_path / name / name).mkdir(parents=True)
    atomic_files.exchange_paths(tmp_path / "a", tmp_path / "b")
    assert sorted(tmp_path.glob("*/*")) == [tmp_path / "a/b", tmp_path / "b/a"]


def test_every_array_with_a_row_for_each_user_is_declared(erased):
    version = Version.open(erased.folder)
    rows = len(version.data.users)
    for name, path in version.paths.items():
        found = {key for key, array in path.arrays.items() if len(array) in (rows, rows + 1)}
        assert found == set(PATHS[name].user_arrays)


@pytest.mark.parametrize("seed", range(3))
def test_everyone_else_keeps_their_history_attributes_and_vectors(erased, seed):
    old = Version.open(erased.folder)
    gone = {USER, *np.random.default_rng(seed).choice(list(old.data.users.ids), 100 * seed + 1)}
    for user in gone:
        erased.store.merge_or_erase_user(str(user), None)
    erased.clean_up()
    new = Version.from_lock(erased.registry.lock_version(erased.name))
    kept = {user: history for user, history in histories(old.data).items() if user not in gone}
    assert histories(new.data) == kept
    rows = old.data.users.ids.rows(new.data.users.ids)
    assert new.data.users.values("segment") == old.data.users.values("segment", rows)
    for name, path in new.paths.items():
        for array in path.user_arrays:
            assert np.array_equal(path.arrays[array], old.paths[name].arrays[array][[*rows, -1]])


def test_learned_items_keep_their_rows_when_all_their_events_go(erased):
    old = Dataset.load(VersionLayout(erased.folder).data)
    for user in old.users.ids:
        erased.store.merge_or_erase_user(user, None)
    erased.clean_up()
    new = Version.from_lock(erased.registry.lock_version(erased.name)).data
    assert (len(new.users), len(new.events), new.item_snapshot.active) == (0, 0, shop.ITEMS)


def test_a_label_goes_with_the_last_user_who_has_it(erased):
    for user, segment in shop.users():
        if segment in ("segment1", "segment2"):
            erased.store.merge_or_erase_user(user, None)
    erased.store.set_attributes({"newcomer": {"segment": "segment2"}})
    erased.clean_up()
    assert erased.traces("segment1") == []
    encoder = json.loads((erased.folder / "paths/two_tower" / USER_ENCODER_FILE).read_text())
    labels = encoder["vocabulary"]["fields"][0]["labels"]
    assert [labels[0], *labels[2:]] == [f"segment{n}" for n in (0, 2, 3, 4, 5)]


def test_an_unconfirmed_item_and_a_type_go_with_the_last_user_who_had_them(erased):
    rows = [(USER, "private-item"), (USER, "shared-item"), ("u1", "shared-item"), ("u1", "x")]
    types = {"extras": {"types": np.int32([0, 1, 1, -1])}, "type_names": ("private-type", "view")}
    data = replace(
        shop.dataset_of(rows, **types), unconfirmed_items=["private-item", "shared-item"]
    )
    with open_workspace(erased.registry.drafts) as workspace:
        shutil.copytree(erased.folder, workspace.draft.root)
        data.save(workspace.draft.data)
        np.save(workspace.draft.paths / "ties.npy", IdMap.tie_breakers(data.items.ids, 0))
        for name in ("mf", "two_tower"):
            shutil.rmtree(workspace.draft.paths / name)
        name = erased.registry.publish(workspace.draft.root, RunMetadata()).version
    erased.registry.promote(name)
    erased.clean_up()
    assert erased.traces(USER, "private-item", "private-type") == []
    new = Dataset.load(VersionLayout(erased.registry.verified_folder(name)).data)
    assert (new.events.type_names, new.events.extras["types"].tolist()) == (("view",), [0, -1])
    for item_snapshot in (new.item_snapshot, erased.registry.load_catalogue()):
        assert list(item_snapshot.items.ids) == [*item_snapshot.unconfirmed, "x"]
        assert item_snapshot.unconfirmed[1] == "shared-item"


def test_a_run_with_nothing_new_to_erase_verifies_and_announces_nothing(erased, monkeypatch):
    erased.clean_up()
    scrubs = erased.registry.pointer().scrubs
    monkeypatch.delattr(manifest.Manifest, "verify")
    erased.clean_up()
    assert erased.registry.pointer().scrubs == scrubs == 1


@pytest.mark.usefixtures("any_file_system")
def test_a_process_that_has_the_old_copy_keeps_it_intact_and_unpruned(erased, open_site):
    site = open_site(home=erased.settings.home, registry=erased.registry.url)
    old = site.runtime.state.version
    histories_before = histories(old.data)
    vectors_before = old.paths["mf"].arrays["users"].copy()
    erased.registry.promote(publish_copy(erased.registry))
    erased.clean_up()
    assert erased.traces() == []
    assert erased.registry.prune(keep=1) == []
    assert histories(old.data) == histories_before
    assert np.array_equal(old.paths["mf"].arrays["users"], vectors_before)
    # These open their graphs and indexes only now.
    assert all(site.ids(user="u200", paths=[name]) for name in ("two_tower", "sasrec", "mf"))


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize("during", ["verifying", "opening"])
def test_a_reader_that_the_swap_overtakes_starts_again(erased, monkeypatch, during):
    owner, name = (manifest, "_checksum") if during == "verifying" else (Dataset, "load")
    original = getattr(owner, name)

    def overtaken(path):
        monkeypatch.setattr(owner, name, original)
        erased.clean_up()
        return original(path)

    monkeypatch.setattr(owner, name, overtaken)
    version = Version.from_lock(erased.registry.lock_version(erased.name))
    assert version.data.users.ids.row(USER) < 0
    assert len(version.paths["mf"].arrays["users"]) == len(version.data.users) + 1


def died_at(step, action):
    """Run an action in a child that ends abruptly before its nth change to the registry's names."""
    pid = os.fork()
    if pid:
        _, status = os.waitpid(pid, 0)
        return os.waitstatus_to_exitcode(status) == 9
    steps = count()

    def die(event, _):
        if event in ("os.rename", "shutil.rmtree") and next(steps) == step:
            os._exit(9)

    try:
        sys.addaudithook(die)
        action()
    finally:
        os._exit(0)


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_a_complete_version_and_the_next_run_finishes(erased, tmp_path):
    path_names = VersionLayout(erased.folder).path_names()
    for name in set(path_names) - {"mf"}:  # Fewer files make each round quicker.
        shutil.rmtree(erased.folder / "paths" / name)
    checksums = {"checksums": manifest.compute_checksums(erased.folder)}
    erased.registry.manifest(erased.name).model_copy(update=checksums).write(erased.folder)
    original = shutil.copytree(erased.registry.url, tmp_path / "original")
    feed = list(erased.store.read_feed())
    stamp = erased.store.stamp()

    class FakeStore:
        """A child must not use its parent's SQLite connections."""

        all_users = staticmethod(dict)
        all_events = staticmethod(list)

        def stamp(self):
            return stamp

        def read_feed(self, after):
            return feed

    for step in count():
        shutil.rmtree(erased.registry.url)
        shutil.copytree(original, erased.registry.url)
        if not died_at(
            step, lambda: clean_up_after_run(erased.registry, FakeStore(), erased.settings)
        ):
            break
        version = Version.from_lock(erased.registry.lock_version(erased.name))
        assert len(version.paths["mf"].arrays["users"]) == len(version.data.users) + 1
        erased.clean_up()
        assert erased.traces() == [], step
        assert erased.registry.pointer().scrubs > 0, step
    assert step > 4


def test_what_killed_runs_left_is_removed(erased):
    root = erased.registry.backend.local_root
    for left in ("drafts/run-x/draft/a", "catalogue.pending/a", "archive.pending"):
        (root / left).parent.mkdir(parents=True, exist_ok=True)
        (root / left).write_text(USER)
    erased.clean_up()
    assert erased.traces() == []


def test_a_failing_step_does_not_stop_the_others(erased, monkeypatch, capsys):
    def fail(*_):
        raise OSError("The disk failed")

    EventArchive(erased.registry.backend).add([Event(USER, "1", "a1-1", 0)], 0, [])
    monkeypatch.setattr(Registry, "prune", fail)
    erased.clean_up()
    assert erased.traces() == []
    erased.store.merge_or_erase_user("u200", None)
    (erased.registry.backend.local_root / "archive/part-000001.parquet").write_text("damaged")
    erased.clean_up()
    assert erased.traces("u200") == []
    assert "Cannot use the archive" in capsys.readouterr().err


@pytest.mark.parametrize(
    "file", ["paths/mf/vectors.npy", "data/users/ids/hashes.npy", "manifest.json"]
)
def test_a_damaged_version_is_deleted_unless_live_and_never_signed(erased, capsys, file):
    sound = publish_copy(erased.registry)
    damaged = publish_copy(erased.registry)
    for name in (erased.name, damaged):
        (erased.folder.with_name(name) / file).write_text("damaged")
    erased.clean_up()
    assert erased.registry.version_names() == [erased.name, sound]
    assert all(erased.name in trace for trace in erased.traces())
    assert f"{erased.name} may still hold erased" in capsys.readouterr().err
    with pytest.raises(manifest.DamagedFolderError):
        erased.registry.lock_version(erased.name)


def test_a_version_of_a_newer_format_is_left_alone(erased, capsys):
    newer = publish_copy(erased.registry)
    (erased.folder.with_name(newer) / "manifest.json").write_text('{"format": 99}')
    erased.clean_up()
    assert {trace.split("/")[2] for trace in erased.traces()} == {newer}
    assert "Upgrade nextpick" in capsys.readouterr().err


def test_erased_users_leave_the_archive_before_there_is_any_version(erased, tmp_path):
    registry = Registry(str(tmp_path / "new"))
    EventArchive(registry.backend).add(
        [Event(user, "1", "a1-1", 0) for user in (USER, "u1")], 0, []
    )
    clean_up_after_run(registry, erased.store, erased.settings)
    assert [user for user, _ in EventArchive(registry.backend).iter_events_by_user()] == ["u1"]
