"""A version's manifest: what it is, and a checksum for each of its files."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from nextpick.errors import InputError
from nextpick.formats import VERSION_FORMAT, check_format

MANIFEST = "manifest.json"
CURE = "Promote another version (see `nextpick models list`) or train again."
UNSIGNED = "0" * 64
LEFT_BY_FINDER = ".DS_Store"


class DamagedError(InputError):
    """A sealed folder does not match its manifest."""


class Manifest(BaseModel, frozen=True):
    format: int = VERSION_FORMAT
    checksum: str = UNSIGNED
    """Of this very file, with zeros here."""
    version: str
    created: datetime
    facts: dict[str, Any]
    """What the stages recorded: `config`, `data`, `training`, `indexes`, `validation`, `gate`."""
    checksums: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.parse((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))
        except OSError as error:
            raise damaged(folder / MANIFEST) from error

    @classmethod
    def parse(cls, text: bytes, path: str) -> Self:
        try:
            document = json.loads(text)
            check_format(path, document["format"], VERSION_FORMAT)
            manifest = cls.model_validate(document)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise damaged(path) from error
        unsigned = text.replace(manifest.checksum.encode(), UNSIGNED.encode(), 1)
        if hashlib.sha256(unsigned).hexdigest() != manifest.checksum:
            raise damaged(path)
        return manifest

    def write(self, folder: Path) -> None:
        text = self.model_copy(update={"checksum": UNSIGNED}).model_dump_json(indent=2)
        checksum = hashlib.sha256(text.encode()).hexdigest()
        (folder / MANIFEST).write_bytes(text.replace(UNSIGNED, checksum, 1).encode())

    @property
    def refused(self) -> bool:
        return bool(self.facts.get("gate", {}).get("verdict") == "refused")

    def verify(self, folder: Path) -> None:
        """faiss and onnxruntime trust what they read, so this comes before anything is opened."""
        files = _files_in(folder)
        for name in sorted(files.keys() - self.checksums.keys()):
            raise DamagedError(f"{files[name]} is no part of its version. Delete it.")
        for name, expected in self.checksums.items():
            if name not in files or _checksum(files[name]) != expected:
                raise damaged(folder / name)


def damaged(path: Path | str) -> DamagedError:
    return DamagedError(f"{path} is missing or damaged. {CURE}")


def checksums_of(folder: Path) -> dict[str, str]:
    return {name: _checksum(path) for name, path in sorted(_files_in(folder).items())}


def _files_in(folder: Path) -> dict[str, Path]:
    return {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path != folder / MANIFEST and path.name != LEFT_BY_FINDER and path.is_file()
    }


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
