"""Replacing one file, or several files of a folder together, in a way that survives a crash."""

import ctypes
import errno
import fcntl
import os
import shutil
from pathlib import Path

from filelock import FileLock

from nextpick.registry.manifest import MANIFEST_FILE

SWAP_COPY_PREFIX = ".spare-"
"""Begins the name of the updated copy of a folder, which is then exchanged with the folder."""
INCOMING_PREFIX = ".incoming-"
"""Begins the name of a folder of new files that wait to be moved in one by one."""

# From Linux's fcntl.h and fs.h.
AT_FDCWD = -100
RENAME_EXCHANGE = 2
# From macOS's stdio.h.
RENAME_SWAP = 2


def fsync_paths(*paths: Path) -> None:
    """Wait until these files or folders have reached the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if path == paths[-1]:
                _flush_drive(descriptor)
        finally:
            os.close(descriptor)


def _flush_drive(descriptor: int) -> None:
    """On macOS, have the drive write out its whole cache, where fsync has left the data."""
    full_fsync = getattr(fcntl, "F_FULLFSYNC", None)
    if full_fsync is None:
        return
    try:
        fcntl.fcntl(descriptor, full_fsync)
    except OSError as error:
        # Network file systems do not have it.
        if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
            raise


def replace_durably(new: Path, target: Path) -> None:
    """Move a file or a folder to `target` by one rename, and wait until that is on disk."""
    fsync_paths(*new.rglob("*"), new)
    target.parent.mkdir(parents=True, exist_ok=True)
    new.replace(target)
    fsync_paths(target.parent)


def swap_in_changes(changes: Path, folder: Path) -> None:
    """Replace files of a folder with those in `changes`, one of which is its new manifest.

    Where the file system allows it, the folder is exchanged with an updated copy in one call.
    Elsewhere, `changes` is first moved beside the folder, so that any process can finish moving
    the files in after a crash.
    """
    finish_swap(folder)
    for file in list_files_recursively(changes):
        shutil.copymode(folder / file.relative_to(changes), file)
    swap_copy = folder.with_name(SWAP_COPY_PREFIX + folder.name)
    shutil.rmtree(swap_copy, ignore_errors=True)
    try:
        _link_updated_copy(folder, changes, swap_copy)
        exchange_paths(swap_copy, folder)
    except OSError:
        replace_durably(changes, _incoming_folder(folder))
        finish_swap(folder)
    else:
        fsync_paths(folder.parent)
        shutil.rmtree(changes)
    if swap_copy.exists():
        shutil.rmtree(swap_copy)


def is_being_swapped(folder: Path) -> bool:
    """Say whether the folder may hold both old and new files."""
    return (_incoming_folder(folder) / MANIFEST_FILE).exists()


def finish_swap(folder: Path) -> None:
    """Move in any files that wait beside the folder. The manifest goes last."""
    incoming = _incoming_folder(folder)
    if not incoming.exists():
        return
    with FileLock(folder.parent / ".swap.lock"):
        if is_being_swapped(folder) and folder.exists():
            files = list_files_recursively(incoming)
            manifest_last = sorted(files, key=lambda file: file.name == MANIFEST_FILE)
            for file in manifest_last:
                replace_durably(file, folder / file.relative_to(incoming))
        shutil.rmtree(incoming, ignore_errors=True)


def clean_up_swaps(root: Path) -> None:
    """Finish or remove what a crash has left of swaps anywhere in a registry."""
    for incoming in root.glob(f"*/{INCOMING_PREFIX}*"):
        folder_name = incoming.name.removeprefix(INCOMING_PREFIX)
        finish_swap(incoming.with_name(folder_name))
    for swap_copy in root.glob(f"*/{SWAP_COPY_PREFIX}*"):
        shutil.rmtree(swap_copy)


def exchange_paths(first: Path, second: Path) -> None:
    """Swap two paths atomically, or raise OSError if the system cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    first_name = os.fsencode(first)
    second_name = os.fsencode(second)
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(AT_FDCWD, first_name, AT_FDCWD, second_name, RENAME_EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(first_name, second_name, RENAME_SWAP)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if failed:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(second))


def list_files_recursively(folder: Path) -> list[Path]:
    """Return the files in a folder and in all its subfolders, sorted."""
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _incoming_folder(folder: Path) -> Path:
    return folder.with_name(INCOMING_PREFIX + folder.name)


def _link_updated_copy(folder: Path, changes: Path, copy: Path) -> None:
    """Make a copy of the folder that has the changes, out of hard links."""
    shutil.copytree(folder, copy, copy_function=os.link)
    for file in list_files_recursively(changes):
        link = copy / file.relative_to(changes)
        link.unlink()
        link.hardlink_to(file)
    fsync_paths(*copy.rglob("*"), copy)
