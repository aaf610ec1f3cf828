import json

import pytest

from nextpick.errors import InputError
from nextpick.making.workspace import open_workspace
from nextpick.versions.registry import Registry


@pytest.fixture
def registry(tmp_path):
    return Registry(str(tmp_path))


def publish(registry):
    with open_workspace(registry.drafts) as workspace:
        (workspace.draft.root / "part").mkdir(parents=True)
        (workspace.draft.root / "part" / "weights").write_text("1 2 3")
        return registry.publish(workspace.draft.root, {}).version


def test_a_published_version_is_live_only_once_promoted(registry):
    name = publish(registry)
    with pytest.raises(InputError, match=f"nextpick models promote {name}"):
        registry.require_live()
    assert registry.promote(name)
    assert registry.require_live() == name


def test_a_promotion_can_yield_to_one_that_came_between(registry):
    first, second, third = (publish(registry) for _ in range(3))
    registry.promote(second)
    assert not registry.promote(third, replacing=first)
    assert registry.live() == second


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_text("1 2 4"), lambda path: path.unlink()]
)
@pytest.mark.parametrize("file", ["part/weights", "manifest.json"])
def test_a_damaged_version_is_refused_by_the_name_of_the_file(registry, file, damage):
    good, bad = publish(registry), publish(registry)
    registry.promote(good)
    damage(registry.verified(bad) / file)
    with pytest.raises(InputError, match=f"{file} is missing or damaged"):
        registry.promote(bad)
    assert registry.live() == good


def test_a_newer_format_asks_for_an_upgrade(registry):
    name = publish(registry)
    (registry.verified(name) / "manifest.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="Upgrade nextpick"):
        registry.verified(name)


def test_a_name_cannot_lead_out_of_the_registry(registry):
    with pytest.raises(InputError, match="There is no version"):
        registry.promote(f"../versions/{publish(registry)}")


def test_an_abandoned_workspace_is_removed_and_a_busy_one_spared(registry):
    with open_workspace(registry.drafts) as busy:
        (registry.drafts / "run-abandoned").mkdir()
        with open_workspace(registry.drafts) as newer:
            assert set(registry.drafts.glob("run-*")) == {busy.root, newer.root}
    assert not list(registry.drafts.glob("run-*"))
