"""Replacing one file, or several files of a folder together, in a way that survives a crash."""

import ctypes
import errno
import os
import shutil
from pathlib import Path

from filelock import FileLock

from nextpick.registry.manifest import MANIFEST_FILE

SPARE_PREFIX, INCOMING_PREFIX = ".spare-", ".incoming-"
AT_FDCWD, RENAME_EXCHANGE, RENAME_SWAP = -100, 2, 2
"""From Linux's fcntl.h and fs.h, and from macOS's stdio.h."""


def fsync_paths(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_durably(new: Path, place: Path) -> None:
    """Put a file or a folder in its place by one rename."""
    fsync_paths(*new.rglob("*"), new)
    place.parent.mkdir(parents=True, exist_ok=True)
    new.replace(place)
    fsync_paths(place.parent)


def swap_in_changes(changes: Path, folder: Path) -> None:
    """Give a folder the files in `changes`, of which one is its new manifest.

    Two folders are exchanged by one call where the file system can do that. Elsewhere, `changes`
    is first moved beside the folder, so that any process can finish the job after a crash.
    """
    finish_swap(folder)
    for file in list_files_recursively(changes):
        shutil.copymode(folder / file.relative_to(changes), file)
    spare = folder.with_name(SPARE_PREFIX + folder.name)
    shutil.rmtree(spare, ignore_errors=True)
    try:
        _link_together(folder, changes, spare)
        exchange_paths(spare, folder)
    except OSError:
        replace_durably(changes, _incoming(folder))
        finish_swap(folder)
    else:
        fsync_paths(folder.parent)
        shutil.rmtree(changes)
    if spare.exists():
        shutil.rmtree(spare)


def is_being_swapped(folder: Path) -> bool:
    """Whether the folder may hold both old and new files."""
    return (_incoming(folder) / MANIFEST_FILE).exists()


def finish_swap(folder: Path) -> None:
    """Move in any files that wait beside the folder. The manifest goes last."""
    incoming = _incoming(folder)
    if not incoming.exists():
        return
    with FileLock(folder.parent / ".swap.lock"):
        if is_being_swapped(folder) and folder.exists():
            for file in sorted(
                list_files_recursively(incoming), key=lambda file: file.name == MANIFEST_FILE
            ):
                replace_durably(file, folder / file.relative_to(incoming))
        shutil.rmtree(incoming, ignore_errors=True)


def clean_up_swaps(root: Path) -> None:
    """Finish or remove what a crash has left of swaps anywhere in a registry."""
    for incoming in root.glob(f"*/{INCOMING_PREFIX}*"):
        finish_swap(incoming.with_name(incoming.name.removeprefix(INCOMING_PREFIX)))
    for spare in root.glob(f"*/{SPARE_PREFIX}*"):
        shutil.rmtree(spare)


def exchange_paths(one: Path, other: Path) -> None:
    """Make two paths trade places atomically. Raises OSError if the system cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    first, second = os.fsencode(one), os.fsencode(other)
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(first, second, RENAME_SWAP)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if failed:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(other))


def list_files_recursively(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _incoming(folder: Path) -> Path:
    return folder.with_name(INCOMING_PREFIX + folder.name)


def _link_together(folder: Path, changes: Path, copy: Path) -> None:
    shutil.copytree(folder, copy, copy_function=os.link)
    for file in list_files_recursively(changes):
        link = copy / file.relative_to(changes)
        link.unlink()
        link.hardlink_to(file)
    fsync_paths(*copy.rglob("*"), copy)
