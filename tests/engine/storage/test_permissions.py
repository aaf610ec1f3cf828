"""Who can read what nextpick creates."""

import os
import shutil
import stat

import pytest
from typer.testing import CliRunner

import nextpick
from nextpick.cli.root import app
from nextpick.errors import InputError
from tests.support.processes import nextpick as run_program

ONE_LIST = ("recommend", "--user", "u1")


@pytest.fixture(autouse=True)
def usual_umask():
    replaced = os.umask(0o022)
    yield
    assert os.umask(replaced) == 0o022


@pytest.fixture
def registry(trained, tmp_path):
    """A private copy of the shop's registry, outside any home."""
    return with_modes(shutil.copytree(trained[0], tmp_path / "registry"), 0o700, 0o600)


def with_modes(root, folders, files):
    for path in [root, *root.rglob("*")]:
        path.chmod(folders if path.is_dir() else files)
    return root


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_others(root):
    return [str(path) for path in [root, *root.rglob("*")] if mode(path) & 0o077]


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def open_by_command(**locations):
    run(*ONE_LIST, *(f"--{flag}={value}" for flag, value in locations.items()))


def open_by_library(**locations):
    nextpick.load(**locations).close()


@pytest.fixture(params=[open_by_command, open_by_library])
def open_model(request):
    return request.param


@pytest.mark.slow
def test_all_that_training_and_its_stages_create_is_private(tmp_path, shop_files):
    home = tmp_path / "home"
    home.mkdir()
    items = shop_files[shop_files.index("--items") + 1]
    run_program("train", "--items", items, "--home", home, "--registry", tmp_path / "registry")
    assert list(tmp_path.glob("registry/versions/*/manifest.json"))
    assert (home / "store.sqlite").exists()
    assert open_to_others(home) + open_to_others(tmp_path / "registry") == []


@pytest.mark.parametrize("beforehand", [None, "empty", "empty/lost+found"])
def test_a_new_home_is_private(open_model, tmp_path, registry, store_url, beforehand):
    home = tmp_path / "empty"
    if beforehand:
        (tmp_path / beforehand).mkdir(0o700, parents=True)
        home.chmod(0o775)
    store = {"store": store_url} if store_url.startswith("redis") else {}
    open_model(home=home, registry=str(registry), **store)
    assert list(home.glob("*.sqlite"))
    assert open_to_others(home) == []


def test_a_folder_of_the_users_own_files_keeps_its_mode(open_model, tmp_path, registry):
    home = tmp_path / "project"
    home.mkdir()
    (home / "events.csv").touch()
    open_model(home=home, registry=str(registry))
    assert (home / "store.sqlite").exists()
    assert open_to_others(home) == [str(home), str(home / "events.csv")]


@pytest.mark.parametrize("home_modes", [(0o700, 0o600), (0o755, 0o644)])
def test_a_new_store_outside_the_home_is_private(open_model, home, tmp_path, home_modes):
    with_modes(home, *home_modes)
    folder = tmp_path / "stores"
    folder.mkdir()
    open_model(home=home, store=f"sqlite:///{folder}/live.sqlite")
    assert (mode(folder), mode(folder / "live.sqlite")) == (0o755, 0o600)


@pytest.mark.parametrize(("folders", "files"), [(0o755, 0o644), (0o2770, 0o660)])
def test_a_home_that_is_shared_stays_so(open_model, home, folders, files):
    with_modes(home, folders, files)
    open_model(home=home)
    assert (mode(home), mode(home / "store.sqlite")) == (folders, 0o644)


@pytest.mark.slow
def test_a_new_version_in_a_shared_registry_can_be_read_by_the_other_account(tmp_path, registry):
    with_modes(registry, 0o755, 0o644)
    run("index", "--home", tmp_path / "new", "--registry", registry)
    newest = max(registry.glob("versions/*"))
    assert len(list(registry.glob("versions/*"))) == 2
    assert {mode(path) for path in [newest, *newest.rglob("*"), registry / "live.json"]} == {
        0o755,
        0o644,
    }
    assert (mode(tmp_path / "new"), mode(tmp_path / "new" / "store.sqlite")) == (0o700, 0o600)


def test_an_empty_folder_that_is_set_up_for_a_group_stays_so(open_model, tmp_path, registry):
    home = tmp_path / "volume"
    home.mkdir()
    home.chmod(0o2777)
    open_model(home=home, registry=str(registry))
    assert (mode(home), mode(home / "store.sqlite")) == (0o2777, 0o644)


def test_the_home_of_another_account_is_not_made_unreadable_to_it(open_model, home, monkeypatch):
    with_modes(home, 0o700, 0o600)
    monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    open_model(home=home)
    assert mode(home / "store.sqlite") == 0o644


@pytest.mark.parametrize("name", ["lists.csv", "lists.parquet"])
def test_a_file_that_the_user_asks_for_gets_their_umask(home, tmp_path, name):
    with_modes(home, 0o700, 0o600)
    run("recommend", "--all", "--shard", "0/50", "--out", tmp_path / name, "--home", home)
    assert mode(tmp_path / name) == 0o644
    assert open_to_others(home) == []


def test_a_wrong_home_is_not_created(tmp_path):
    with pytest.raises(InputError, match="no live model"):
        nextpick.load(tmp_path / "no" / "such")
    run("models", "list", "--home", tmp_path / "no" / "such")
    assert not list(tmp_path.iterdir())
