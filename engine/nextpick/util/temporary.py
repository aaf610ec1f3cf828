"""Temporary folders that are removed even if their process is killed, as they hold users' data.

Each has a lock file, which its process keeps locked and which the system unlocks when it dies. The
next run removes the folders whose lock is free. The lock file holds a signature: the folder's name
and the host's. A folder without one is never taken for nextpick's.
"""

import fcntl
import os
import re
import shutil
import socket
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDER_PREFIX = "nextpick-"
LOCK_FILE = "nextpick.lock"
CONTENT_FOLDER = "files"
MAX_SIGNATURE_BYTES = 1024
IDLE_SECONDS = 24 * 3600
"""Where no lock can tell whether a folder is in use, it is kept this long after a change."""

LEGACY_FOLDER_PATTERN = re.compile(r"nextpick-read-[a-z0-9_]{8}")
LEGACY_FILE_PATTERN = re.compile(r"t[0-9]+(\..+)?|duckdb_temp_.+")
"""Release 0.1.0 read input files in such folders, and gave them no lock."""


@contextmanager
def temporary_folder(*, parent: Path | None = None, prefix: str = FOLDER_PREFIX) -> Iterator[Path]:
    """Yield a new, empty folder that only its owner can read, and remove it afterwards.

    It lies in TMPDIR by default. A prefix begins with `nextpick-`, or with a dot and that.
    """
    remove_abandoned(parent)
    creator_pid = os.getpid()
    root = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    with (root / LOCK_FILE).open("x", encoding="utf-8") as lock:
        try:
            # A folder that cannot be locked gets no signature, so no other run removes it.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.write(f"{root.name}\n{socket.gethostname()}")
                lock.flush()
            (root / CONTENT_FOLDER).mkdir(mode=0o700)
            yield root / CONTENT_FOLDER
        finally:
            # A forked child leaves the folder to its parent.
            if os.getpid() == creator_pid:
                shutil.rmtree(root / CONTENT_FOLDER, ignore_errors=True)
                # NFS keeps a file that is open, and so its folder too.
                with suppress(OSError):
                    lock.close()
                shutil.rmtree(root, ignore_errors=True)


def has_room(size: int, parent: Path | None = None) -> bool:
    """Say whether a file of this many bytes can be written in TMPDIR, or in `parent`."""
    try:
        with tempfile.TemporaryFile(dir=parent) as file:
            file.write(bytes(size))
    except OSError:
        return False
    return True


def remove_folder(folder: Path) -> None:
    """Remove a folder that `temporary_folder` gave to a process which has since died."""
    # The lock goes last, so that the next run can finish if this one is killed.
    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(folder.parent, ignore_errors=True)


def remove_abandoned(parent: Path | None = None) -> None:
    """Remove the temporary folders that this user's killed runs left in TMPDIR, or in `parent`."""
    with suppress(OSError):
        parent = parent or Path(tempfile.gettempdir())
        for folder in [*parent.glob(f"{FOLDER_PREFIX}*"), *parent.glob(f".{FOLDER_PREFIX}*")]:
            with suppress(OSError):
                if _is_this_users_folder(folder) and _is_abandoned(folder):
                    remove_folder(folder / CONTENT_FOLDER)


def _is_this_users_folder(path: Path) -> bool:
    status = path.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def _is_abandoned(folder: Path) -> bool:
    """Say whether a killed run left this folder.

    Raises OSError if the folder is locked, or if its lock file is not a plain file.
    """
    try:
        descriptor = os.open(folder / LOCK_FILE, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return _is_legacy_folder(folder) and _is_idle(folder)
    try:
        # Read first: a folder is signed after it is locked.
        signature = os.read(descriptor, MAX_SIGNATURE_BYTES).decode(errors="replace")
        name, _, machine = signature.partition("\n")
        if name != folder.name:
            return False
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(descriptor)
    # A network file system may not show another machine's locks.
    return machine == socket.gethostname() or _is_idle(folder)


def _is_legacy_folder(folder: Path) -> bool:
    if not LEGACY_FOLDER_PATTERN.fullmatch(folder.name):
        return False
    return all(LEGACY_FILE_PATTERN.fullmatch(path.name) for path in folder.iterdir())


def _is_idle(folder: Path) -> bool:
    last_change = max(path.lstat().st_mtime for path in [folder, *folder.rglob("*")])
    return last_change < time.time() - IDLE_SECONDS
