"""A version's manifest, which describes it and has a checksum for each of its files.

A folder that has a manifest is called sealed. Versions and stored catalogues are sealed folders.
"""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from nextpick.errors import InputError
from nextpick.formats import VERSION_FORMAT, check_format
from nextpick.registry.metadata import RunMetadata

MANIFEST_FILE = "manifest.json"
DAMAGED_VERSION_HINT = "Promote another version (see `nextpick models list`) or train again."
BLANK_CHECKSUM = "0" * 64
MACOS_FINDER_FILE = ".DS_Store"


class DamagedFolderError(InputError):
    """A sealed folder does not match its manifest."""


class Manifest(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The content of `manifest.json`: a sealed folder's name, metadata and checksums."""

    format: int = VERSION_FORMAT
    checksum: str = BLANK_CHECKSUM
    """The SHA-256 of the manifest's own text, computed with zeros in this field."""
    version: str
    created: datetime
    metadata: RunMetadata = Field(alias="facts")
    """What the run recorded about how it made the version."""
    checksums: dict[str, str]
    """The SHA-256 of every other file, by its path within the folder."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read and check the manifest of a local folder."""
        path = folder / MANIFEST_FILE
        try:
            return cls.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise damaged_file_error(path) from error

    @classmethod
    def parse(cls, text: bytes, path: str) -> Self:
        """Parse a manifest, and check its format and its own checksum. Errors name `path`."""
        try:
            document = json.loads(text)
            check_format(path, document["format"], VERSION_FORMAT)
            manifest = cls.model_validate(document)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise damaged_file_error(path) from error
        blanked_text = text.replace(manifest.checksum.encode(), BLANK_CHECKSUM.encode(), 1)
        if hashlib.sha256(blanked_text).hexdigest() != manifest.checksum:
            raise damaged_file_error(path)
        return manifest

    def write(self, folder: Path) -> None:
        """Write the manifest into a folder, with its own checksum filled in."""
        blanked = self.model_copy(update={"checksum": BLANK_CHECKSUM})
        text = blanked.model_dump_json(indent=2)
        checksum = hashlib.sha256(text.encode()).hexdigest()
        text = text.replace(BLANK_CHECKSUM, checksum, 1)
        (folder / MANIFEST_FILE).write_bytes(text.encode())

    @property
    def is_refused(self) -> bool:
        """Whether the promotion gate refused this version."""
        gate = self.metadata.gate
        return gate is not None and gate.verdict == "refused"

    def verify(self, folder: Path) -> None:
        """Raise DamagedFolderError unless the folder has exactly the listed files, unchanged.

        faiss and onnxruntime trust what they read, so this must come before anything is opened.
        """
        files = _files_in(folder)
        unlisted = files.keys() - self.checksums.keys()
        if unlisted:
            raise DamagedFolderError(
                f"{files[min(unlisted)]} is no part of its version. Delete it."
            )
        for name, expected in self.checksums.items():
            if name not in files or _checksum(files[name]) != expected:
                raise damaged_file_error(folder / name)


def damaged_file_error(path: Path | str) -> DamagedFolderError:
    """Make the error for a missing or damaged file, with advice on what to do."""
    return DamagedFolderError(f"{path} is missing or damaged. {DAMAGED_VERSION_HINT}")


def compute_checksums(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file but the manifest, by its path within the folder."""
    files = sorted(_files_in(folder).items())
    return {name: _checksum(path) for name, path in files}


def _files_in(folder: Path) -> dict[str, Path]:
    return {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path != folder / MANIFEST_FILE and path.name != MACOS_FINDER_FILE and path.is_file()
    }


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
