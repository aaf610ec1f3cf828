"""A version's manifest: what it is, and a checksum for each of its files."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from nextpick.errors import InputError
from nextpick.formats import VERSION_FORMAT, check_format

MANIFEST_FILE = "manifest.json"
DAMAGED_VERSION_HINT = "Promote another version (see `nextpick models list`) or train again."
BLANK_CHECKSUM = "0" * 64
MACOS_FINDER_FILE = ".DS_Store"


class DamagedFolderError(InputError):
    """A sealed folder does not match its manifest."""


class Manifest(BaseModel, frozen=True):
    format: int = VERSION_FORMAT
    checksum: str = BLANK_CHECKSUM
    """Of this very file, with zeros here."""
    version: str
    created: datetime
    facts: dict[str, Any]
    """What the stages recorded: `config`, `data`, `training`, `indexes`, `validation`, `gate`."""
    checksums: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.parse((folder / MANIFEST_FILE).read_bytes(), str(folder / MANIFEST_FILE))
        except OSError as error:
            raise damaged_file_error(folder / MANIFEST_FILE) from error

    @classmethod
    def parse(cls, text: bytes, path: str) -> Self:
        try:
            document = json.loads(text)
            check_format(path, document["format"], VERSION_FORMAT)
            manifest = cls.model_validate(document)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise damaged_file_error(path) from error
        unsigned = text.replace(manifest.checksum.encode(), BLANK_CHECKSUM.encode(), 1)
        if hashlib.sha256(unsigned).hexdigest() != manifest.checksum:
            raise damaged_file_error(path)
        return manifest

    def write(self, folder: Path) -> None:
        text = self.model_copy(update={"checksum": BLANK_CHECKSUM}).model_dump_json(indent=2)
        checksum = hashlib.sha256(text.encode()).hexdigest()
        (folder / MANIFEST_FILE).write_bytes(text.replace(BLANK_CHECKSUM, checksum, 1).encode())

    @property
    def is_refused(self) -> bool:
        return bool(self.facts.get("gate", {}).get("verdict") == "refused")

    def verify(self, folder: Path) -> None:
        """faiss and onnxruntime trust what they read, so this comes before anything is opened."""
        files = _files_in(folder)
        for name in sorted(files.keys() - self.checksums.keys()):
            raise DamagedFolderError(f"{files[name]} is no part of its version. Delete it.")
        for name, expected in self.checksums.items():
            if name not in files or _checksum(files[name]) != expected:
                raise damaged_file_error(folder / name)


def damaged_file_error(path: Path | str) -> DamagedFolderError:
    return DamagedFolderError(f"{path} is missing or damaged. {DAMAGED_VERSION_HINT}")


def compute_checksums(folder: Path) -> dict[str, str]:
    return {name: _checksum(path) for name, path in sorted(_files_in(folder).items())}


def _files_in(folder: Path) -> dict[str, Path]:
    return {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path != folder / MANIFEST_FILE and path.name != MACOS_FINDER_FILE and path.is_file()
    }


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
