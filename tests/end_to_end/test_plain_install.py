"""With every package out of reach that `pip install .` would not bring."""

from importlib.metadata import packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import shop
from tests.support.processes import Service, nextpick, nextpick_json


def brought_by(name, extras=()):
    yield canonicalize_name(name)
    for each in map(Requirement, requires(name) or []):
        if each.marker is None or any(each.marker.evaluate({"extra": e}) for e in ["", *extras]):
            yield from brought_by(each.name, each.extras)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """As variables, so that it holds in the stages' processes too."""
    brought, folder = set(brought_by("nextpick")), tmp_path_factory.mktemp("plain")
    absent = {
        module: None
        for module, owners in packages_distributions().items()
        if brought.isdisjoint(map(canonicalize_name, owners))
    }
    assert absent.keys() >= {"torch", "scipy", "s3fs", "pytest"}
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update({absent})")
    return {"PYTHONPATH": str(folder)}


def test_every_command_is_listed_and_training_names_its_extra(plain, shop_files, tmp_path):
    assert "evaluate" in nextpick("--help", **plain).stdout
    assert nextpick_json("inspect", *shop_files, **plain)["events"] == len(shop.events())
    for command in (["train", *shop_files], ["evaluate", *shop_files], ["demo"]):
        assert ".[train]" in nextpick(*command, "--home", tmp_path, status=2, **plain).stderr


def test_it_serves_indexes_and_exports(plain, home, tmp_path):
    rows = [*shop.items(), ("a1-newer", "aisle1", "Product number")]
    items = shop.write_csv(tmp_path / "newer.csv", ["item", "aisle", "title"], rows)
    with Service("--home", home, **plain) as service:
        before = service.ids(user="u1", paths="sasrec")
    report = nextpick_json("index", "--items", items, "--home", home, **plain)
    with Service("--home", home, **plain) as service:
        assert service.recommend()["model"] == report["version"]
        assert service.ids(user="u1", paths="sasrec") == before
        for path in ("two_tower", "eges"):
            assert "a1-newer" in service.ids(user="u1", paths=path, k=shop.AISLE_LENGTH + 5)
    export = "recommend", "--all", "--out", tmp_path / "lists.parquet", "--home", home
    assert nextpick_json(*export, **plain)["users"] == len(shop.users())


def test_only_reading_a_database_needs_its_extra(plain, home, tmp_path):
    config = tmp_path / "site.toml"
    config.write_text(f'database = "sqlite:///{tmp_path}/shop.db"\nevents_query = "SELECT 1"')
    assert ".[database]" in nextpick("inspect", "--config", config, status=2, **plain).stderr
    with Service("--home", home, "--config", config, **plain) as service:
        assert service.ids(user="u1")
