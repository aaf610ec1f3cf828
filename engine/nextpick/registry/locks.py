"""Marking a version as in use. The mark is a shared file lock, so a crash leaves none behind.

It uses `flock` directly, because filelock has no shared lock that works on a read-only file.
"""

import fcntl
import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from nextpick.errors import InputError
from nextpick.registry.atomic_files import finish_swap, is_being_swapped
from nextpick.registry.layout import VersionLayout
from nextpick.registry.manifest import MANIFEST_FILE, Manifest, damaged_file_error
from nextpick.registry.metadata import RunMetadata

READ_ATTEMPTS = 100
READ_RETRY_SECONDS = 0.05

Loaded = TypeVar("Loaded")


class VersionLock:
    """A shared lock that keeps a sealed folder from being pruned for as long as this object lives.

    Scrubbing, which removes erased users from a version, may still replace the folder's manifest
    and its users' data. So load the folder through `read`.
    """

    def __init__(self, folder: Path, verified: bool = False) -> None:
        self.folder = folder
        self._verified = verified
        self._releasers: list[Callable[[], object]] = []
        self._lock_files()

    @property
    def metadata(self) -> RunMetadata:
        """What the training stages recorded in the folder's manifest."""
        return Manifest.read(self.folder).metadata

    def verify(self) -> None:
        """Check every file against its checksum, and release the lock if one fails."""
        try:
            self.read(lambda folder: None)
        except InputError:
            for release in self._releasers:
                release()
            raise

    def read(self, load: Callable[[Path], Loaded]) -> Loaded:
        """Verify the folder and call `load` on it, starting again if it was replaced meanwhile."""
        for _ in range(READ_ATTEMPTS):
            try:
                if not self._verified:
                    Manifest.read(self.folder).verify(self.folder)
                    self._verified = True
                loaded = load(self.folder)
            except Exception:
                # A failure during a swap may only mean that old and new files were mixed.
                if self._is_current():
                    raise
            else:
                if self._is_current():
                    return loaded
            time.sleep(READ_RETRY_SECONDS)
            self._verified = False
            self._lock_files()
        raise InputError(f"{self.folder} is half replaced. Run `nextpick index` to finish that.")

    def _lock_files(self) -> None:
        # A process that may not write here must wait for one that may.
        with suppress(OSError):
            finish_swap(self.folder)
        manifest, watermark = _files_to_lock(self.folder)
        try:
            self._manifest_stat = self._lock_shared(manifest)
        except OSError as error:
            raise damaged_file_error(manifest) from error
        with suppress(FileNotFoundError):
            self._lock_shared(watermark)

    def _lock_shared(self, path: Path) -> os.stat_result:
        """Take a shared lock on a file until this object is collected, and return its status."""
        descriptor = os.open(path, os.O_RDONLY)
        self._releasers.append(weakref.finalize(self, os.close, descriptor))
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return os.fstat(descriptor)

    def _is_current(self) -> bool:
        """Say whether no file has been replaced since the manifest was locked."""
        if is_being_swapped(self.folder):
            return False
        try:
            current_stat = (self.folder / MANIFEST_FILE).stat()
        except FileNotFoundError:
            return False
        return os.path.samestat(self._manifest_stat, current_stat)


@contextmanager
def try_exclusive_lock(folder: Path) -> Iterator[bool]:
    """Yield whether the folder is unused. If it is, nobody can lock it until the block ends."""
    with ExitStack() as stack:
        is_unused = True
        for path in _files_to_lock(folder):
            # NFS grants an exclusive lock only on a file that is open for writing.
            mode = "r+b" if os.access(path, os.W_OK) else "rb"
            try:
                file = stack.enter_context(path.open(mode))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except FileNotFoundError:
                continue
            except BlockingIOError:
                is_unused = False
        yield is_unused


def _files_to_lock(folder: Path) -> tuple[Path, Path]:
    """Return the two files that a `VersionLock` locks: the manifest and the watermark.

    The manifest alone is not enough, because scrubbing replaces it. It leaves the watermark.
    """
    return folder / MANIFEST_FILE, VersionLayout(folder).watermark
