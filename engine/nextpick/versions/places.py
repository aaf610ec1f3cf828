"""Where a registry's files lie. Each is named by its path within the registry."""

import glob
import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock

from nextpick.versions.files import replace_durably
from nextpick.versions.holds import Hold, unless_held
from nextpick.versions.swapping import swap_in, sweep_swaps

POINTER_LOCK = "live.lock"
"""Held while the pointer moves, and while a sealed folder is replaced or discarded."""


class Place(ABC):
    """A sealed folder is one with a manifest. Only `replace` changes it."""

    url: str
    local: Path
    """A folder on this machine, from which `put` can take things quickly."""

    @abstractmethod
    def folders(self, parent: str) -> list[str]: ...

    @abstractmethod
    def files(self, parent: str) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError."""

    def read_lately(self, name: str) -> bytes:
        """For a file that is read often, and is better old than missing."""
        return self.read(name)

    def refresh_copies(self) -> None:  # noqa: B027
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
    def hold(self, name: str) -> Hold:
        """A sealed folder on this machine, whose files all match their checksums."""

    @abstractmethod
    def discard(self, name: str) -> bool:
        """Remove a sealed folder, unless that would take it from a process that holds it."""

    @abstractmethod
    def sweep(self, alone: bool = False) -> None:
        """Remove what a crash has left of a `put` or a `discard`, and finish a `replace`.

        A caller that is `alone` holds the training lock, so no `put` can still be under way.
        """

    @abstractmethod
    def lock(self, name: str, timeout: float = -1) -> AbstractContextManager[Any]:
        """Raises filelock's Timeout. A crash leaves no lock behind for long."""

    @abstractmethod
    def for_duckdb(self, connection: Any) -> str:
        """Let a connection read the files, and give the pattern that their names follow."""


class Folder(Place):
    def __init__(self, root: Path) -> None:
        self.url, self.local = str(root), root

    def folders(self, parent: str) -> list[str]:
        return sorted(path.name for path in (self.local / parent).glob("[0-9]*"))

    def files(self, parent: str) -> list[str]:
        return sorted(path.name for path in (self.local / parent).glob("*"))

    def read(self, name: str) -> bytes:
        return (self.local / name).read_bytes()

    def put(self, new: Path, name: str) -> None:
        replace_durably(new, self.local / name)

    def replace(self, changes: Path, name: str) -> None:
        swap_in(changes, self.local / name)

    def hold(self, name: str) -> Hold:
        hold = Hold(self.local / name)
        hold.verify()
        return hold

    def discard(self, name: str) -> bool:
        with unless_held(folder := self.local / name) as free:
            if free:
                folder = folder.rename(folder.with_name(f".pruned-{folder.name}"))
        if free:
            shutil.rmtree(folder)
        return free

    def sweep(self, alone: bool = False) -> None:
        for folder in self.local.glob("*/.pruned-*"):
            shutil.rmtree(folder)
        sweep_swaps(self.local)

    def lock(self, name: str, timeout: float = -1) -> FileLock:
        return FileLock(self.local / name, timeout=timeout)

    def for_duckdb(self, connection: Any) -> str:
        return glob.escape(self.url)
