"""Marking a version as in use. The mark is a shared lock, so a crash leaves none behind.

filelock has no shared lock that works on a file which cannot be written.
"""

import fcntl
import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from nextpick.errors import InputError
from nextpick.registry.atomic_files import finish_swap, is_being_swapped
from nextpick.registry.layout import VersionLayout
from nextpick.registry.manifest import MANIFEST_FILE, Manifest, damaged_file_error

READ_ATTEMPTS, READ_RETRY_SECONDS = 100, 0.05

Loaded = TypeVar("Loaded")


class VersionLock:
    """While this object lives, pruning spares the folder.

    Scrubbing may still replace the folder's manifest and its users' data, so use `read` to load it.
    """

    def __init__(self, folder: Path, verified: bool = False) -> None:
        self.folder = folder
        self._verified = verified
        self._closers: list[Callable[[], object]] = []
        self._lock_files()

    @property
    def metadata(self) -> dict[str, Any]:
        return Manifest.read(self.folder).facts

    def verify(self) -> None:
        """Check every file against its checksum, and let go of the folder if one fails."""
        try:
            self.read(lambda folder: None)
        except InputError:
            for close in self._closers:
                close()
            raise

    def read(self, load: Callable[[Path], Loaded]) -> Loaded:
        """Load from the verified folder, and start again if it was replaced meanwhile."""
        for _ in range(READ_ATTEMPTS):
            try:
                if not self._verified:
                    Manifest.read(self.folder).verify(self.folder)
                    self._verified = True
                loaded = load(self.folder)
            except Exception:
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
        manifest, watermark = _markers(self.folder)
        try:
            self._manifest = self._lock(manifest)
        except OSError as error:
            raise damaged_file_error(manifest) from error
        with suppress(FileNotFoundError):
            self._lock(watermark)

    def _lock(self, marker: Path) -> os.stat_result:
        descriptor = os.open(marker, os.O_RDONLY)
        self._closers.append(weakref.finalize(self, os.close, descriptor))
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return os.fstat(descriptor)

    def _is_current(self) -> bool:
        """Whether no file has been replaced since the manifest was locked."""
        if is_being_swapped(self.folder):
            return False
        try:
            return os.path.samestat(self._manifest, (self.folder / MANIFEST_FILE).stat())
        except FileNotFoundError:
            return False


@contextmanager
def try_exclusive_lock(folder: Path) -> Iterator[bool]:
    """Says whether nobody holds the folder. If so, nobody comes to until the block ends."""
    with ExitStack() as stack:
        free = True
        for marker in _markers(folder):
            # NFS grants an exclusive lock only on a file that is open for writing.
            mode = "r+b" if os.access(marker, os.W_OK) else "rb"
            try:
                fcntl.flock(stack.enter_context(marker.open(mode)), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except FileNotFoundError:
                continue
            except BlockingIOError:
                free = False
        yield free


def _markers(folder: Path) -> tuple[Path, Path]:
    """The files that a hold locks. Scrubbing replaces the manifest, but never the origin."""
    return folder / MANIFEST_FILE, VersionLayout(folder).watermark
