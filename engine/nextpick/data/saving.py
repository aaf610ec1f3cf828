"""Small records that a version keeps as JSON files."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel


class JsonModel(BaseModel, frozen=True):
    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def save(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json(indent=1).encode())
