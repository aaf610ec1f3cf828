"""A version's manifest: what it is, and a checksum for each of its files."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from nextpick.errors import InputError
from nextpick.versions.layout import Layout

FORMAT = 1
CURE = "Promote another version (see `nextpick models list`) or train again."


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT
    version: str
    created: datetime
    facts: dict[str, Any]
    """What the stages recorded: `config`, `data`, `training`, `indexes` and `validation`."""
    checksums: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = Layout(folder).manifest
        try:
            document = json.loads(path.read_bytes())
            if document["format"] > FORMAT:
                raise InputError(
                    f"Version {folder.name} has format {document['format']}, and this nextpick "
                    f"reads formats up to {FORMAT}. Upgrade nextpick."
                )
            return cls.model_validate(document)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is missing or damaged. {CURE}") from error

    def verify(self, folder: Path) -> None:
        """faiss and onnxruntime trust what they read, so this comes before anything is opened."""
        for name, expected in self.checksums.items():
            path = folder / name
            if not path.is_file() or _checksum(path) != expected:
                raise InputError(f"{path} is missing or damaged. {CURE}")


def checksums_of(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest = Layout(folder).manifest
    return {
        path.relative_to(folder).as_posix(): _checksum(path) for path in files if path != manifest
    }


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
