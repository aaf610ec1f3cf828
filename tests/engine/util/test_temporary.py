"""Temporary folders: a killed run's are removed, and nothing else is."""

import os
import shutil
import subprocess
import sys
import tempfile
import time

import pytest

from nextpick.util.sql import open_database
from nextpick.util.temporary import temporary_folder
from tests.support.commands import invoke

TWO_DAYS_AGO = time.time() - 2 * 86400
DIE = """
import os, pathlib, sys
from nextpick.util.temporary import temporary_folder
with temporary_folder(parent=pathlib.Path(sys.argv[1]), prefix=sys.argv[2]) as folder:
    (folder / "copy").write_text("user,item")
    os._exit(0)
"""


@pytest.fixture
def tmpdir(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def abandon_folder(parent, prefix="nextpick-"):
    before = set(parent.iterdir())
    subprocess.check_call([sys.executable, "-c", DIE, parent, prefix])
    [folder] = set(parent.iterdir()) - before
    return folder


def age(folder):
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (TWO_DAYS_AGO, TWO_DAYS_AGO), follow_symlinks=False)


def next_run():
    with open_database():
        pass


def test_a_folder_is_empty_private_kept_while_in_use_and_then_removed(tmpdir):
    with temporary_folder() as folder:
        assert not list(folder.iterdir())
        assert folder.stat().st_mode & 0o077 == 0
        age(folder.parent)
        next_run()
        assert folder.exists()
    assert not list(tmpdir.iterdir())


def test_a_mailing_removes_what_a_killed_one_left_beside_its_file(home, tmpdir):
    abandon_folder(tmpdir, ".nextpick-")
    invoke("recommend", "--all", "--shard", "0/50", "--out", tmpdir / "a.csv", "--home", home)
    assert [path.name for path in tmpdir.iterdir()] == ["a.csv"]


def test_no_link_is_followed_and_nothing_that_only_looks_like_ours_is_removed(tmpdir, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    target = abandon_folder(elsewhere)
    dead = abandon_folder(tmpdir)
    (tmpdir / target.name).symlink_to(target)
    shutil.copytree(dead, tmpdir / "nextpick-saved")
    (dead / "files" / "link").symlink_to(elsewhere)
    for name in ("nextpick-home", "nextpick-database", "nextpick-read-my_notes"):
        (tmpdir / name).mkdir(0o700)
        (tmpdir / name / "notes.txt").touch()
    age(tmpdir)
    kept = {path for path in tmp_path.rglob("*") if not path.is_relative_to(dead)}
    next_run()
    assert set(tmp_path.rglob("*")) == kept


def test_another_users_folder_is_left_alone(tmpdir, monkeypatch):
    folder = abandon_folder(tmpdir)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    next_run()
    assert (folder / "files" / "copy").exists()


def test_folders_whose_use_no_lock_shows_go_once_they_are_idle(tmpdir, monkeypatch):
    from_another_machine = abandon_folder(tmpdir)
    monkeypatch.setattr("socket.gethostname", lambda: "another-machine")
    unlocked = tmpdir / "nextpick-read-k3x_9abc"
    unlocked.mkdir(0o700)
    age(unlocked)
    (unlocked / "t0").write_text("user,item")
    next_run()
    assert set(tmpdir.iterdir()) == {from_another_machine, unlocked}
    age(tmpdir)
    next_run()
    assert not list(tmpdir.iterdir())
