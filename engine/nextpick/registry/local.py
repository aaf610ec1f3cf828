"""The registry backend that keeps its files in a local folder."""

import glob
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from nextpick.registry.atomic_files import clean_up_swaps, replace_durably, swap_in_changes
from nextpick.registry.backend import WAIT_FOREVER, RegistryBackend
from nextpick.registry.locks import VersionLock, try_exclusive_lock

POINTER_LOCK = "live.lock"
"""The lock held while the pointer changes, and while a sealed folder is replaced or discarded."""


class LocalBackend(RegistryBackend):
    """Keeps a registry in a folder, using renames for atomic writes and file locks for locking."""

    def __init__(self, root: Path) -> None:
        self.url = str(root)
        self.local_root = root

    def list_folders(self, parent: str) -> list[str]:
        return sorted(path.name for path in (self.local_root / parent).glob("[0-9]*"))

    def list_files(self, parent: str) -> list[str]:
        return sorted(path.name for path in (self.local_root / parent).glob("*"))

    def list_signatures(self, parent: str) -> dict[str, str]:
        signatures = {}
        for path in (self.local_root / parent).glob("*"):
            with suppress(FileNotFoundError):  # A lock file may have gone meanwhile.
                status = path.stat()
                signatures[path.name] = f"{status.st_size}:{status.st_mtime_ns}"
        return signatures

    def read(self, name: str) -> bytes:
        return (self.local_root / name).read_bytes()

    def put(self, source: Path, name: str) -> None:
        replace_durably(source, self.local_root / name)

    def replace(self, changes: Path, name: str) -> None:
        swap_in_changes(changes, self.local_root / name)

    def lock_folder(self, name: str) -> VersionLock:
        lock = VersionLock(self.local_root / name)
        lock.verify()
        return lock

    def discard(self, name: str) -> bool:
        folder = self.local_root / name
        with try_exclusive_lock(folder) as is_unused:
            if not is_unused:
                return False
            # The rename hides it at once, so nobody sees a half-deleted folder.
            hidden = folder.rename(folder.with_name(f".pruned-{folder.name}"))
        shutil.rmtree(hidden)
        return True

    def clean_up(self, has_training_lock: bool = False) -> None:
        for folder in self.local_root.glob("*/.pruned-*"):
            shutil.rmtree(folder)
        clean_up_swaps(self.local_root)

    def lock(self, name: str, timeout: float = WAIT_FOREVER) -> FileLock:
        return FileLock(self.local_root / name, timeout=timeout)

    def attach_to_duckdb(self, connection: Any) -> str:
        return glob.escape(self.url)
