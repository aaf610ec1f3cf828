"""What is asked of macOS, whose plain fsync leaves data in the drive's cache."""

import errno
import fcntl
import os
from contextlib import closing

import pytest

from nextpick.config.settings import Settings
from nextpick.registry.atomic_files import replace_durably
from nextpick.storage.factory import open_store


@pytest.mark.parametrize("sqlite_fsync", [False, True])
def test_sqlite_flushes_the_drive_at_checkpoints_and_if_asked_at_commits(tmp_path, sqlite_fsync):
    with (
        closing(open_store(Settings(home=tmp_path, sqlite_fsync=sqlite_fsync))) as store,
        store._database.write_transaction() as writer,
    ):
        assert writer.pragma("fullfsync") == sqlite_fsync
        assert writer.pragma("checkpoint_fullfsync")


@pytest.mark.parametrize("is_supported", [True, False])
def test_the_drive_is_flushed_before_and_after_a_rename(tmp_path, monkeypatch, is_supported):
    new, target, calls = tmp_path / "new", tmp_path / "target", []

    def record(descriptor, command):
        calls.append((command, target.exists()))
        if not is_supported:
            raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    new.mkdir()
    (new / "file").write_text("1")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", record)
    replace_durably(new, target)
    assert calls == [(51, False), (51, True)]
