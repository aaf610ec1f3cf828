"""The interface of the folder or bucket in which a registry's files lie."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from nextpick.registry.locks import VersionLock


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
