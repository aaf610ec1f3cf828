"""Keeping a new home, folder registry or SQLite store from other local accounts.

These are called locations here. Each is private unless it is shared already, for example between a
service's account and a trainer's. Files in a shared location get the modes of the user's umask.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nextpick.config.settings import Settings

GROUP_AND_OTHER_BITS = stat.S_IRWXG | stat.S_IRWXO
HOME_ENTRIES = (
    "models",
    "store.sqlite",
    "store-impressions.sqlite",
    "checkpoint-*.sqlite",
    "copies-*",
)
"""Patterns for the files and folders that nextpick itself creates in a home."""

ACL_ATTRIBUTES = {"system.posix_acl_access", "system.posix_acl_default"}

PRIVATE_FILE_MODE = 0o600
PRIVATE_FOLDER_MODE = 0o700

_replaced_umasks: list[int] = []
"""The umasks that running commands have replaced, the user's own first."""


@contextmanager
def keep_command_files_private(settings: Settings) -> Iterator[None]:
    """Keep what a command and its child processes create private.

    If every location is private, a strict umask does that. If one is shared, the umask must stay,
    so the private locations are created in advance.
    """
    locations = _private_locations(settings)
    _restrict_empty_folders(locations)
    with ExitStack() as stack:
        if locations == _locations(settings):
            replaced = stack.enter_context(_umask(GROUP_AND_OTHER_BITS))
            _replaced_umasks.append(replaced)
            stack.callback(_replaced_umasks.pop)
        else:
            stack.enter_context(_created_in_advance(locations, settings))
        yield


@contextmanager
def keep_opened_files_private(settings: Settings) -> Iterator[None]:
    """Keep the files that opening a model creates private.

    A library must not change the umask, so the modes of new files are restricted afterwards.
    """
    locations = _private_locations(settings)
    _restrict_empty_folders(locations)
    earlier_entries = _created_entries(locations, settings)
    try:
        with _created_in_advance(locations, settings):
            yield
    finally:
        new_entries = _created_entries(locations, settings) - earlier_entries
        for entry in new_entries:
            for path in [entry, *entry.rglob("*")]:
                _restrict(path)


@contextmanager
def original_umask() -> Iterator[None]:
    """Restore the user's own umask for a while, to create a file that they have asked for."""
    with ExitStack() as stack:
        if _replaced_umasks:
            stack.enter_context(_umask(_replaced_umasks[0]))
        yield


@contextmanager
def _created_in_advance(locations: list[Path], settings: Settings) -> Iterator[None]:
    """Create the missing locations for their owner alone, and remove those that go unused."""
    created = []
    for location in locations:
        # The code that needs the location will get the same error, and can explain it better.
        with suppress(OSError):
            for path in [*reversed(location.parents), location]:
                if not path.exists():
                    _create(path, is_file=path in _store_files(settings))
                    created.append(path)
    try:
        yield
    finally:
        for path in reversed(created):
            with suppress(OSError):
                _remove_if_unused(path)


@contextmanager
def _umask(mask: int) -> Iterator[int]:
    """Set the umask for a while, and yield the one that it replaces."""
    replaced = os.umask(mask)
    try:
        yield replaced
    finally:
        os.umask(replaced)


def _locations(settings: Settings) -> list[Path]:
    """Return the home, and the registry and the store's files if they are local."""
    locations = [settings.home.absolute()]
    if "://" not in settings.registry_url:
        locations.append(Path(settings.registry_url).absolute())
    return locations + _store_files(settings)


def _private_locations(settings: Settings) -> list[Path]:
    return [location for location in _locations(settings) if not _is_shared(location, settings)]


def _store_files(settings: Settings) -> list[Path]:
    """Return the SQLite files of the store and of the impression store, or none for Redis.

    Their -wal and -shm files need no care, since SQLite gives them the modes of the database.
    """
    file = settings.store_file
    if file is None:
        return []
    return [file, file.with_stem(f"{file.stem}-impressions")]


def _created_entries(locations: list[Path], settings: Settings) -> set[Path]:
    """Return what nextpick has created directly in these locations, or beside a store's file."""
    entries = {_lock_file(file) for file in _store_files(settings) if file in locations}
    home = settings.home.absolute()
    if home in locations:
        entries.update(_home_entries(home))
    return set(filter(os.path.exists, entries))


def _home_entries(home: Path) -> Iterator[Path]:
    """Yield nextpick's entries in a home, but not the user's files, such as a config or export."""
    for pattern in HOME_ENTRIES:
        with suppress(OSError):
            yield from home.glob(pattern)


def _is_shared(location: Path, settings: Settings) -> bool:
    """Return whether a location is meant for other accounts too. If unsure, assume it is."""
    home = settings.home.absolute()
    try:
        if Path(os.path.realpath(location)).is_relative_to(os.path.realpath(home)):
            return _is_shared_home(home, _locations(settings))
        if location in _store_files(settings):
            return _is_shared_store(_store_files(settings)[0])
        return _is_shared_data(location)
    except OSError:
        return True


def _is_shared_home(home: Path, locations: list[Path]) -> bool:
    if not _is_open_to_others(home):
        return False
    if _is_owned_by_other(home) or _is_set_up_for_group(home):
        return True
    contents = list(_home_entries(home))
    contents += [location for location in locations if home in location.parents]
    return any(map(_is_shared_data, contents))


def _is_shared_store(file: Path) -> bool:
    if file.exists():
        return _is_open_to_others(file)
    return _is_open_to_others(file.parent) and _is_set_up_for_group(file.parent)


def _is_shared_data(path: Path) -> bool:
    """Return whether a file or folder is open to other accounts on purpose.

    An empty folder with the default modes of `mkdir` does not show such a purpose.
    """
    if not _is_open_to_others(path):
        return False
    if path.is_dir() and _is_empty(path):
        return _is_owned_by_other(path) or _is_set_up_for_group(path)
    return True


def _is_open_to_others(path: Path) -> bool:
    if not path.exists():
        return False
    return _is_owned_by_other(path) or bool(path.stat().st_mode & GROUP_AND_OTHER_BITS)


def _is_owned_by_other(path: Path) -> bool:
    return path.stat().st_uid != os.geteuid()


def _is_set_up_for_group(folder: Path) -> bool:
    """Return whether a folder has the setgid bit, an ACL, or a group that someone has chosen."""
    status = folder.stat()
    usual_groups = (os.getegid(), folder.parent.stat().st_gid)
    if status.st_mode & stat.S_ISGID or status.st_gid not in usual_groups:
        return True
    if sys.platform == "linux":
        with suppress(OSError):
            return not ACL_ATTRIBUTES.isdisjoint(os.listxattr(folder))
    return False


def _is_empty(folder: Path) -> bool:
    """Return whether a folder is empty, apart from the `lost+found` that a new volume has."""
    return all(path.name == "lost+found" for path in folder.iterdir())


def _create(path: Path, is_file: bool) -> None:
    if is_file:
        path.touch(PRIVATE_FILE_MODE, exist_ok=False)
    else:
        path.mkdir(PRIVATE_FOLDER_MODE)


def _restrict_empty_folders(locations: list[Path]) -> None:
    for location in locations:
        with suppress(OSError):
            if _is_empty(location):
                _restrict(location.resolve())


def _restrict(path: Path) -> None:
    """Remove the group's and others' permissions, if the file system supports modes."""
    with suppress(OSError):
        mode = path.lstat().st_mode
        if mode & GROUP_AND_OTHER_BITS and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode) & ~GROUP_AND_OTHER_BITS)


def _remove_if_unused(location: Path) -> None:
    """Remove an empty folder or a store's file that nobody has opened.

    A folder that is not empty raises OSError.
    """
    if location.is_dir():
        location.rmdir()
    elif not location.stat().st_size and not _lock_file(location).exists():
        location.unlink()


def _lock_file(database: Path) -> Path:
    """Return the lock file that is created before a store's file is opened."""
    return Path(f"{database}.lock")
