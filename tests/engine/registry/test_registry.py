import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from nextpick.data.dataset import ItemSnapshot
from nextpick.errors import InputError
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.registry import Registry
from nextpick.stages.workspace import open_workspace


@pytest.fixture
def registry(tmp_path):
    return Registry(str(tmp_path))


def publish(registry, **metadata):
    with open_workspace(registry.drafts) as workspace:
        (workspace.draft.root / "part").mkdir(parents=True)
        (workspace.draft.root / "part" / "weights").write_text("1 2 3")
        ItemSnapshot.empty().save(workspace.draft.item_snapshot)
        return registry.publish(workspace.draft.root, RunMetadata(**metadata)).version


def test_a_published_version_is_live_only_once_promoted(registry):
    name = publish(registry)
    with pytest.raises(InputError, match=f"nextpick models promote {name}"):
        registry.require_live_version()
    assert registry.promote(name)
    assert registry.require_live_version() == name


def test_a_promotion_can_yield_to_one_that_came_between(registry):
    first, second, third = (publish(registry) for _ in range(3))
    registry.promote(second)
    assert not registry.promote(third, replacing=first)
    assert registry.live_version() == second


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_text("1 2 4"), lambda path: path.unlink()]
)
@pytest.mark.parametrize("file", ["part/weights", "manifest.json"])
def test_a_damaged_version_is_refused_by_the_name_of_the_file(registry, file, damage):
    good = publish(registry)
    bad = publish(registry)
    registry.promote(good)
    damage(registry.verified_folder(bad) / file)
    with pytest.raises(InputError, match=f"{file} is missing or damaged"):
        registry.promote(bad)
    assert registry.live_version() == good


def test_a_newer_format_asks_for_an_upgrade(registry):
    name = publish(registry)
    (registry.verified_folder(name) / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade nextpick"):
        registry.verified_folder(name)


def test_a_name_cannot_lead_out_of_the_registry(registry):
    with pytest.raises(InputError, match="There is no version"):
        registry.promote(f"../versions/{publish(registry)}")


def test_an_abandoned_workspace_is_removed_and_a_busy_one_kept(registry):
    with open_workspace(registry.drafts) as busy:
        (registry.drafts / "run-abandoned").mkdir()
        with open_workspace(registry.drafts) as newer:
            assert set(registry.drafts.glob("run-*")) == {busy.root, newer.root}
    assert not list(registry.drafts.glob("run-*"))


def test_rollbacks_retrace_what_was_live_and_leave_the_catalogue(registry):
    first, never_live, third, fourth = (publish(registry) for _ in range(4))
    for name in (first, third, fourth):
        registry.promote(name)
    assert [registry.rollback(), registry.rollback()] == [third, first]
    with pytest.raises(InputError, match="No kept version was live before"):
        registry.rollback()
    registry.promote(never_live)
    assert (registry.live_version(), registry.pointer().catalogue) == (never_live, fourth)


def test_pruning_keeps_the_live_version_and_the_catalogue(registry):
    names = [publish(registry) for _ in range(5)]
    for name in (names[0], names[2], names[1]):
        registry.promote(name)
    assert registry.prune(keep=2) == [names[0], names[2]]
    assert registry.version_names() == [names[1], *names[3:]]
    assert len(registry.load_catalogue().items) == 0
    with pytest.raises(InputError, match="No kept version"):
        registry.rollback()


def test_pruning_keeps_a_version_for_as_long_as_it_is_locked(registry):
    locked_version = publish(registry)
    publish(registry)
    lock = registry.lock_version(locked_version)
    assert registry.prune(keep=1) == []
    del lock
    assert registry.prune(keep=1) == [locked_version]


def test_refused_versions_do_not_displace_accepted_ones(registry):
    accepted = [publish(registry) for _ in range(3)]
    refused = [publish(registry, gate={"verdict": "refused"}) for _ in range(3)]
    assert registry.prune(keep=2) == [accepted[0], refused[0]]


def test_a_file_that_the_manifest_does_not_list_is_refused(registry):
    name = publish(registry)
    folder = registry.verified_folder(name)
    (folder / ".DS_Store").touch()
    registry.verified_folder(name)
    (folder / "part" / "stray.npy").touch()
    with pytest.raises(InputError, match=r"stray\.npy is no part"):
        registry.verified_folder(name)


def keep_publishing(root):
    registry = Registry(root)
    for _ in range(15):
        with suppress(InputError):  # Another may prune it first.
            registry.promote(publish(registry))
        registry.prune(keep=2)


def test_publishers_at_once_leave_an_intact_registry(registry):
    registry.promote(publish(registry))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(keep_publishing, [str(registry.backend.local_root)] * 3))
    assert registry.live_version() in registry.version_names()
    assert all(registry.verified_folder(name) for name in registry.version_names())
    assert len(registry.load_catalogue().items) == 0
