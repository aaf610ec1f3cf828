"""Keeping a new home, folder registry or SQLite store from other local accounts.

Each is private unless it is shared already, as between a service's account and a trainer's. What is
made in a shared one gets the modes that the user's umask gives.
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
ACL_ATTRIBUTES = {"system.posix_acl_access", "system.posix_acl_default"}

_replaced_umasks: list[int] = []


@contextmanager
def keep_command_files_private(settings: Settings) -> Iterator[None]:
    """Keep what a command and its child processes create private.

    The umask does that, unless a place is shared. Then the other places are created in advance.
    """
    places = _private_places(settings)
    _restrict_empty_folders(places)
    with ExitStack() as stack:
        if places == _places(settings):
            _replaced_umasks.append(stack.enter_context(_umask(GROUP_AND_OTHER_BITS)))
            stack.callback(_replaced_umasks.pop)
        else:
            stack.enter_context(_created_in_advance(places, settings))
        yield


@contextmanager
def keep_opened_files_private(settings: Settings) -> Iterator[None]:
    """Keep what opening a model creates private. A library must leave the umask alone."""
    places = _private_places(settings)
    _restrict_empty_folders(places)
    earlier_entries = _entries(places, settings)
    try:
        with _created_in_advance(places, settings):
            yield
    finally:
        for entry in _entries(places, settings) - earlier_entries:
            for path in [entry, *entry.rglob("*")]:
                _restrict(path)


@contextmanager
def original_umask() -> Iterator[None]:
    """Create a file that the user has asked for with the modes that their own umask gives."""
    with ExitStack() as stack:
        if _replaced_umasks:
            stack.enter_context(_umask(_replaced_umasks[0]))
        yield


@contextmanager
def _created_in_advance(places: list[Path], settings: Settings) -> Iterator[None]:
    """Create the missing places for their owner alone, and remove those that go unused."""
    created = []
    for place in places:
        # Whoever needs the place meets the same error, and can say more about it.
        with suppress(OSError):
            for path in [*reversed(place.parents), place]:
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
    replaced = os.umask(mask)
    try:
        yield replaced
    finally:
        os.umask(replaced)


def _places(settings: Settings) -> list[Path]:
    """The home, and the registry and the store's files if they are on this machine."""
    registry = [] if "://" in settings.registry_url else [Path(settings.registry_url).absolute()]
    return [settings.home.absolute(), *registry, *_store_files(settings)]


def _private_places(settings: Settings) -> list[Path]:
    return [place for place in _places(settings) if not _is_shared(place, settings)]


def _store_files(settings: Settings) -> list[Path]:
    """SQLite gives a database's log and shared memory the modes of the database."""
    file = settings.store_file
    return [] if file is None else [file, file.with_stem(f"{file.stem}-impressions")]


def _entries(places: list[Path], settings: Settings) -> set[Path]:
    """What has been made directly in these places, or beside a store's file."""
    found = {_lock_of(file) for file in _store_files(settings) if file in places}
    home = settings.home.absolute()
    if home in places:
        found.update(_home_entries(home))
    return set(filter(os.path.exists, found))


def _home_entries(home: Path) -> Iterator[Path]:
    """A home may hold the user's own files too, such as a config or an export."""
    for pattern in HOME_ENTRIES:
        with suppress(OSError):
            yield from home.glob(pattern)


def _is_shared(place: Path, settings: Settings) -> bool:
    home = settings.home.absolute()
    try:
        if Path(os.path.realpath(place)).is_relative_to(os.path.realpath(home)):
            return _is_shared_home(home, _places(settings))
        if place in _store_files(settings):
            return _is_shared_store(_store_files(settings)[0])
        return _is_shared_data(place)
    except OSError:
        return True


def _is_shared_home(home: Path, places: list[Path]) -> bool:
    if not _admits_others(home):
        return False
    contents = [*_home_entries(home), *(place for place in places if home in place.parents)]
    return _is_anothers(home) or _is_set_up_for_group(home) or any(map(_is_shared_data, contents))


def _is_shared_store(file: Path) -> bool:
    if file.exists():
        return _admits_others(file)
    return _admits_others(file.parent) and _is_set_up_for_group(file.parent)


def _is_shared_data(path: Path) -> bool:
    """An empty folder with the modes that `mkdir` gives shows no wish to share it."""
    if not _admits_others(path):
        return False
    if path.is_dir() and _is_empty(path):
        return _is_anothers(path) or _is_set_up_for_group(path)
    return True


def _admits_others(path: Path) -> bool:
    return path.exists() and (
        _is_anothers(path) or bool(path.stat().st_mode & GROUP_AND_OTHER_BITS)
    )


def _is_anothers(path: Path) -> bool:
    return path.stat().st_uid != os.geteuid()


def _is_set_up_for_group(folder: Path) -> bool:
    """Say whether a folder has the setgid bit, an ACL, or a group that someone has chosen."""
    status = folder.stat()
    usual_groups = (os.getegid(), folder.parent.stat().st_gid)
    if status.st_mode & stat.S_ISGID or status.st_gid not in usual_groups:
        return True
    if sys.platform == "linux":
        with suppress(OSError):
            return not ACL_ATTRIBUTES.isdisjoint(os.listxattr(folder))
    return False


def _is_empty(folder: Path) -> bool:
    """A new volume has a `lost+found`."""
    return all(path.name == "lost+found" for path in folder.iterdir())


def _create(path: Path, is_file: bool) -> None:
    if is_file:
        path.touch(0o600, exist_ok=False)
    else:
        path.mkdir(0o700)


def _restrict_empty_folders(places: list[Path]) -> None:
    for place in places:
        with suppress(OSError):
            if _is_empty(place):
                _restrict(place.resolve())


def _restrict(path: Path) -> None:
    """Some file systems have no modes, and refuse to change them."""
    with suppress(OSError):
        mode = path.lstat().st_mode
        if mode & GROUP_AND_OTHER_BITS and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode) & ~GROUP_AND_OTHER_BITS)


def _remove_if_unused(place: Path) -> None:
    """Raises OSError for a folder that holds something."""
    if place.is_dir():
        place.rmdir()
    elif not place.stat().st_size and not _lock_of(place).exists():
        place.unlink()


def _lock_of(database: Path) -> Path:
    """Whoever opens a store's file creates this first."""
    return Path(f"{database}.lock")
