"""Marking a version as in use. The mark is a shared lock, so a crash leaves none behind.

filelock has no shared lock that works on a file which cannot be written.
"""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from nextpick.versions.manifest import MANIFEST, Manifest, damaged


class Hold:
    """While this object lives, pruning spares the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, marker = folder, folder / MANIFEST
        try:
            descriptor = os.open(marker, os.O_RDONLY)
        except OSError as error:
            raise damaged(marker) from error
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)

    @property
    def facts(self) -> dict[str, Any]:
        return Manifest.read(self.folder).facts


@contextmanager
def unless_held(folder: Path) -> Iterator[bool]:
    """Says whether nobody holds the folder. If so, nobody comes to until the block ends."""
    with ExitStack() as stack:
        free = True
        # A version whose manifest cannot be opened cannot be served either.
        with suppress(FileNotFoundError):
            marker = folder / MANIFEST
            # NFS grants an exclusive lock only on a file that is open for writing.
            file = stack.enter_context(marker.open("r+b" if os.access(marker, os.W_OK) else "rb"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                free = False
        yield free
