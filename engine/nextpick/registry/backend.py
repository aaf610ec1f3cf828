"""The interface to the folder or bucket that holds a registry's files."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from nextpick.registry.locks import VersionLock

WAIT_FOREVER = -1
"""The timeout with which `lock` never gives up."""


class RegistryBackend(ABC):
    """Stores a registry's files and sealed folders, under names such as `versions/NAME`.

    A sealed folder is one that has a manifest. Only `replace` changes it.
    """

    url: str
    local_root: Path
    """A folder on this machine, from which `put` can take files quickly."""

    @abstractmethod
    def list_folders(self, parent: str) -> list[str]:
        """Return the names of the sealed folders in `parent`, sorted."""

    @abstractmethod
    def list_files(self, parent: str) -> list[str]:
        """Return the names of the files in `parent`, sorted."""

    @abstractmethod
    def list_signatures(self, parent: str) -> dict[str, str]:
        """Return, for each file in `parent`, a text that changes when its content does."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Return a file's content, or raise FileNotFoundError."""

    def read_cached(self, name: str) -> bytes:
        """Read a file that is needed often, and for which stale content is better than an error."""
        return self.read(name)

    def refresh_local_copies(self) -> None:  # noqa: B027
        """Update this machine's copies of replaced folders, and drop those of discarded ones."""

    @abstractmethod
    def put(self, source: Path, name: str) -> None:
        """Move a file or a sealed folder into the registry. It appears whole or not at all."""

    @abstractmethod
    def replace(self, changes: Path, name: str) -> None:
        """Replace some files of a sealed folder with those in the folder `changes`.

        `changes` also has the new manifest of the whole folder. A reader that uses a `VersionLock`
        sees all of the changes or none, and a file that is open keeps its old content.
        """

    @abstractmethod
    def lock_folder(self, name: str) -> VersionLock:
        """Lock a sealed folder on this machine, after checking its files against its manifest."""

    @abstractmethod
    def discard(self, name: str) -> bool:
        """Remove a sealed folder unless a process would lose it, and say whether it was removed."""

    @abstractmethod
    def clean_up(self, has_training_lock: bool = False) -> None:
        """Remove what a crash has left of a `put` or a `discard`, and finish a `replace`.

        If the caller holds the training lock, no `put` can be under way, so more can be removed.
        """

    @abstractmethod
    def lock(self, name: str, timeout: float = WAIT_FOREVER) -> AbstractContextManager[Any]:
        """Hold an exclusive lock, or raise filelock's Timeout after `timeout` seconds.

        A crash leaves no lock behind for long.
        """

    @abstractmethod
    def attach_to_duckdb(self, connection: Any) -> str:
        """Let a DuckDB connection read the files, and return their root, escaped for globs."""
