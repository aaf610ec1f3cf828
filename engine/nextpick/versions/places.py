"""Where a registry's files lie. Each is named by its path within the registry."""

import glob
import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock

from nextpick.versions.files import replace_durably
from nextpick.versions.holds import VersionLock, try_exclusive_lock
from nextpick.versions.swapping import clean_up_swaps, swap_in_changes

POINTER_LOCK = "live.lock"
"""Held while the pointer moves, and while a sealed folder is replaced or discarded."""


class RegistryBackend(ABC):
    """A sealed folder is one with a manifest. Only `replace` changes it."""

    url: str
    local_root: Path
    """A folder on this machine, from which `put` can take things quickly."""

    @abstractmethod
    def list_folders(self, parent: str) -> list[str]: ...

    @abstractmethod
    def list_files(self, parent: str) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError."""

    def read_cached(self, name: str) -> bytes:
        """For a file that is read often, and is better old than missing."""
        return self.read(name)

    def refresh_local_copies(self) -> None:  # noqa: B027
        """Update this machine's copies of replaced folders, and drop those of discarded ones."""

    @abstractmethod
    def put(self, new: Path, name: str) -> None:
        """Move a file or a sealed folder here. It appears whole or not at all."""

    @abstractmethod
    def replace(self, changes: Path, name: str) -> None:
        """Give a sealed folder new content for some of its files, and the manifest for the whole.

        A hold sees all of the changes or none, and a file that is open keeps its old content.
        """

    @abstractmethod
    def lock_folder(self, name: str) -> VersionLock:
        """A sealed folder on this machine, whose files all match their checksums."""

    @abstractmethod
    def discard(self, name: str) -> bool:
        """Remove a sealed folder, unless that would take it from a process that holds it."""

    @abstractmethod
    def clean_up(self, has_training_lock: bool = False) -> None:
        """Remove what a crash has left of a `put` or a `discard`, and finish a `replace`.

        A caller that is `alone` holds the training lock, so no `put` can still be under way.
        """

    @abstractmethod
    def lock(self, name: str, timeout: float = -1) -> AbstractContextManager[Any]:
        """Raises filelock's Timeout. A crash leaves no lock behind for long."""

    @abstractmethod
    def attach_to_duckdb(self, connection: Any) -> str:
        """Let a connection read the files, and give the pattern that their names follow."""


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
