"""A registry in a local folder."""

import glob
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock

from nextpick.registry.atomic_files import clean_up_swaps, replace_durably, swap_in_changes
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.locks import VersionLock, try_exclusive_lock

POINTER_LOCK = "live.lock"
"""Held while the pointer moves, and while a sealed folder is replaced or discarded."""


class LocalBackend(RegistryBackend):
    def __init__(self, root: Path) -> None:
        self.url, self.local_root = str(root), root

    def list_folders(self, parent: str) -> list[str]:
        return sorted(path.name for path in (self.local_root / parent).glob("[0-9]*"))

    def list_files(self, parent: str) -> list[str]:
        return sorted(path.name for path in (self.local_root / parent).glob("*"))

    def read(self, name: str) -> bytes:
        return (self.local_root / name).read_bytes()

    def put(self, new: Path, name: str) -> None:
        replace_durably(new, self.local_root / name)

    def replace(self, changes: Path, name: str) -> None:
        swap_in_changes(changes, self.local_root / name)

    def lock_folder(self, name: str) -> VersionLock:
        hold = VersionLock(self.local_root / name)
        hold.verify()
        return hold

    def discard(self, name: str) -> bool:
        with try_exclusive_lock(folder := self.local_root / name) as free:
            if free:
                folder = folder.rename(folder.with_name(f".pruned-{folder.name}"))
        if free:
            shutil.rmtree(folder)
        return free

    def clean_up(self, has_training_lock: bool = False) -> None:
        for folder in self.local_root.glob("*/.pruned-*"):
            shutil.rmtree(folder)
        clean_up_swaps(self.local_root)

    def lock(self, name: str, timeout: float = -1) -> FileLock:
        return FileLock(self.local_root / name, timeout=timeout)

    def attach_to_duckdb(self, connection: Any) -> str:
        return glob.escape(self.url)
