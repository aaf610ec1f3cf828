"""A part of the archive that comes back from a backup is noticed."""

import shutil

import orjson
import pytest

from nextpick.data.ids import stable_hash
from nextpick.registry.archive import EventArchive
from nextpick.registry.local import LocalBackend
from nextpick.storage.base import IDENTITY_KEY_PREFIX, Event, FeedEntry
from nextpick.users.identity import IdentityLog

PART = "archive/part-000001.parquet"


@pytest.fixture
def archive(tmp_path):
    """It has two parts, and the first has a backup."""
    archive = EventArchive(LocalBackend(tmp_path))
    archive.add([Event("ann", "1", "a", 10), Event("bob", "2", "a", 20)], 0, [])
    archive.add([Event("cat", "3", "a", 30)], 0, [])
    shutil.copy2(tmp_path / PART, tmp_path / "backup")
    return archive


@pytest.fixture
def restore(tmp_path):
    """Put the backup in place with its old time, as rsync does."""
    return lambda: shutil.copy2(tmp_path / "backup", tmp_path / PART)


def log_of(*changes):
    """Each change is a user, and whom they are merged into or None for an erasure."""
    entries = []
    for position, (user, into) in enumerate(changes, start=1):
        body = [stable_hash(user), into and stable_hash(into), position, position]
        key = f"{IDENTITY_KEY_PREFIX}{position}"
        entries.append(FeedEntry(position, key, orjson.dumps(body).decode()))
    return IdentityLog(entries)


def users_after_erasing(archive, identity_log):
    archive.apply_new_erasures(identity_log, None, lambda: ["dan"])
    return [user for user, _ in archive.iter_events_by_user()]


@pytest.mark.parametrize(
    ("changes", "remaining"),
    [
        ([("ann", None)], ["bob", "cat"]),
        ([("ann", "dan"), ("ann", None)], ["bob", "cat", "dan"]),
    ],
)
def test_erased_users_leave_a_restored_part_again(archive, restore, changes, remaining):
    for _ in range(2):
        assert users_after_erasing(archive, log_of(*changes)) == remaining
        restore()


def test_they_leave_a_part_that_was_missing_for_a_run(archive, restore, tmp_path):
    (tmp_path / PART).unlink()
    assert users_after_erasing(archive, log_of(("ann", None))) == ["cat"]
    restore()
    assert users_after_erasing(archive, log_of(("ann", None))) == ["bob", "cat"]


def test_expired_events_leave_a_restored_part_again(archive, restore):
    for _ in range(2):
        assert archive.remove_before(15) == 1
        assert archive.remove_before(15) == 0
        restore()


def test_unchanged_parts_are_not_opened_again(archive, monkeypatch):
    identity_log = log_of(("ann", None))
    users_after_erasing(archive, identity_log)
    monkeypatch.setattr(LocalBackend, "attach_to_duckdb", lambda *_: pytest.fail("It was opened."))
    archive.apply_new_erasures(identity_log, None, list)
    assert archive.remove_before(5) == 0
